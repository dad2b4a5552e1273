"""Each visit given the person's earlier responses, by the general route: their posterior with the later ones hidden.

That takes one pass over a person's responses for each visit, so time grows as the square of the visits.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from longirt.integration.points import Output, Points
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.model.parameters import Array, Parameters, with_sites_as_persons
from longirt.model.predictor import Data, Predictor, Structure

_MOST_RESPONSES = 20_000  # whose points are held at once


class WeightedPoints(NamedTuple):
    at: Predictor  # [row, point]
    weight: np.ndarray  # [row, point]

    def take(self, index: Array) -> WeightedPoints:
        return jax.tree.map(lambda values: values[index], self)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Predictor:
        """[row, draw]"""
        chosen = drawn_places(self.weight, n_draws, rng)
        return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:])[chosen], self.at)


def drawn_places(weight: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """[row, draw]: places in the flattened `weight` [row, any], drawn within each row by its weights."""
    counts = rng.multinomial(n_draws, weight).ravel()
    return rng.permuted(np.repeat(np.arange(weight.size), counts).reshape(-1, n_draws), axis=1)


def _points(structure: Structure, parameters: Parameters, data: Data, points: Points) -> Output:
    return Output(by_row=WeightedPoints(points.at, points.weight))


def by_prefix(
    structure: Structure, parameters: Parameters, data: Data, visit_order: np.ndarray
) -> Iterator[tuple[np.ndarray, WeightedPoints, WeightedPoints]]:
    """Some rows, each of another person: their forecast, and their posterior given their own responses too."""
    order = np.lexsort((visit_order, data.person))
    parameters = with_sites_as_persons(parameters)
    data = data.with_sites_as_persons().take(order)
    _, first, person = np.unique(data.person, return_index=True, return_inverse=True)
    place = np.arange(len(order)) - first[person]
    is_later = (place == 0) | (np.diff(np.asarray(visit_order, float)[order], prepend=np.nan) != 0)
    n_earlier = place[np.maximum.accumulate(np.where(is_later, np.arange(len(order)), 0))]  # tied rows do not count
    block = first[person] * data.response.shape[1] // _MOST_RESPONSES
    for rows in np.split(np.arange(len(order)), np.flatnonzero(np.diff(block)) + 1):
        whole = GeneralMarginal(structure, data.take(rows)._replace(person=person[rows] - person[rows[0]]))

        def given(count: int, whole: GeneralMarginal = whole) -> WeightedPoints:
            return whole.with_first_visits(count).map_points(_points, parameters, 1).by_row

        latest = given(0)
        forecast = jax.tree.map(np.copy, latest)
        for count in range(place[rows].max() + 1):
            for kept, new in zip(jax.tree.leaves(forecast), jax.tree.leaves(latest), strict=True):
                kept[n_earlier[rows] == count] = new[n_earlier[rows] == count]
            latest = given(count + 1)
            now = place[rows] == count
            yield order[rows[now]], forecast.take(now), latest.take(now)
