"""How engines run JAX: in double precision, on threads, and on shapes that repeat. No global setting changes."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from threading import Lock, RLock
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from longirt.cache import programs
from longirt.cache.folder import if_possible, log
from longirt.forking import require_own_threads

# Measured on the benchmarks, they shorten small loops. They are not stable API, so those that the installed XLA does
# not know are left out.
_WANTED_OPTIONS = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # The first splits a sum into several loops, and the second undoes `stored`.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cse_barrier_expander",
}
_MAPS = Path("/proc/self/maps")
_MOST_MAPS = 45_000
_FEW_PROGRAMS = 50  # so few are not what fills the maps, and may all be in use
_USED_SIZES: dict[Hashable, list[tuple[int, ...]]] = defaultdict(list)


@cache
def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    identity = jax.jit(stored).lower(0)

    def known(options: dict[str, Any]) -> bool:
        try:
            identity.compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if known(_WANTED_OPTIONS):
        return _WANTED_OPTIONS
    return {name: value for name, value in _WANTED_OPTIONS.items() if known({name: value})}


# JAX fills in a custom derivative's rule at its first use, and fails if two threads do so at once. Tracing holds the
# GIL anyway, and compilation stays parallel.
_TRACING = RLock()


class _Program:
    """A function with its static arguments, for one structure and one set of shapes of the others."""

    def __init__(self, function: Callable[..., Any], static: tuple, tree: PyTreeDef, light: bool) -> None:
        self.function = function
        self.static = static
        self.tree = tree
        self.options = {"xla_backend_optimization_level": 0} if light else {}
        self.executable: Callable[..., Any] | None = None
        self.lock = Lock()

    def run(self, leaves: list[Any]) -> Any:
        if self.executable is None:
            with self.lock:
                if self.executable is None:
                    return self._first_run(leaves)
        return self.executable(*leaves)

    def _first_run(self, leaves: list[Any]) -> Any:
        name = getattr(self.function, "__name__", "a function")
        key = None
        with if_possible(f"load {name}"):
            if jax.default_backend() == "cpu" and not any(_overrides()):
                options = (_WANTED_OPTIONS, self.options, cores())  # XLA splits its loops by the number of cores
                key = programs.program_key((self.function, self.static, programs.outline(self.tree)), leaves, options)
            if key and (loaded := programs.load(key)):
                result = jax.block_until_ready(loaded(*leaves))  # missing code shows only when it is run
                self.executable = loaded
                return result
        log.debug("Compiling %s", name)

        def of_leaves(*leaves: Any) -> Any:  # so that the program holds no keys of dicts, which may be a user's labels
            arguments = self.tree.unflatten(leaves)
            with _TRACING:
                return self.function(*self.static, *arguments)

        of_leaves.__name__ = name
        jitted = jax.jit(of_leaves, compiler_options=_compiler_options() | self.options)
        self.executable = programs.compile_and_store(key, jitted, leaves) if key else jitted
        return self.executable(*leaves)


_PROGRAMS: dict[Hashable, _Program] = {}


def compiled(function: Callable[..., Any], n_static: int = 0, *, light: bool = False) -> Callable[..., Any]:
    """`function` jitted in double precision, with its first `n_static` arguments static.

    A `light` one runs for less time than it takes to compile, so it is not optimised. The code is kept for later
    processes if `cache.keys` can describe the function and all that is static, so pass numbers as arrays.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        require_own_threads()
        static = arguments[:n_static]
        leaves, tree = jax.tree.flatten(arguments[n_static:])
        with jax.enable_x64(True):  # the setting is per thread
            signature = (function, light, static, tree, _overrides(), *map(_type_of, leaves))
            if (program := _PROGRAMS.get(signature)) is None:
                _make_room()
                program = _PROGRAMS.setdefault(signature, _Program(function, static, tree, light))
            return program.run(leaves)

    return run


def _overrides() -> tuple[Any, ...]:
    """Settings that `jit` obeys at every call, and a finished executable does not."""
    config: Any = jax.config
    return config.jax_default_device, config.jax_disable_jit, config.jax_debug_nans


def _type_of(leaf: Any) -> Hashable:
    """This runs for every array of every call, so it avoids `jax.typeof` where it can."""
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype, False
    kind = getattr(leaf, "aval", None)
    if kind is None:
        kind = jax.typeof(leaf)
    return kind.shape, kind.dtype, kind.weak_type


def forget_programs() -> None:
    """Free the memory of all that `compiled` has loaded or compiled."""
    _PROGRAMS.clear()


def _make_room() -> None:
    """Every program holds memory maps, and Linux ends a process that needs more than 65,530."""
    if len(_PROGRAMS) >= _FEW_PROGRAMS and _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        forget_programs()


def to_device(tree: Any) -> Any:
    require_own_threads()
    with jax.enable_x64(True):
        return jax.device_put(tree)


def to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def stored(values: Any) -> Any:
    """In compiled code: computed once and kept, where XLA would work them out anew in each loop that reads them."""
    return jax.lax.optimization_barrier(values)


def regrouped(values: Any, *shape: int) -> Any:
    """In compiled code: a reshape that splits or joins long axes. A loop that includes one does not vectorise."""
    return stored(stored(values).reshape(shape))


@jax.custom_jvp
def inverse_sqrt(values: Any) -> Any:
    """XLA's own does not vectorise in double precision, and nor does any loop that includes it."""
    return jax.lax.sqrt(1 / values)


inverse_sqrt.defjvps(lambda change, root, _: -0.5 * root**3 * change)


def single(tree: Any) -> Any:
    return jax.tree.map(lambda values: values.astype(np.float32), tree)


def cores() -> int:
    return os.process_cpu_count() or 1


def in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Compiled code releases the interpreter's lock, so threads use every core whenever JAX was imported."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(min(cores(), len(items)))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def meanwhile[Result](call: Callable[[], Result]) -> Iterator[Future[Result]]:
    """Make the call on another thread while the block runs. Compilation needs one core for each program."""
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(call)
        yield other
        other.result()


def padded_sizes(kind: Hashable, *sizes: int, least: int = 64) -> tuple[int, ...]:
    """Sizes to pad to: ones that this `kind` of work has compiled for if they nearly fit, else these with headroom."""
    for used in _USED_SIZES[kind]:
        if all(size <= room <= max(1.5 * size, least) for size, room in zip(sizes, used, strict=True)):
            return used
    rooms = tuple(max(least, _room_for(size)) for size in sizes)
    _USED_SIZES[kind].append(rooms)
    return rooms


def _room_for(size: int) -> int:
    """The next rung of a fixed ladder, so that a later process with slightly other data finds its code in the cache.

    The cache's contents have no say, since padding changes the rounding and a seed must give the same draws.
    """
    headroom, rungs_per_doubling = (1.03, 8) if size < 20_000 else (1.01, 24)
    rung = math.ceil(rungs_per_doubling * math.log2(max(size, 1) * headroom))
    return 8 * math.ceil(2 ** (rung / rungs_per_doubling) / 8)


def pad(values: np.ndarray, size: int, fill: Any = 0) -> np.ndarray:
    """Lengthen the first axis to `size`."""
    padded = np.full((size, *values.shape[1:]), fill, values.dtype)
    padded[: len(values)] = values
    return padded
