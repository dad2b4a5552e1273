"""The marginal likelihood of any model. Level 0 is expectation propagation, and higher ones add importance sampling."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from scipy.special import softmax

from longirt.integration.points import Output, PointFunction, on_points
from longirt.integration.routes.general.conditional import Pseudo
from longirt.integration.routes.general.form import blocks_of, n_factors
from longirt.integration.routes.general.importance import draw_half, likelihood_ratios
from longirt.integration.routes.general.panel import Panel, in_order, panels
from longirt.integration.routes.general.posterior import point_table, posterior_points
from longirt.integration.routes.general.propagation import Approximation, by_scale_node, propagate
from longirt.integration.routes.nested.marginal import Gradient
from longirt.integration.routes.nested.placement import follow_scale
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.model.predictor import Data, Structure, in_sequence
from longirt.runtime import compiled, in_parallel, stored, to_device, to_host

_PANEL_RESPONSES = 3000  # with a batch of points, about what the processor's cache holds
_SERIES_RESPONSES = 12_000  # a loop over the visits costs about the same for any number of persons
_MOST_BATCHES = 256
_POSTERIOR_POINTS = 256
_SCALE_NODES = 9
_SETTLED = 1e-4  # in an argument's SDs, for a likelihood
_FULLY_SETTLED = 1e-9  # for differences of its gradient
_STEP = 0.005  # of those differences, in standard errors given the other parameters
_STEP_REDUCTION = 2e-3  # of the first sweep, which leaves standard errors within 0.5%


class Sampled(NamedTuple):
    """The likelihood by importance sampling, with its Monte Carlo errors."""

    loglik: np.ndarray  # [person]
    scores: np.ndarray  # [person, flattened parameter]
    variance: np.ndarray  # [person]: of `loglik`
    score_noise: np.ndarray  # [person, flattened parameter]: one realisation of the scores' errors


def _by_scale_node(structure: Structure, parameters: Parameters, panel: Panel, found: Approximation) -> Array:
    return by_scale_node(structure, blocks_of(structure, parameters, panel), panel, found)


def _person_scores(total: Callable[[Parameters], tuple], parameters: Parameters, panel: Panel) -> tuple[Any, Array]:
    """What else `total` returns, and each person's share [person, flattened parameter] in its gradient."""
    copies = jax.tree.map(lambda values: jnp.broadcast_to(values, (len(panel.persons), *values.shape)), parameters)
    gradient, other = jax.grad(total, has_aux=True)(copies)
    return other, flatten(stored(gradient))


def _scores(structure: Structure, parameters: Parameters, panel: Panel, found: Approximation) -> tuple[Array, Array]:
    """The log-likelihoods [scale node, person], and the gradient of their sum over the nodes."""

    def total(copies: Parameters) -> tuple[Array, Array]:
        by_node = _by_scale_node(structure, copies, panel, found)
        return logsumexp(by_node, 0).sum(), by_node

    return _person_scores(total, parameters, panel)


def _ratio_scores(
    structure: Structure, parameters: Parameters, panel: Panel, found: Approximation, loglik: Array, half: Array
) -> tuple[Array, Array]:
    """`likelihood_ratios`, and their gradients."""

    def total(copies: Parameters) -> tuple[Array, Array]:
        ratios = likelihood_ratios(structure, blocks_of(structure, copies, panel), panel, found, loglik, half)
        return ratios.sum(), ratios

    return _person_scores(total, parameters, panel)


_propagate = compiled(propagate, 1)
_compiled_by_node = compiled(_by_scale_node, 1)
_compiled_scores = compiled(_scores, 1)
_compiled_ratios = compiled(_ratio_scores, 1)


class _Batches:
    """One panel's importance sampling so far. Alternate batches go to two sums, whose difference shows the noise."""

    def __init__(
        self, structure: Structure, parameters: Parameters, panel: Panel, found: Approximation, seed: int
    ) -> None:
        self.loglik = np.logaddexp.reduce(np.asarray(_compiled_scores(structure, parameters, panel, found)[0]), 0)
        self._batch = partial(_compiled_ratios, structure, parameters, panel, found, self.loglik)
        self._draw = partial(draw_half, structure, panel, np.random.default_rng(seed))
        self._ratios: list[np.ndarray] = []
        self._gradients = np.zeros((2, len(self.loglik), flatten(parameters).size))

    def __len__(self) -> int:
        return len(self._ratios)

    def extend(self, count: int) -> None:
        while len(self) < count:
            ratios, gradient = to_host(self._batch(self._draw()))
            self._gradients[len(self) % 2] += gradient
            self._ratios.append(ratios)

    def estimate(self) -> Sampled:
        ratios = np.column_stack(self._ratios)
        mean = ratios.mean(1).clip(1e-3)  # the control variate can take a wild estimate below zero
        halves = np.stack([ratios[:, first::2].mean(1).clip(1e-3) for first in (0, 1)])
        by_half = self._gradients * 2 / len(self) / halves[..., None]
        scores = self._gradients.sum(0) / len(self) / mean[:, None]
        variance = ratios.var(1, ddof=1) / ratios.shape[1] / mean**2
        return Sampled(self.loglik + np.log(mean), scores, variance, (by_half[0] - by_half[1]) / 2)


