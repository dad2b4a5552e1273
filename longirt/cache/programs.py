"""JAX's executables in the cache. A hit skips tracing and lowering as well as compilation."""

import os
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled
from jax.tree_util import PyTreeDef

from longirt.cache import folder
from longirt.cache.keys import key_of

_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "scipy")
_this_thread = threading.local()


def outline(tree: PyTreeDef) -> list[tuple[int, type | None, Any]]:
    """Depth first, each node's number of children, class and static fields."""
    kind, static = tree.node_data() or (None, None)
    children = tree.children()
    return [(len(children), kind, static), *(node for child in children for node in outline(child))]


def program_key(code: Any, leaves: Sequence[Any], options: Any) -> str | None:
    """`code` is the function with all that is static. The `leaves` count by their shapes and types alone."""
    types = [(kind.shape, str(kind.dtype), kind.weak_type) for kind in map(jax.typeof, leaves)]
    settings = sorted(item for item in jax.config.values.items() if "cache" not in item[0] and "_log" not in item[0])
    return key_of(_LIBRARIES, (types, options, settings, os.environ.get("XLA_FLAGS")), code)


def load(key: str) -> Compiled | None:
    if (payload := folder.read(key)) is None:
        return None
    _link_lapack()
    executable, in_tree, out_tree = pickle.loads(payload)
    return deserialize_and_load(executable, in_tree, out_tree, execution_devices=jax.local_devices()[:1])


@cache
def _link_lapack() -> None:
    """JAX finds LAPACK's routines when it first lowers one. Loaded code that calls them before that crashes."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))


def compile_and_store(key: str, jitted: Callable[..., Any], leaves: Sequence[Any]) -> Compiled:
    _watch_jax_cache()
    _this_thread.was_in_jax_cache = False
    # Programs otherwise hold the calling frames, with the paths and function names of the user's script.
    with jax._src.config.traceback_in_locations_limit(0):
        program: Compiled = jitted.lower(*leaves).compile()  # type: ignore[attr-defined]
    with folder.if_possible("store a program"):
        if _this_thread.was_in_jax_cache:
            raise ValueError("XLA would serialise a program from JAX's own cache without its machine code")
        if any(_has_text(static) for _, _, static in outline(program.out_tree)):
            raise ValueError("The keys of its result could be a user's labels")
        folder.write(key, pickle.dumps(serialize(program)))
    return program


def _has_text(static_fields: Any) -> bool:
    return "'" in repr(static_fields) or '"' in repr(static_fields)


@cache
def _watch_jax_cache() -> None:
    def note(event: str, **_: Any) -> None:
        if event == "/jax/compilation_cache/cache_hits":
            _this_thread.was_in_jax_cache = True

    jax.monitoring.register_event_listener(note)
