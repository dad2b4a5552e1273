"""Each person's evidence for lasting habits on items, in a model that has none.

With g and h the first two derivatives of an answer's log-probability in its item's offset, the score for the habits'
variance at zero is half the posterior mean of (sum g)^2 + sum h, with sums over visits, added up over the items.

Axes are named as in `quadrature`, with item k.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from longirt.integration.points import Output
from longirt.integration.posterior.likelihood import by_person_route
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.nested.gaussian import per_person
from longirt.integration.routes.nested.quadrature import Chunk, flat_nodes, integral_at
from longirt.integration.routes.nested.rules import Rule
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.model.predictor import Data, Structure, response_log_prob
from longirt.runtime import compiled, stored

_SMALL_SD = 0.05  # the score in an SD vanishes at zero, and near it is 2 SD times the score in the variance


def habit_scores(structure: Structure, parameters: Parameters, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """For sorted rows: scores for one variance common to all items [person], and for the rest [person, parameter]."""
    route = by_person_route(structure, data)
    if isinstance(route, GeneralMarginal):
        return by_general_route(structure, parameters, data)
    return route.map(_compiled_scores, parameters, route.rule(0)).by_person, route.scores(parameters, 0)[1]


def by_general_route(structure: Structure, parameters: Parameters, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The same from the model with slight habits, which takes far longer to compile."""
    parameters = parameters._replace(habit_sd=np.full(len(parameters.item), _SMALL_SD))
    scores = by_person_route(replace(structure, has_habits=True), data).scores(parameters, 0)[1]
    places = unflatten(np.arange(len(flatten(parameters))), Parameters(*map(np.shape, parameters))).habit_sd
    return scores[:, places].sum(1) / (2 * _SMALL_SD), np.delete(scores, places, axis=1)


def _scores(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Output:
    """Given the person's effects their visits are independent, so a product over two needs only each one's mean."""
    data = chunk.data
    integral = integral_at(structure, parameters, chunk, rule)
    at = flat_nodes(integral.at)
    offset = jnp.zeros_like(at.trait) if at.offset is None else at.offset

    def log_prob(shift: Array) -> Array:
        return response_log_prob(structure.family, parameters.item, data, at._replace(offset=offset + shift))

    def summed(values: Array) -> Array:
        return per_person(values, data.person, len(chunk.copies))

    derivatives = jax.jvp(lambda shift: jax.jvp(log_prob, (shift,), (1.0,))[1], (0.0,), (1.0,))
    slope, bend = (part.reshape(-1, *integral.visit.shape) for part in stored(derivatives))
    within_visits = summed((integral.point_weight(data.person) * (slope**2 + bend).sum(0)).sum((1, 2, 3)))
    mean = jnp.einsum("nruj,knrj->nruk", integral.interpolation, (integral.visit_weight * slope).sum(-1))
    between_visits = (integral.person_weight * (summed(mean) ** 2 - summed(mean**2)).sum(-1)).sum((1, 2))
    return Output(by_person=(within_visits + between_visits) / 2)


_compiled_scores = compiled(_scores, 1)
