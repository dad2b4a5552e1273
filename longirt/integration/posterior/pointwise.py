"""What each draw of the parameters says about whole persons or single responses, with no draws of latent variables."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from scipy.special import softmax

from longirt.integration.moments import weighted_moments
from longirt.integration.points import Output, Points
from longirt.integration.posterior.likelihood import Route, by_person_route, marginal_for
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.grid.marginal import GridMarginal
from longirt.integration.routes.grid.nodes import Grid, log_prob_table
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Structure, response_log_prob
from longirt.model.specification import by_person

_SETTLED = 5e-4  # a person's change between levels; the finer one is much nearer the truth
_CORRECTABLE = 5e-3  # a person's error that the correction at the mode removes
_RESPONSE_LEVEL = 1
_FINE_LEVEL = 3
_MOST_HELD_OUT = 64  # of a person's responses; integrating anew for each costs the square of their number
_LOWEST_LOG = -300.0  # keeps 1 / p finite at nodes without weight


class Pointwise(NamedTuple):
    """A unit's probability p may depend on latent variables; means are over their posterior. Each is [draw, unit]."""

    held_out: np.ndarray  # ln P(the unit | all other data) = -ln mean(1 / p)
    log_mean: np.ndarray  # ln mean(p)
    mean_log: np.ndarray
    variance_log: np.ndarray
    person: np.ndarray  # [unit]


def of_persons(structure: Structure, mode: Parameters, draws: Parameters, data: Data) -> Pointwise:
    marginal = marginal_for(structure, data)
    ladder = _ladder(marginal, mode)
    level = int(np.argmax(abs(ladder - ladder[-1]).mean(1) < _CORRECTABLE))
    if isinstance(marginal, GeneralMarginal):  # its finer levels are sampled, and far slower
        level = 0
    loglik = _corrected(mode, draws, partial(marginal.logliks, level=level), ladder[-1])
    return Pointwise(loglik, loglik, loglik, np.zeros_like(loglik), np.arange(marginal.n_persons))


def of_responses(structure: Structure, mode: Parameters, draws: Parameters, data: Data) -> Pointwise:
    marginal = marginal_for(structure, data)
    person = np.repeat(data.person, data.observed.sum(1))
    if isinstance(marginal, GridMarginal):
        nodes = marginal.nodes(len(_ladder(marginal, mode)) - 1)
        values = np.array([_on_grid(structure, draws.take(draw), data, nodes) for draw in range(len(draws.item))])
    else:
        coarse = partial(_at_nodes, marginal, data, _RESPONSE_LEVEL)
        is_long = np.bincount(person)[person] > _MOST_HELD_OUT
        at_mode = _at_nodes(marginal, data, _FINE_LEVEL, mode) if is_long.any() else coarse(mode)
        if not is_long.all():
            short = by_person(data.take(np.isin(data.person, person[~is_long])))[0]
            at_mode[~is_long, 0] = _held_out(structure, mode, short)
        values = _corrected(mode, draws, coarse, at_mode)
    return Pointwise._make([*np.moveaxis(values, -1, 0), person])


def _ladder(marginal: Route, parameters: Parameters) -> np.ndarray:
    """Log-likelihoods [level, person], up to the level at which they have settled."""
    found: list[np.ndarray] = []
    for logliks in marginal.refined(parameters):
        found.append(logliks)
        if len(found) > 1 and abs(logliks - found[-2]).mean() <= _SETTLED:
            break
    return np.array(found)


def _on_grid(structure: Structure, parameters: Parameters, data: Data, nodes: Grid) -> np.ndarray:
    """[response, field of `Pointwise`]. A grid that all persons share covers the prior, so it needs no correction."""
    table = log_prob_table(structure, parameters, nodes).clip(_LOWEST_LOG)
    chosen = ((data.response[..., None] == np.arange(table.shape[1])) & data.observed[..., None]).reshape(
        len(data.person), -1
    )
    table = table.reshape(chosen.shape[1], -1)
    weight = softmax(chosen @ table + nodes.log_weight, axis=1)
    inverse, mean, log, square = ((weight @ f.T)[chosen] for f in (np.exp(-table), np.exp(table), table, table**2))
    return np.column_stack([-np.log(inverse), np.log(mean), log, square - log**2])


def _corrected(
    mode: Parameters, draws: Parameters, coarse: Callable[[Parameters], np.ndarray], at_mode: np.ndarray
) -> np.ndarray:
    """A coarse rule's error hardly changes between draws, so it is measured once, at the mode, and removed."""
    correction = at_mode - coarse(mode)
    return np.array([coarse(draws.take(draw)) + correction for draw in range(len(draws.item))])


def _at_nodes(marginal: Route, data: Data, level: int, parameters: Parameters) -> np.ndarray:
    """[response, field of `Pointwise`]"""
    return marginal.map_points(_responses, parameters, level).by_row[data.observed]


def _held_out(structure: Structure, parameters: Parameters, data: Data) -> np.ndarray:
    """[response], by integrating anew without each: among few, that can move the trait beyond the usual nodes."""

    def logliks(observed: np.ndarray) -> np.ndarray:
        marginal = by_person_route(structure, data._replace(observed=observed), walk=True)
        return marginal.logliks(parameters, min(_RESPONSE_LEVEL, marginal.top_level))

    row, item = np.nonzero(data.observed)
    whole = logliks(data.observed)
    person = data.person[row]
    found = np.empty(len(row))
    rank = np.arange(len(person)) - np.searchsorted(person, person)
    for held in (rank == number for number in range(rank.max() + 1)):
        observed = data.observed.copy()
        observed[row[held], item[held]] = False
        found[held] = (whole - logliks(observed))[person[held]]
    return found


def _responses(structure: Structure, parameters: Parameters, data: Data, points: Points) -> Output:
    """[row, item, field of `Pointwise`]"""
    weight = points.weight
    log_prob = response_log_prob(structure.family, parameters.item, data, points.at)

    def log_mean_exp(values: Array) -> Array:
        return logsumexp(values + jnp.log(abs(weight)), axis=-1, b=jnp.sign(weight))

    fields = -log_mean_exp(-log_prob), log_mean_exp(log_prob), *weighted_moments(log_prob, weight, -1)[:2]
    return Output(by_row=jnp.stack(fields).T)
