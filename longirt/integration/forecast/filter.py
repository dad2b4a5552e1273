"""Each visit's predictor given the same person's earlier responses only, in one pass over the visits.

A person's residuals are carried as a mixture of narrow normals. A visit's likelihood depends on them through one or
two *channels*, the fields of `Predictor`. It is evaluated on a grid over those, and each component then takes the
mean and covariance that it has on that grid. One normal would be exact for scores; several can also follow the skewed
posterior of someone at the floor. A serial visit term and periods' effects are residuals too, which fade between rows.

Axes: row n, component m, residual d, channel c, node g.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

from longirt.integration.forecast.prefixes import WeightedPoints, by_prefix, drawn_places
from longirt.model.families.base import Family
from longirt.model.parameters import Array, Parameters, with_sites_as_persons
from longirt.model.predictor import (
    Data,
    Predictor,
    Structure,
    in_sequence,
    loadings,
    predictor,
    response_log_prob,
    states_kept,
)
from longirt.runtime import compiled, pad

_BATCH = 64  # rows in a compiled call, so that one shape serves all data
_CELLS = 2**21  # rows times components times nodes in memory at once
_JITTER = 1e-10  # keeps a channel that has no variance invertible
_MAX_MOVES = 40
_GRIDS = {1: (0.5, 6.0), 2: (0.75, 5.5)}  # by number of channels: spacing and radius, in posterior SDs


class Mixture(NamedTuple):
    weight: np.ndarray  # [n, m]
    mean: np.ndarray  # [n, m, d or c]
    covariance: np.ndarray

    def take(self, index: Array) -> Mixture:
        return Mixture(*(field[index] for field in self))

    def faded(self, keep: np.ndarray) -> Mixture:
        """At the next row, where the last residuals keep so much [n, state] of their values."""
        if not keep.size:
            return self
        keep = np.pad(keep, ((0, 0), (self.mean.shape[-1] - keep.shape[1], 0)), constant_values=1.0)[:, None]
        new = (1 - keep**2)[..., None] * np.eye(keep.shape[-1])
        return Mixture(self.weight, keep * self.mean, _outer(keep) * self.covariance + new)

    def merged(self) -> Mixture:
        """One normal with the same mean and covariance."""
        mean = (self.weight[..., None] * self.mean).sum(1, keepdims=True)
        covariance = (self.weight[..., None, None] * (self.covariance + _outer(self.mean - mean))).sum(1, keepdims=True)
        return Mixture(np.ones((len(mean), 1)), mean, covariance)


class Visits(NamedTuple):
    """Some rows, each of another person. A person's rows come in order."""

    structure: Structure
    rows: np.ndarray  # places in the data
    forecast: Mixture | WeightedPoints  # of the predictor, given earlier responses; a mixture is over the channels
    loglik: np.ndarray | None  # [n]: of the row's responses, given earlier ones; the general route has none
    at: Predictor  # [n, g]
    weight: np.ndarray  # [n, g]: the nodes' probabilities given the row's own responses too

    def draw(self, n_draws: int, rng: np.random.Generator) -> Predictor:
        """[n, draw] from the forecast."""
        if isinstance(self.forecast, WeightedPoints):
            return self.forecast.draw(n_draws, rng)
        weight, mean, covariance = self.forecast
        chosen = drawn_places(weight, n_draws, rng)
        mean, root = (part.reshape(-1, *part.shape[2:])[chosen] for part in (mean, np.linalg.cholesky(covariance)))
        return _as_predictor(self.structure, mean + np.einsum("...cd,...d->...c", root, rng.normal(size=mean.shape)))


def draw_given_earlier(
    structure: Structure,
    parameters: Parameters,
    data: Data,
    visit_order: np.ndarray,
    n_draws: int,
    rng: np.random.Generator,
) -> Predictor:
    """Draws [row, draw] of each row's predictor, given its person's rows with a smaller `visit_order`.

    Rows may come in any order and need no responses. Draws for different rows are independent.
    """
    drawn = [(visits.rows, visits.draw(n_draws, rng)) for visits in follow(structure, parameters, data, visit_order)]
    return in_row_order(drawn)


def in_row_order(parts: list[tuple[np.ndarray, Any]]) -> Any:
    """One tree of arrays [row, ...], from trees for some `Visits.rows` each."""
    rows, joined = jax.tree.map(lambda *values: np.concatenate(values), *parts)
    back = np.argsort(rows)
    return jax.tree.map(lambda values: values[back], joined)


