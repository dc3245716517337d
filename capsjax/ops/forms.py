"""Chooses among equivalent forms of a computation, by back end and shape."""

import contextlib
import math
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from capsjax.errors import look_up, require_one_of
from capsjax.ops.cuda import launches
from capsjax.ops.native import compiler
from capsjax.ops.trials import proofs
from capsjax.ops.windows import Window
from capsjax.ops.winograd import MAX_TAPS

T = TypeVar("T")

CONV_FORMS = ("lax", "windows", "winograd", "fused")
RoutingForm = Literal["fused", "stored", "vote_free"]
ROUTING_FORMS: tuple[str, ...] = get_args(RoutingForm)
ARRAY_FORMS = ("stored", "vote_free")
# With fewer products for one example, a kernel would not earn back the seconds that it compiles in.
_FEWEST_PRODUCTS_TO_FUSE, _FEWEST_PRODUCTS_TO_CONVOLVE = 2**16, 2**19
_FEWEST_NUMBERS_TO_ACTIVATE, _FEWEST_FEATURES_TO_FUSE = 2**12, 128
_PRODUCTS_FOR_A_STORED_NUMBER = 24  # Measured: what it costs to make, pack and read.
_LONGEST_FUSED_STRIDE = 3  # Each step of it adds terms, which must fit the cache.
# The same for a whole batch on an accelerator, where a trial takes far longer.
_FEWEST_PRODUCTS_TO_TRY = 2**24


class _Choice(NamedTuple):
    conv: str = "auto"
    routing: str = "auto"
    tile_size: int | None = None
    backend: str | None = None


# Unlike a plain global, this is part of `jax.jit`'s cache key.
_choice = jax.make_user_context(_Choice())


def use_forms(
    conv: str = "auto",
    routing: str = "auto",
    tile_size: int | None = None,
    backend: str | None = None,
) -> AbstractContextManager[None]:
    """Overrides the choice of forms for all that is traced inside a `with` block.

    Args:
        conv: "lax", "windows" (windows times a matrix), "winograd", or "fused" (that, by kernels).
            All but the last also turn off a CPU's other kernels that do not route.
        routing: "fused" (compiled kernels), "stored" (the votes of a run of examples) or
            "vote_free". With "fused", a layer that has no kernel raises an error that says why.
        tile_size: about how many numbers a tile of vote-free routing may hold.
        backend: choose as for this back end, when lowering for another machine. For "gpu", that
            gives the CUDA kernels, as if they had passed their trial.

    Returns:
        A context manager. The forms give the same values but for rounding.

    Example:
        >>> import jax, capsjax
        >>> layer, children = capsjax.DenseCaps(3, 4), jax.numpy.ones((2, 5, 4))
        >>> with capsjax.use_forms(routing="stored"):
        ...     parents, _ = layer.init_with_output(jax.random.key(0), children)
    """
    require_one_of(("auto", *CONV_FORMS), conv, "convolution form")
    require_one_of(("auto", *ROUTING_FORMS), routing, "routing form")
    return _choice(_Choice(conv, routing, tile_size, backend))


@contextlib.contextmanager
def as_configured(routing: str, dtype: DTypeLike | None) -> Iterator[None]:
    """Traces with a run's routing form, and keeps its float32 products in float32.

    Unless it is told otherwise, an accelerator rounds their inputs to 10 bits or fewer.
    """
    choice = _choice.value if routing == "auto" else _choice.value._replace(routing=routing)
    precision = _precision()
    if precision is None and not on_cpu() and jnp.dtype(dtype or jnp.float32) == jnp.float32:
        precision = "highest"
    with _choice(choice), jax.default_matmul_precision(precision):
        yield


def with_plain_convolutions() -> AbstractContextManager[None]:
    """Leaves the other choices as they are."""
    return _choice(_choice.value._replace(conv="lax"))


def with_routing(form: str, tile_size: int | None = None) -> AbstractContextManager[None]:
    """Leaves the other choices as they are."""
    return _choice(
        _choice.value._replace(routing=form, tile_size=tile_size or _choice.value.tile_size)
    )


def as_now(function: Callable[..., T]) -> Callable[..., T]:
    """The same function, with the forms and precision of this moment whenever it is traced."""
    choice, precision = _choice.value, _precision()

    def later(*arguments: Any) -> T:
        with _choice(choice), jax.default_matmul_precision(precision):
            return function(*arguments)

    return later


