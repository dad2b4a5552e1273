"""The distribution of the total score given the latent variables, by Lord and Wingersky's (1984) recursion.

With one more item, P(total = t) is the sum over its categories c of P(c) P(the total before it = t - the points of c).
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.errors import LongirtError
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Residuals, Structure, category_log_probs, predictor_given
from longirt.runtime import compiled

_SAME = 1e-8  # totals that are this close differ by rounding alone


class Totals(NamedTuple):
    values: np.ndarray  # [total]: every one that can occur, rising
    before: np.ndarray  # int [item, category, total]: the total without that answer, or one past the last for none


def possible_totals(points: np.ndarray, exists: np.ndarray, most: int) -> Totals:
    """For each answer's `points` [item, category]. They need not be evenly spaced."""
    least = points.min(1, where=exists, initial=np.inf)
    above = (points - least[:, None]) * exists  # so that every partial sum is among the totals
    sums = np.zeros(1)
    for own in above:
        sums = np.sort((sums[:, None] + own).ravel())
        sums = sums[np.diff(sums, prepend=-np.inf) > _SAME]
        if len(sums) > most:
            raise LongirtError(
                f"The total has over {most:,} possible values, which is the limit here. Use model='score' for shares, "
                "and traits() to score persons."
            )
    earlier = sums - above[..., None]
    place = np.searchsorted(sums, earlier - _SAME)
    occurs = exists[..., None] & (sums[place] - earlier < _SAME)
    return Totals(least.sum() + sums, np.where(occurs, place, len(sums)))


def _total_chances(before: Array, chances: Array) -> Array:
    """[total, row] from `Totals.before` and the answers' `chances` [item, category, row]."""

    def add_item(so_far: jax.Array, item: tuple[Array, Array]) -> tuple[jax.Array, None]:
        padded = jnp.pad(so_far, ((0, 1), (0, 0)))
        by_answer = (
            chance * padded.at[places].get(mode="promise_in_bounds") for places, chance in zip(*item, strict=True)
        )
        return reduce(jnp.add, by_answer), None

    no_items = jnp.zeros((before.shape[2], chances.shape[2])).at[0].set(1.0)
    return jax.lax.scan(add_item, no_items, (before, chances))[0]


total_chances = compiled(_total_chances)


def normal_counts(structure: Structure, data: Data, n_visits: int) -> Residuals:
    """How many standard normals of each kind a person with these visits has."""
    n_habits = data.response.shape[-1] * structure.has_habits
    by_visit = n_visits * structure.n_periods, n_visits * structure.n_testlets
    return Residuals(data.person_design.shape[-1], n_visits, 1, n_habits, *by_visit)


def as_residuals(counts: Residuals, normals: Array) -> Residuals:
    """From [..., person, each kind in turn], for rows by visit and then by person."""
    xp = normals.__array_namespace__()
    person, visit, scale, habit, period, testlet = xp.split(normals, np.cumsum(counts)[:-1].tolist(), axis=-1)
    visit, period, testlet = (xp.concatenate(xp.split(part, counts.visit, -1), -2) for part in (visit, period, testlet))
    return Residuals(person, visit[..., 0], scale[..., 0], habit, period, testlet)


def _share(
    structure: Structure, before: Array, passes: Array, parameters: Parameters, data: Data, normals: Array
) -> Array:
    n_persons = len(normals)
    at = predictor_given(
        structure, parameters, data, as_residuals(normal_counts(structure, data, passes.ndim), normals)
    )
    chances = jnp.exp(category_log_probs(structure.family, before.shape[1], parameters.item, data.item_design, at))
    totals = _total_chances(before, chances)
    passing = passes.T @ totals[:, :n_persons]
    return (passing if passes.ndim == 1 else (passing * totals[:, n_persons:]).sum(0)).mean()


def _shares(structure: Structure, before: Array, passes: Array, *draws: Array) -> Array:
    """[draw]: the share of some persons whose total `passes` [total], or whose two totals do [total, total].

    `before` is as in `Totals`. Each draw has its parameters, its rows [visit and then person], and its standard normals
    [person, each kind of `Residuals` in turn].
    """
    return jax.lax.map(lambda draw: _share(structure, before, passes, *draw), draws)


passing_shares = compiled(_shares, 1)
