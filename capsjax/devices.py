"""Running one function on all devices of all hosts. No other module knows that this is `pmap`."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array, PRNGKeyArray

from capsjax.messages import log

T = TypeVar("T")

AXIS = "devices"

count, hosts = jax.device_count, jax.process_count


def is_leader() -> bool:
    """Whether this is the host that keeps the run's folder."""
    return jax.process_index() == 0


def say(text: str) -> None:
    """On one host only."""
    if is_leader():
        log.info(text)


def describe() -> str:
    where = f" on {hosts()} hosts" if hosts() > 1 else ""
    return f"{count()} × {jax.local_devices()[0].device_kind}{where}"


def is_out_of_memory(error: Exception) -> bool:
    """Whether a compiler or an allocator has found that something does not fit on a device."""
    return "RESOURCE_EXHAUSTED" in str(error)


class OnAll(Generic[T]):
    """Compiles a function whose results are the same on every device.

    It gets the arguments whole, and then each device its part of `own`, the arrays that hold this
    host's share of a batch. Inside it, `share` cuts up what is whole and `gather` joins parts.
    """

    def __init__(self, function: Callable[..., T], donate_first: bool = False) -> None:
        self.function = function
        # pmap maps keyword arguments. Given by position with `in_axes=(0, None, None)`, `own` would
        # be misread whenever the arguments happen to hold three arrays in all.
        self._mapped = jax.pmap(
            lambda first, rest, own: function(*first, *rest, *own[1:]),
            AXIS,
            in_axes=(None, None),
            out_axes=None,
            donate_argnums=(0,) if donate_first else (),
        )

    def __call__(self, *arguments: Any, own: tuple[np.ndarray, ...] = ()) -> T:
        return self._mapped(arguments[:1], arguments[1:], own=self._by_device(own))

    def compiled(self, *arguments: Any, own: tuple[np.ndarray, ...] = ()) -> Any:
        """For arguments that may be shapes alone."""
        if hosts() > 1:  # There, pmap takes only real arrays.
            arguments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), arguments)
        else:  # Placed as `replicate` would, or the first real call would trace the function again.
            placed = functools.partial(jax.ShapeDtypeStruct, sharding=_everywhere())
            arguments = jax.tree.map(lambda x: placed(x.shape, x.dtype), arguments)
        return self._mapped.lower(arguments[:1], arguments[1:], own=self._by_device(own)).compile()

    @staticmethod
    def _by_device(own: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """With one more array in front, since pmap needs something to map."""
        local = jax.local_device_count()
        return [x.reshape(local, -1, *x.shape[1:]) for x in (np.zeros(local, np.int8), *own)]


on_all = functools.cache(OnAll)  # On first use, since an import may come before the hosts join.


def one_behind(started: Iterable[T]) -> Iterator[T]:
    """Gives each result once the next has been started, so that the devices never wait."""
    for result, _ in itertools.pairwise(itertools.chain(started, [None])):
        yield result  # type: ignore[misc]


def replicate(tree: T) -> T:
    """Copies arrays to every device, so that later calls need not."""
    if hosts() > 1 or not _everywhere():
        return OnAll(lambda tree: tree)(tree)
    return jax.device_put(tree, _everywhere(), may_alias=False)


@functools.cache
def _everywhere() -> jax.sharding.Sharding | None:
    """How `pmap` places a result that all devices have. Before JAX 0.8, that varies by shape."""
    sharding = OnAll(lambda x: x)(np.zeros(1, np.int8)).sharding
    return sharding if isinstance(sharding, jax.sharding.NamedSharding) else None


def host_share(x: np.ndarray) -> np.ndarray:
    """This host's equal part of the first axis."""
    return np.split(x, hosts())[jax.process_index()]


def from_leader(tree: T) -> T:
    """The leader's arrays. The other hosts give arrays of the same shapes."""
    return multihost_utils.broadcast_one_to_all(tree) if hosts() > 1 else tree


def text_from_leader(text: str) -> str:
    if hosts() == 1:
        return text
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int32)
    length = int(from_leader(np.int32(len(codes))))
    return (
        from_leader(np.resize(codes, length)).astype(np.uint8).tobytes().decode() if length else ""
    )


def on_any_host(flag: bool) -> bool:
    return bool(multihost_utils.process_allgather(np.int32(flag)).any()) if hosts() > 1 else flag


def share(x: Array) -> Array:
    """This device's equal part of the first axis."""
    return x.reshape(count(), -1, *x.shape[1:])[jax.lax.axis_index(AXIS)]


def own_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that differs from those of the other devices."""
    return jax.random.fold_in(key, jax.lax.axis_index(AXIS))


def gather(x: Array) -> Array:
    """Undoes `share`."""
    return jnp.reshape(jax.lax.all_gather(x, AXIS), (-1, *x.shape[1:]))


def rolled(x: Array) -> Array:
    """`share(jnp.roll(gather(x), 1, 0))`, for which each device sends one row."""
    size = jax.lax.axis_size(AXIS)
    before = jax.lax.ppermute(x[-1:], AXIS, [(n, (n + 1) % size) for n in range(size)])
    return jnp.concatenate([before, x[:-1]])


def is_alone() -> bool:
    """Whether this device has the whole batch."""
    return jax.lax.axis_size(AXIS) == 1


def largest(tree: T) -> T:
    return jax.lax.pmax(tree, AXIS)


def mean(tree: Any) -> Any:
    return jax.lax.pmean(tree, AXIS)