def follow(structure: Structure, parameters: Parameters, data: Data, visit_order: np.ndarray) -> Iterator[Visits]:
    """Every row once. Tied rows do not inform each other's forecast, but do inform `loglik` and `weight`."""
    order = np.lexsort((visit_order, data.person))
    if structure.has_item_terms or structure.visit_scale_varies or not _follows_the_states(structure, data, order):
        for rows, forecast, posterior in by_prefix(structure, parameters, data, visit_order):
            yield Visits(structure, rows, forecast, None, *posterior)
        return
    _, first, n_visits = np.unique(data.person[order], return_index=True, return_counts=True)
    is_later = np.r_[True, np.diff(np.asarray(visit_order, float)[order]) != 0]
    keep = _kept(structure, parameters, data, order)
    prior = _prior(structure, _channel_map(structure, parameters, data)[1], keep.shape[1])
    size = max(_CELLS // (max(prior.weight.size, data.response.shape[1]) * len(_grid(_n_channels(structure)))), 1)
    longest_first = np.argsort(-n_visits, kind="stable")
    for persons in np.split(longest_first, range(size, len(first), size)):
        state = known = prior.take(np.zeros(len(persons), int))
        for visit in range(n_visits[persons].max(initial=0)):
            places = first[persons[n_visits[persons] > visit]] + visit
            state, known = (part.take(slice(len(places))).faded(keep[order[places]]) for part in (state, known))
            for earlier, latest in zip(known, state, strict=True):
                earlier[is_later[places]] = latest[is_later[places]]
            state, visits = _step(structure, parameters, data, order[places], state, known)
            yield visits


def _follows_the_states(structure: Structure, data: Data, order: np.ndarray) -> bool:
    """Whether rows in this order never go back in time, or to a period that has ended."""
    if not structure.carries_state:
        return True

    def n_runs(rows: np.ndarray) -> np.ndarray:
        return (np.diff(data.period[rows], axis=0) != 0)[np.diff(data.person[rows]) == 0].sum(0)

    series = np.column_stack([data.person, data.period[:, : structure.serial_within]])[order]
    goes_back = np.diff(data.time[order], axis=0)[~np.diff(series, axis=0).any(1)] < 0
    return not goes_back.any() and bool((n_runs(order) == n_runs(in_sequence(structure, data))).all())


def _kept(structure: Structure, parameters: Parameters, data: Data, order: np.ndarray) -> np.ndarray:
    """[row, any serial term and then each period], since the person's row before it in `order`."""
    earlier = np.full(len(order), -1)
    earlier[order[1:]] = np.where(np.diff(data.person[order]) == 0, order[:-1], -1)
    return states_kept(structure, loadings(parameters, data), data, earlier)[:, int(not structure.has_serial) :]


def pooled_normal(structure: Structure, parameters: Parameters, data: Data) -> tuple[Predictor, np.ndarray]:
    """Nodes [1, node] and weights [node] of a normal with the predictor's mean and covariance over all rows."""
    centre, loading, noise = _channel_map(structure, parameters, data)
    by_row = Mixture(np.full((1, len(centre)), 1 / len(centre)), centre[None], (loading @ loading.mT + noise)[None])
    _, mean, covariance = by_row.merged()
    n_channels = centre.shape[1]
    grid = np.array(list(product(np.linspace(-6, 6, 256 if n_channels == 1 else 64), repeat=n_channels)))
    weight = np.exp(-(grid**2).sum(1) / 2)
    return _as_predictor(structure, mean + grid @ np.linalg.cholesky(covariance[0, 0]).T), weight / weight.sum()


def _in_batches(function: Callable[..., Array], *by_row: Array) -> np.ndarray:
    """A compiled function of trees of arrays [row, ...] that gives one array [row, ...], for any number of rows."""
    n_rows = len(jax.tree.leaves(by_row)[0])

    def batch(start: int) -> Array:
        return function(*jax.tree.map(lambda values: pad(values[start : start + _BATCH], _BATCH), by_row))

    return np.concatenate([batch(start) for start in range(0, n_rows, _BATCH)])[:n_rows]


def _step(
    structure: Structure, parameters: Parameters, data: Data, rows: np.ndarray, state: Mixture, known: Mixture
) -> tuple[Mixture, Visits]:
    data = data.take(rows)
    centre, loading, noise = (part[:, None] for part in _channel_map(structure, parameters, data))

    def channels(given: Mixture) -> Mixture:
        mean = centre + np.einsum("nmcd,nmd->nmc", loading, given.mean)
        return Mixture(given.weight.copy(), mean, loading @ given.covariance @ loading.mT + noise)

    before = channels(state)
    origin, root, loglik = _place_grid(structure, parameters.item, data, before.merged())
    after, node_weight, evidence = _weigh(before, origin, root, loglik)
    gain = state.covariance @ loading.mT @ np.linalg.inv(before.covariance)
    mean = state.mean + np.einsum("nmdc,nmc->nmd", gain, after.mean - before.mean)
    covariance = state.covariance + gain @ (after.covariance - before.covariance) @ gain.mT
    updated = Mixture(after.weight, mean, covariance)
    blank = ~data.observed.any(1)
    for new, old in zip(updated, state, strict=True):
        new[blank] = old[blank]
    at = _nodes(structure, origin, root)
    return updated, Visits(structure, rows, channels(known), evidence * ~blank, at, node_weight)


def _channel_map(structure: Structure, parameters: Parameters, data: Data) -> tuple[np.ndarray, ...]:
    """The channels' centre [n, c], their loadings on the residuals [n, c, d], and the visit's covariance [n, c, c].

    The residuals are the person's effects, any scale residual, any serial visit term, and the periods'. The effects of
    a site that the fit has not seen count as the person's.
    """
    row = loadings(with_sites_as_persons(parameters), data.with_sites_as_persons())
    row = row._replace(visit=row.visit * np.exp(row.visit_scale**2))  # the root mean square over persons
    # The predictor is linear in each residual, so it is evaluated at zero and at a unit step in each.
    n_effects = row.person.shape[1]
    steps = np.eye(n_effects + 3 + structure.n_periods)[1:]
    person, (scale,), (visit,), period = np.split(steps, np.cumsum([n_effects, 1, 1]))
    effects = row.group[:, None] + row.person @ person + row.period @ period
    values = _as_channels(predictor(structure, row, effects, visit, scale))
    slopes = (values[:, 1:] - values[:, :1]).mT
    noise = _outer(slopes[..., n_effects + 1]) * (not structure.has_serial) + _JITTER * np.eye(values.shape[-1])
    is_carried = [*[True] * n_effects, structure.has_scale_residual, structure.has_serial, *[True] * len(period)]
    return values[:, 0], slopes[..., is_carried], noise


def _prior(structure: Structure, loading: np.ndarray, n_states: int) -> Mixture:
    """Standard normal residuals, split along the direction that matters most, and along the scale or the next one."""
    n_residuals = loading.shape[-1]
    n_lasting = n_residuals - n_states
    effects = loading[:, int(structure.effects_on_offset)] * (np.arange(n_residuals) < n_lasting)
    directions = list(np.linalg.eigh(effects.T @ effects)[1].T[::-1][: n_lasting - structure.has_scale])
    sizes = [(21, 0.86)] if n_lasting == 1 else [(9, 0.75), (3, 0.5)]  # components, and their share of the variance
    splits = list(zip(directions, sizes, strict=False))
    if structure.has_scale:
        splits = [*splits[:1], (np.eye(n_residuals)[n_lasting - 1], (7, 0.7))]
    weight = np.ones(1)
    mean = np.zeros((1, n_residuals))
    covariance = np.eye(n_residuals)
    for direction, (count, share) in splits * (not structure.family.is_normal):
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        weight = np.outer(weight, weights / weights.sum()).ravel()
        mean = (mean[:, None] + np.sqrt(share) * nodes[:, None] * direction).reshape(-1, n_residuals)
        covariance = covariance - share * _outer(direction)
    return Mixture(weight[None], mean[None], np.tile(covariance, (1, len(weight), 1, 1)))


def _place_grid(structure: Structure, item: np.ndarray, data: Data, prior: Mixture) -> tuple[np.ndarray, ...]:
    """Move each row's grid until it fits the posterior. Its origin, its axes, and the log-likelihood at its nodes."""
    origin = prior.mean[:, 0].copy()
    root = np.linalg.cholesky(prior.covariance[:, 0])
    loglik = np.empty((len(origin), len(_grid(origin.shape[1]))))
    rows = np.arange(len(origin))
    spacing, radius = _GRIDS[origin.shape[1]]
    for moves_left in reversed(range(_MAX_MOVES)):
        cells = data.response[rows], data.observed[rows], data.item_design[rows]
        at = _nodes(structure, origin[rows], root[rows])
        loglik[rows] = _in_batches(partial(_visit_loglik, structure.family, item), *cells, at)
        found = _weigh(prior.take(rows), origin[rows], root[rows], loglik[rows])[0]
        inverse = np.linalg.inv(root[rows])
        shift = np.einsum("ncd,nd->nc", inverse, found.mean[:, 0] - origin[rows])
        spread = inverse @ found.covariance[:, 0] @ inverse.mT
        distance = np.linalg.norm(shift, axis=1)
        variances = np.linalg.eigvalsh(spread)
        misplaced = (distance > 0.7) | (variances[:, 0] < 0.5) | (variances[:, -1] > 1.3)
        if not (misplaced.any() and moves_left):
            break
        # Nodes that are too far apart put all weight on one of them, so narrow by steps, and widen at the edge.
        spread += (spacing / 4) ** 2 * np.eye(len(spread.T)) + _outer(shift * (distance > radius - 1)[:, None]) / 9
        rows = rows[misplaced]
        origin[rows] = found.mean[misplaced, 0]
        root[rows] = root[rows] @ np.linalg.cholesky(spread[misplaced])
    return origin, root, loglik


def _weigh(
    prior: Mixture, origin: np.ndarray, root: np.ndarray, loglik: np.ndarray
) -> tuple[Mixture, np.ndarray, np.ndarray]:
    """Bayes' rule on the grid: the posterior by component, the nodes' weights [n, g], and the log evidence [n]."""
    n_channels = origin.shape[1]
    root = root[:, None]
    grid = _grid(n_channels)
    powers = np.hstack([np.ones((len(grid), 1)), grid, _outer(grid).reshape(len(grid), -1)])
    inverse = np.linalg.inv(root)
    mean = np.einsum("nmcd,nmd->nmc", inverse, prior.mean - origin[:, None])
    precision = root.mT @ np.linalg.inv(prior.covariance) @ root
    pull = np.einsum("nmcd,nmd->nmc", precision, mean)
    log_density = np.concatenate([pull, -precision.reshape(*mean.shape[:2], -1) / 2], axis=-1) @ powers[:, 1:].T
    log_density += loglik[:, None]
    top = log_density.max(-1)
    density = np.exp(log_density - top[..., None])
    sums = density @ powers
    first, second = np.split(sums[..., 1:] / sums[..., :1], [n_channels], axis=-1)
    covariance = root @ (second.reshape(precision.shape) - _outer(first)) @ root.mT

    log_mass = top + np.log(prior.weight.clip(1e-300) * sums[..., 0])
    log_mass += (np.linalg.slogdet(precision)[1] - (pull * mean).sum(-1)) / 2
    evidence = np.logaddexp.reduce(log_mass, axis=1)
    weight = np.exp(log_mass - evidence[:, None])
    weight /= weight.sum(1, keepdims=True)
    posterior = Mixture(weight, origin[:, None] + np.einsum("nmcd,nmd->nmc", root, first), covariance)
    log_cell = n_channels * np.log(_GRIDS[n_channels][0] / np.sqrt(2 * np.pi))
    return posterior, ((weight / sums[..., 0])[:, None] @ density)[:, 0], evidence + log_cell


@partial(compiled, n_static=1)
def _visit_loglik(family: Family, item: Array, response: Array, observed: Array, design: Array, at: Predictor) -> Array:
    data = Data(*[None] * len(Data._fields))._replace(response=response, observed=observed, item_design=design)
    return response_log_prob(family, item, data, at).sum(0)


@cache
def _grid(n_channels: int) -> np.ndarray:
    """[g, c]: evenly spaced nodes in a ball, which integrate every component that is wider than their spacing."""
    spacing, radius = _GRIDS[n_channels]
    line = spacing * np.arange(-(radius // spacing), radius // spacing + 1)
    nodes = np.array(list(product(line, repeat=n_channels)))
    return nodes[np.linalg.norm(nodes, axis=1) <= radius]


def _nodes(structure: Structure, origin: np.ndarray, root: np.ndarray) -> Predictor:
    return _as_predictor(structure, origin[:, None] + _grid(origin.shape[1]) @ root.mT)


def _n_channels(structure: Structure) -> int:
    return 1 + structure.effects_on_offset + structure.has_scale


def _as_channels(at: Predictor) -> np.ndarray:
    return np.stack([field for field in at[:3] if field is not None], axis=-1)


def _as_predictor(structure: Structure, channels: np.ndarray) -> Predictor:
    offset = channels[..., 1] if structure.effects_on_offset else None
    return Predictor(channels[..., 0], offset, channels[..., -1] if structure.has_scale else None)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]
