"""Algebra on many small matrices at once. Their rows and columns are the leading axes, so the rest vectorise.

LAPACK would loop over the matrices. A batched call of it also waits for XLA's other threads, and hangs once every
thread is a chain that waits so.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from longirt.model.parameters import Array
from longirt.runtime import inverse_sqrt, stored

_LONGEST_FUSED = 4


def product(left: Array, right: Array) -> Array:
    keep = _keeper(*left.shape[:2], right.shape[1])
    return keep((keep(left)[:, :, None] * keep(right)).sum(1))


def times(matrix: Array, vector: Array) -> Array:
    keep = _keeper(*matrix.shape[:2])
    return keep((keep(matrix) * keep(vector)).sum(1))


def cross_product(left: Array, right: Array, over: tuple[int, ...] = ()) -> Array:
    """L' R, summed `over` further axes of the result. A transpose that is stored does not vectorise."""
    keep = _keeper(*left.shape[:2], right.shape[1], *(left.shape[axis] for axis in over))
    return keep((keep(left)[:, :, None] * keep(right)[:, None]).sum((0, *(axis + 1 for axis in over))))


def transposed_times(matrix: Array, vector: Array) -> Array:
    keep = _keeper(*matrix.shape[:2])
    return keep((keep(matrix) * keep(vector)[:, None]).sum(0))


def _keeper(*sizes: int) -> Callable[[Array], Array]:
    """A long sum vectorises only if its terms are in memory. Short ones are quicker worked out where they are used."""
    return stored if max(sizes) > _LONGEST_FUSED else lambda values: values


def transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def identity(like: Array) -> Array:
    return jnp.eye(len(like), dtype=like.dtype).reshape(len(like), len(like), *[1] * (like.ndim - 2))


def diagonal(matrix: Array) -> Array:
    return (matrix * identity(matrix)).sum(1)


def congruent(matrix: Array, symmetric: Array) -> Array:
    """M S M'"""
    keep = _keeper(*matrix.shape[:2])
    return keep((product(matrix, symmetric)[:, None] * keep(matrix)).sum(2))


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """R = L^-1 for the Cholesky factor L, by elimination in place: R grows below the diagonal as the rest shrinks."""
    row_number, column_number = _places(matrix)

    def eliminate(pivot: Array, both: Array) -> Array:
        row = both[pivot]
        row = stored(jnp.where(column_number == pivot, 1.0, row) * stored(inverse_sqrt(row[pivot])))
        below = jnp.where(column_number == pivot, 0.0, both) - row[:, None] * row
        return jnp.where(row_number > pivot, below, jnp.where(row_number == pivot, row, both))

    if len(matrix) < 2:
        return inverse_sqrt(matrix)
    return jnp.where(row_number >= column_number, jax.lax.fori_loop(0, len(matrix), eliminate, matrix), 0.0)


@inverse_root.defjvp
def _inverse_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dR = -F R, where F is the lower triangle of R dA R' with half its diagonal (Murray 2016)."""
    root = inverse_root(*primals)
    row_number, column_number = _places(root)
    lower = (1 + jnp.sign(row_number - column_number)).astype(root.dtype) / 2
    return root, product(-lower * congruent(root, *tangents), root)


def _places(matrix: Array) -> tuple[Array, Array]:
    numbers = jnp.arange(len(matrix), dtype=jnp.int32).reshape(-1, *[1] * (matrix.ndim - 2))
    return numbers[:, None], numbers