def on_cpu() -> bool:
    return _backend() == "cpu"


def on_gpu() -> bool:
    return _backend() in ("gpu", "cuda")


def has_the_device() -> bool:
    """Whether the back end that is traced for is this machine's."""
    return _backend().replace("cuda", "gpu") == jax.default_backend()


def _precision() -> str | None:
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def _backend() -> str:
    return _choice.value.backend or jax.default_backend()


def compute_dtype(name: str) -> jnp.dtype:
    """Resolves "auto" to the shortest type that the device has units for."""
    dtypes = {"auto": _fastest_dtype()} | {x: x for x in ("float32", "bfloat16", "float16")}
    return jnp.dtype(look_up(dtypes, name, "dtype"))


def multiplies_in_bfloat16() -> bool:
    """Whether the device has units for that."""
    if on_cpu():
        return not compiler.why_unusable() and compiler.compiler().multiplies_in_bfloat16
    return _fastest_dtype() == "bfloat16"


def may_round(dtype: str) -> bool:
    """Whether a run of this `dtype` leaves it to us, on a CPU that gains by `rounding`."""
    return dtype == "auto" and _precision() is None and on_cpu() and multiplies_in_bfloat16()


def rounding(rounds: bool) -> AbstractContextManager[Any]:
    """Lets a transformer's kernels multiply in bfloat16. XLA's own products on a CPU ignore it."""
    return jax.default_matmul_precision("bfloat16") if rounds else contextlib.nullcontext()


def rounds_products() -> bool:
    """Whether a CPU's kernels round what they multiply, as the precision "bfloat16" allows."""
    return _precision() == "bfloat16" and multiplies_in_bfloat16()


def _fastest_dtype() -> str:
    """An Nvidia GPU has float16 from compute capability 7 on, and bfloat16 from 8. A T4 has 7.5."""
    if on_cpu():
        return "float32"
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    major = capability.partition(".")[0]
    if not major.isdecimal() or int(major) >= 8:  # AMD's are named like gfx90a.
        return "bfloat16"
    return "float16" if int(major) == 7 else "float32"


def convolves_in_planes(window: Window) -> bool:
    """On a CPU, the backward pass of a 3D `lax` convolution takes a thousand times too long.

    The converter to ONNX has none at all.
    """
    return window.axes == 3 and (on_cpu() or _choice.value.backend == "portable")


def fuses_conv(window: Window, positions: int, x: Array, kernel: Array) -> bool:
    """Whether to convolve by kernels. Like "winograd", "fused" holds only where it applies."""
    plane = Window(window.sizes[:2], window.strides[:2], axes=min(window.axes, 2))
    steps_along_z = max(window.strides[2:], default=1) > 1
    has_short_steps = max(plane.strides) <= _LONGEST_FUSED_STRIDE and not steps_along_z
    if not (has_short_steps and _winograd_applies(plane, x.dtype) and _is_known(x)):
        return False
    has_work = positions * kernel.size >= _FEWEST_PRODUCTS_TO_CONVOLVE
    return _fuses(has_work and min(plane.sizes) > 1, [x, kernel])


def fuses_activation(x: Array) -> bool:
    """Whether the norm, ReLU and squash of this map are kernels."""
    return _is_known(x) and _fuses(math.prod(x.shape[1:]) >= _FEWEST_NUMBERS_TO_ACTIVATE, x)


def fuses_transformer(tokens: Array, other: Array) -> bool:
    """Whether a transformer's products of these tokens are kernels."""
    is_wide = tokens.shape[-1] >= _FEWEST_FEATURES_TO_FUSE
    return _is_known(tokens) and _fuses(is_wide, [tokens, other])


def _is_known(x: Array) -> bool:
    """Whether it holds something, and has no symbolic side."""
    return all(isinstance(side, int) and side for side in x.shape)


def _fuses(pays: bool, operands: PyTree) -> bool:
    is_wanted = _choice.value.conv == "fused" or (_choice.value.conv == "auto" and pays)
    return is_wanted and on_cpu() and not why_no_kernel(operands)