class GeneralMarginal:
    """`data` is sorted by person, and persons are numbered consecutively. Nothing is kept from call to call."""

    top_level = 3

    def __init__(self, structure: Structure, data: Data) -> None:
        self.structure = structure
        self.is_exact = structure.family.is_normal  # with nothing left for sampling to add
        self.n_persons = int(data.person[-1]) + 1
        if structure.carries_state:
            self.panels = panels(data, in_sequence(structure, data), _SERIES_RESPONSES)
        else:
            self.panels = panels(data, np.arange(len(data.person)), _PANEL_RESPONSES)
        self._on_device = to_device(self.panels)

    def with_first_visits(self, count: int) -> GeneralMarginal:
        """The same panels, with the responses after each person's first `count` rows hidden."""

        def hidden(panel: Panel) -> Panel:
            is_early = panel.rank.ravel() < count
            return panel._replace(data=panel.data._replace(observed=panel.data.observed & is_early[:, None]))

        earlier = copy(self)
        earlier.panels = list(map(hidden, self.panels))
        earlier._on_device = to_device(earlier.panels)
        return earlier

    def approximation(self, parameters: Parameters, panel: Panel, tolerance: float = _SETTLED) -> Approximation:
        """Settled pseudo-observations. The scale's nodes follow its posterior mean and SD."""
        structure = self.structure
        n_persons = len(panel.persons)
        nodes, weights = np.polynomial.hermite_e.hermegauss(_SCALE_NODES if structure.has_scale_residual else 1)
        pseudo = Pseudo(*np.zeros((2, len(nodes), n_factors(structure, panel.data), *panel.rows.shape, 1)))
        mean = np.zeros((n_persons, 1))
        sd = np.ones((n_persons, 1))
        for _ in range(8):
            scale = mean + sd * nodes
            log_weight = np.log(weights / weights.sum() * sd) + (nodes**2 - scale**2) / 2
            start = Approximation(scale.T, log_weight.T, pseudo)
            found = _propagate(structure, parameters, panel, start, np.float64(tolerance), np.float64(0.0))
            if not structure.has_scale_residual:
                break
            pseudo = found.pseudo
            by_node = np.asarray(_compiled_by_node(structure, parameters, panel, found))
            mean, sd, is_placed = follow_scale(scale, by_node.T, mean, sd)
            if is_placed:
                break
        return found

    def _map(self, function: Callable[[int, Panel], Any]) -> list[Any]:
        def run(number: int) -> Any:
            return function(number, self._on_device[number])

        return [run(0), *in_parallel(run, range(1, len(self.panels)))]  # the first panel compiles for all

    def _by_person(self, parts: list[Any]) -> Any:
        persons = [panel.persons for panel in self.panels]
        return jax.tree.map(lambda *values: in_order(list(values), persons), *to_host(parts))

    def prepare(self, parameters: Parameters, levels: tuple[int, ...]) -> None:
        """Compile what a fit will need on all cores at once."""
        panel = self._on_device[0]
        found = self.approximation(parameters, panel)
        half = draw_half(self.structure, panel, np.random.default_rng(0))
        calls = [partial(_compiled_scores, self.structure, parameters, panel, found)]
        if max(levels) and not self.is_exact:
            calls.append(
                partial(_compiled_ratios, self.structure, parameters, panel, found, np.zeros(half.shape[1]), half)
            )
        in_parallel(lambda call: call(), calls)

    def logliks(self, parameters: Parameters, level: int) -> np.ndarray:
        """[person]"""
        if level and not self.is_exact:
            return self.scores(parameters, level)[0]

        def run(_: int, panel: Panel) -> np.ndarray:
            by_node = _compiled_by_node(self.structure, parameters, panel, self.approximation(parameters, panel))
            return np.logaddexp.reduce(np.asarray(by_node), 0)

        return self._by_person(self._map(run))

    def scores(self, parameters: Parameters, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods [person], and their gradients [person, flattened parameter]."""
        if level and not self.is_exact:
            return self.sampled(parameters, lambda _: True, least_batches=2 * 4 ** (level - 1))[:2]

        def run(_: int, panel: Panel) -> tuple[np.ndarray, Array]:
            by_node, scores = _compiled_scores(self.structure, parameters, panel, self.approximation(parameters, panel))
            return np.logaddexp.reduce(np.asarray(by_node), 0), scores

        return self._by_person(self._map(run))

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        loglik, scores = self.scores(parameters, level)
        return Gradient(loglik, scores.sum(0), lambda: scores)

    def refined(self, parameters: Parameters, level: int = 0) -> Iterator[np.ndarray]:
        return (self.logliks(parameters, finer) for finer in range(level, self.top_level + 1))

    def sampled(self, parameters: Parameters, is_enough: Callable[[Sampled], bool], least_batches: int = 2) -> Sampled:
        """Points are doubled in the panels where they gain most, until the errors are small enough or at the limit."""
        batches = self._map(
            lambda n, panel: _Batches(self.structure, parameters, panel, self.approximation(parameters, panel), n)
        )
        wanted = np.full(len(batches), least_batches)
        while True:
            self._map(lambda number, _: batches[number].extend(wanted[number]))  # noqa: B023
            parts = [panel.estimate() for panel in batches]
            gain = np.array([part.variance.sum() for part in parts]) / wanted * (wanted < _MOST_BATCHES)
            if is_enough(found := self._by_person(parts)) or not gain.max() > 0:
                return found
            wanted = np.where(gain >= gain.max() / 4, 2 * wanted, wanted)

    def curvature(self, parameters: Parameters, level: int, weights: np.ndarray | None = None) -> Output:
        """Propagation's Hessian at any level, by differences of its gradient. By person, the scale's slopes."""
        structure = self.structure
        flat = flatten(parameters)
        shapes = Parameters(*map(np.shape, parameters))
        settled = self._map(lambda _, panel: self.approximation(parameters, panel, _FULLY_SETTLED))
        at_start = self._map(lambda n, panel: to_host(_compiled_scores(structure, parameters, panel, settled[n])))
        information = (self._by_person([scores for _, scores in at_start]) ** 2).sum(0)
        # A factor's entries that are exactly zero are held there, as those above the diagonal are.
        factors = {name: getattr(parameters, name) != 0 for name in ("person_factor", "visit_sd", "testlet_sd")}
        is_estimated = flatten(unflatten(np.ones(len(flat), bool), shapes)._replace(**factors))
        steps = _STEP / np.sqrt(information + 1 / np.maximum(flat**2, 1))

        def run(number: int, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
            start = settled[number]
            by_node, scores = at_start[number]
            scale = np.asarray(start.scale)
            is_real = self.panels[number].persons >= 0
            count = is_real if weights is None else is_real * weights[self.panels[number].persons]
            hessian = np.zeros((len(flat), len(flat)))
            scale_slope = np.zeros(scores.shape)
            for place in np.flatnonzero(scores.any(0) & is_estimated):
                moved = unflatten(flat + steps * (np.arange(len(flat)) == place), shapes)
                found = _propagate(
                    structure, moved, panel, start, np.float64(_FULLY_SETTLED), np.float64(_STEP_REDUCTION)
                )
                moved_by_node, moved_scores = to_host(_compiled_scores(structure, moved, panel, found))
                hessian[place] = count @ (moved_scores - scores) / steps[place]
                scale_slope[:, place] = ((softmax(moved_by_node, 0) - softmax(by_node, 0)) * scale).sum(0) / steps[
                    place
                ]
            return hessian, scale_slope

        hessians, scale_slopes = zip(
            *in_parallel(lambda n: run(n, self._on_device[n]), range(len(settled))), strict=True
        )
        hessian = np.sum(hessians, axis=0) * is_estimated
        return Output(
            self._by_person(list(scale_slopes)) if structure.has_scale_residual else None,
            None,
            (hessian + hessian.T) / 2,
        )

    def map_points(
        self, function: PointFunction, parameters: Parameters, level: int, *extra: Any, n_static: int = 0
    ) -> Output:
        """As `Marginal.map_points`. All of a person's rows share their points."""
        run_compiled = on_points(posterior_points, function)
        n_points = _POSTERIOR_POINTS // (2 if self.structure.has_scale_residual else 1) * 2 ** max(level - 1, 0)

        def run(number: int, panel: Panel) -> Output:
            table = point_table(self.structure, panel, n_points)
            signs = np.random.default_rng(number).choice([-1.0, 1.0], (len(table), len(panel.persons)))
            inputs = panel, self.approximation(parameters, panel), table, signs
            return to_host(run_compiled(self.structure, extra[:n_static], parameters, inputs, extra[n_static:]))

        by_person, by_row, _ = zip(*self._map(run), strict=True)
        rows = [panel.rows for panel in self.panels]
        return Output(
            self._by_person(list(by_person)), jax.tree.map(lambda *values: in_order(list(values), rows), *by_row)
        )
