"""Linear recursions along a person's visits, which are the third axis from last:

    forwards:  y_j = b_j + T_j y_(j-1)            backwards:  x_j = b_j + T_(j+1)' x_(j+1)

Each is the other's transpose, so a derivative is one more recursion, and no loop has to keep what it computed.
`act(T, y)` says how T acts: `times` on vectors, `product` on columns and `congruent` on covariances.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from longirt.integration.routes.general.small_matrices import transposed
from longirt.model.parameters import Array

Action = Callable[[Array, Array], Array]


def forwards(act: Action, transition: Array, added: Array) -> Array:
    return jax.lax.custom_linear_solve(
        lambda values: values - act(transition, previous(values)),
        added,
        partial(_solve_forwards, act, transition),
        partial(_solve_backwards, act, transition),
    )


def backwards(act: Action, transition: Array, added: Array) -> Array:
    return jax.lax.custom_linear_solve(
        lambda values: values - following(act(transposed(transition), values)),
        added,
        partial(_solve_backwards, act, transition),
        partial(_solve_forwards, act, transition),
    )


def previous(values: Array) -> Array:
    """Each visit's predecessor, and zero for the first."""
    return jnp.concatenate([jnp.zeros_like(values[..., :1, :, :]), values[..., :-1, :, :]], axis=-3)


def following(values: Array) -> Array:
    """Each visit's successor, and zero for the last."""
    return jnp.concatenate([values[..., 1:, :, :], jnp.zeros_like(values[..., :1, :, :])], axis=-3)


def _solve_forwards(act: Action, transition: Array, _matvec: Any, added: Array) -> Array:
    return over_visits(act, (transition,), added, reverse=False)


def _solve_backwards(act: Action, transition: Array, _matvec: Any, added: Array) -> Array:
    return over_visits(act, (following(transposed(transition)),), added, reverse=True)


def over_visits(passed: Callable[..., Array], by_visit: tuple[Array, ...], added: Array, *, reverse: bool) -> Array:
    """y_j = added_j + passed(*by_visit_j, y at the visit handled before), starting from zero."""

    def advance(last: jax.Array, visit: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        value = visit[0] + passed(*visit[1:], last)
        return value, value

    leading = [jnp.moveaxis(values, -3, 0) for values in (added, *by_visit)]
    return jnp.moveaxis(jax.lax.scan(advance, jnp.zeros_like(leading[0][0]), leading, reverse=reverse)[1], 0, -3)