def conv_form(side: int, inputs: int, window: Window, dtype: DTypeLike) -> str:
    """`side` is the longest side of the map, and `inputs` its channels."""
    form, winograd_applies = _choice.value.conv, _winograd_applies(window, dtype)
    if form not in ("auto", "fused") and (form != "winograd" or winograd_applies):
        return form
    if not on_cpu():
        return "lax"
    if inputs < 16 or min(side, *window.sizes) <= 2:
        return "windows"
    if side > 48:  # Here Winograd's transforms cost what they save. On small maps, lax crawls.
        return "lax"
    return "winograd" if winograd_applies else "windows"


def _winograd_applies(window: Window, dtype: DTypeLike) -> bool:
    """Its transforms amplify rounding, which rules out long kernels and half precision."""
    axes = zip(window.sizes, window.strides, strict=True)
    is_short = all(size <= MAX_TAPS * stride for size, stride in axes)
    return window.axes == 2 and is_short and jnp.finfo(dtype).bits >= 32


def asked_routing_form() -> str:
    return _choice.value.routing


def is_worth_choosing_for(products: int, batch: int) -> bool:
    """Whether a layer with so many products for one example gains by the best of its forms."""
    if on_cpu():
        return products >= _FEWEST_PRODUCTS_TO_FUSE
    return isinstance(batch, int) and batch * products >= _FEWEST_PRODUCTS_TO_TRY


def why_no_kernel(operands: PyTree) -> str | None:
    """What, if anything, keeps the kernels of this back end from taking these arrays."""
    if not (on_cpu() or on_gpu()):
        return "its kernels are for a CPU or an Nvidia GPU"
    if unusual := unusual_type(operands):
        return f"its kernels take plain {' or '.join(_kernel_types())} arrays, not {unusual}"
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(name.startswith("jax2onnx.") for name in callers):
        return "ONNX cannot hold its kernels"
    return proofs.why_unusable() if on_cpu() else launches.why_unusable()


def unusual_type(operands: PyTree) -> str | None:
    """A type also shows a symbolic size, and the mesh axes over which an array is spread."""
    kinds = (jax.typeof(x).str_short() for x in jax.tree.leaves(operands) if hasattr(x, "shape"))
    plain = rf"~?({'|'.join(_kernel_types())})\[[\d,]*\]"
    return next((kind for kind in kinds if not re.fullmatch(plain, kind)), None)


def _kernel_types() -> tuple[str, ...]:
    """A GPU's kernels widen bfloat16."""
    return ("float32",) if on_cpu() else ("float32", "bfloat16")


def fused_votes_are_stored(children: int, dim: int, reach: float, axes: int) -> bool:
    """For convolutional votes on a CPU, each of which is made from `reach` numbers.

    Without votes, a parent costs about reach · (children + dim) products. That kernel knows two
    axes only.
    """
    are_few = children <= 8 and dim >= 16  # Other votes would take too much memory.
    is_cheaper = _PRODUCTS_FOR_A_STORED_NUMBER * children * dim < reach * (children + dim)
    return axes != 2 or (are_few and is_cheaper)


def dense_routing_form(child_dim: int, dim: int) -> str:
    """Without votes, a pass works on the children's dimension instead of the parents'."""
    return _routing_form(vote_free_is_faster=child_dim < dim or child_dim == dim <= 16)


def conv_routing_form(children: int) -> str:
    """Without votes, the kernel is applied a few times in all instead of once for each child."""
    return _routing_form(vote_free_is_faster=children > 24)


def _routing_form(vote_free_is_faster: bool) -> str:
    if _choice.value.routing in ARRAY_FORMS:
        return _choice.value.routing
    return "vote_free" if vote_free_is_faster else "stored"


def tile_size() -> int:
    """A tile should stay in a CPU's cache, and keep an accelerator busy."""
    return _choice.value.tile_size or (2**19 if on_cpu() else 2**26)


def stored_size() -> int:
    """The most votes' numbers to store at once. Each run of examples reads the kernel anew."""
    return 8 * tile_size()


def fused_size() -> int:
    """The most numbers that kernels keep for a backward pass. Beyond it, they recompute."""
    return (128 if on_cpu() else 8) * tile_size()


def unrolls(shape: Sequence[int], axis: int) -> bool:
    """Whether to reduce an axis term by term. Each term adds to the time that compiling takes."""
    return on_cpu() and shape[axis] <= 32 and axis % len(shape) < len(shape) - 1
