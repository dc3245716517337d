"""XLA's CUDA compiler on a machine that has no GPU, and the counts in its plan."""

import collections
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from capsjax import devices
from capsjax.errors import InputError
from capsjax.ops.cuda import launches, nvrtc

# These name or rearrange buffers, and launch nothing.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_FREE |= {"partition-id", "replica-id", "after-all"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.\-]+) = (\(.*?\)|\S+) ([\w\-]+)\((.*?)\)(?:, |$)")


class Card(NamedTuple):
    """What the compiler must know of one."""

    name: str
    dtype: str  # That a run takes on it.
    capability: str
    cores: int
    threads_of_a_core: int
    shared_bytes: int
    cache_bytes: int
    bytes_per_second: float
    memory_bytes: int

    def device(self) -> Any:
        major, minor = self.capability.split(".")
        extension = "feature_extension: ACCELERATED_FEATURES" if int(major) >= 9 else ""
        description = f"""
            platform_name: "CUDA" device_description_str: "{self.name}"
            dnn_version_info {{ major: 9 minor: 10 }}
            gpu_device_info {{
                cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}
                core_count: {self.cores} fpus_per_core: 128 clock_rate_ghz: 1.7
                threads_per_warp: 32 threads_per_block_limit: 1024
                threads_per_core_limit: {self.threads_of_a_core}
                registers_per_core_limit: 65536 registers_per_block_limit: 65536
                shared_memory_per_block: 49152 shared_memory_per_core: {self.shared_bytes}
                shared_memory_per_block_optin: {self.shared_bytes}
                l2_cache_size: {self.cache_bytes} device_memory_size: {self.memory_bytes}
                memory_bandwidth: {int(self.bytes_per_second)}
                block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
                thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
                driver_version: "13.0.0" runtime_version: "13.0.0"
                compile_time_toolkit_version: "13.0.0" dnn_version: "9.10.0"
            }}"""
        jax.devices()  # Loads the plugins.
        try:
            found = topologies.get_topology_desc(
                "", "cuda", target_config=description, topology="1x1x1"
            )
        except NotImplementedError:
            raise InputError(
                'This needs the CUDA plugin of JAX 0.11 or later: pip install -U "jax[cuda12]"'
            ) from None
        return found.devices[0]

    def counts(
        self, function: Callable[..., Any], *arguments: Any, donated: tuple[int, ...] = ()
    ) -> dict[str, Any]:
        """Autotuning is off, since it would need the card.

        The last four are of our kernels. Each reads all transforms once for `block_rows` rows.
        """
        mesh = jax.sharding.Mesh([self.device()], [devices.AXIS])
        place = jax.sharding.NamedSharding(mesh, jax.P())
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
        )
        # A step runs under `pmap`, which is this, but which takes only devices that are there.
        mapped = jax.shard_map(
            function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
        )
        options: dict[str, Any] = {"xla_gpu_autotune_level": 0}
        program = jax.jit(mapped, donate_argnums=donated).lower(*shapes).compile(options)
        text, memory = program.as_text(), program.memory_analysis()
        assert text and memory
        moved = list(bytes_of_each_launch(text))
        launched = launches.kernels_in(text)
        kernels = [nvrtc.compile_for(x, self.capability) for x in launched]
        rows = re.findall(r"BLOCK_ROWS=(\d+)", " ".join(y for x in launched for y in x.macros))
        return {
            "launches": len(moved),
            "moved_mib": sum(moved) / 2**20,
            "temporary_mib": memory.temp_size_in_bytes / 2**20,
            "kernels": len(kernels),
            "block_rows": min(map(int, rows), default=None),
            "registers": max((x.registers for x in kernels), default=None),
            "spilled_bytes": max((x.spilled_bytes for x in kernels), default=None),
        }


CARDS = {
    "H100": Card("H100", "bfloat16", "9.0", 132, 2048, 227 << 10, 50 << 20, 3.35e12, 80 << 30),
    "T4": Card("T4", "float16", "7.5", 40, 1024, 64 << 10, 4 << 20, 3.2e11, 16 << 30),
}


def bytes_of_each_launch(program: str) -> Iterator[int]:
    """Those of its operands and results, each once. A loop's body counts for each of its trips."""
    bodies, name = collections.defaultdict(list), ""
    for line in program.splitlines():
        if head := re.match(r"(ENTRY )?%([\w.\-]+) \(", line):
            name = "ENTRY" if head[1] else head[2]
        elif found := _INSTRUCTION.match(line):
            bodies[name].append((*found.groups(), line))

    def within(name: str) -> Iterator[int]:
        shapes = {result: shape for result, shape, *_ in bodies[name]}
        for _, shape, kind, operands, line in bodies[name]:
            if kind in ("while", "call"):
                trips = re.findall(r'known_trip_count":\{"n":"(\d+)', line) or [1]
                (body,) = re.findall(r"(?:body|to_apply)=%([\w.\-]+)", line)
                yield from list(within(body)) * int(trips[0])
            elif kind not in _FREE:
                read = (shapes[x] for x in set(re.findall(r"%([\w.\-]+)", operands)))
                yield sum(map(_bytes, (shape, *read)))

    return within("ENTRY")


def _bytes(shape: str) -> int:
    """Of a shape such as "(f32[2,3]{1,0}, pred[4]{0})"."""
    arrays = re.findall(r"\b[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
        for bits, sides in arrays
    )
