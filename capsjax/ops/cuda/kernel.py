"""One CUDA kernel at fixed sizes, and the source text that it is compiled from."""

import dataclasses
import functools
from pathlib import Path

from capsjax.ops.native import cache

HERE = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function of a `.cu` file, which all threads of all blocks run.

    Attributes:
        macros: the compiler's flags that define its sizes.
        arguments: the function's, in C++, made of the buffers b0, b1 and so on.
        inputs, outputs: how many of those it reads, and then how many it writes.
    """

    source: Path
    function: str
    macros: tuple[str, ...]
    arguments: str
    inputs: int
    outputs: int
    blocks: int
    threads: int

    @functools.cached_property
    def name(self) -> str:
        """The same on every machine, and another after any change to the kernel."""
        recipe = _texts(self.source), dataclasses.astuple(self)[1:]
        return f"capsjax_{self.function}_{cache.digest_of(*recipe)}"

    @property
    def flags(self) -> list[str]:
        return [*self.macros, f"-DTHREADS={self.threads}", f"-I{self.source.parent}", f"-I{HERE}"]

    @property
    def code(self) -> str:
        types = ["In"] * self.inputs + ["Out"] * self.outputs
        buffers = ", ".join(f"{kind} __restrict__ b{n}" for n, kind in enumerate(types))
        return (
            f'#include "{self.source.name}"\n'
            f'extern "C" __global__ void __launch_bounds__(THREADS, 1) {self.name}({buffers}) {{\n'
            f"  {self.function}({self.arguments});\n"
            "}\n"
        )


@functools.cache
def _texts(source: Path) -> list[bytes]:
    headers = [*sorted(source.parent.glob("*.h")), *sorted(HERE.glob("*.h"))]
    return [path.read_bytes() for path in (source, *headers)]
