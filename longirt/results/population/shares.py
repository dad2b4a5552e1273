"""The share of persons whose observed total passes a cut-off, or falls by a given fraction."""

from collections.abc import Callable
from fractions import Fraction
from math import gcd, lcm
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, roots_hermitenorm

from longirt.arguments import require_number
from longirt.data.coding import Coding
from longirt.data.numbers import CONTINUOUS
from longirt.data.scores import points_table
from longirt.errors import LongirtError
from longirt.integration.prior.totals import passing_shares, possible_totals
from longirt.model.parameters import Parameters, canonical, with_sites_as_persons
from longirt.model.predictor import Data, log_visit_scale
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import Population
from longirt.results.population.expected import ByDraw
from longirt.results.population.item_type_shares import MixedShares
from longirt.results.population.point_sets import PointSets

ByRows = Callable[[Parameters, np.ndarray], np.ndarray]  # draws and rows [visit, person] -> share [draw]

MAX_TOTALS = 1001
_POINTS = 64  # in a set
_POINTS_WITH_NUMBERS = 128  # whose answers are simulated too
_SCALE_NODES = 15
_CHUNK = 2**20
_SLACK = 1e-9


class CutOff(NamedTuple):
    """A person passes if weights @ their totals >= bound. A second weight is for the total at baseline."""

    weights: tuple[float, ...]
    bound: float

    def is_met(self, weighted: np.ndarray) -> np.ndarray:
        return weighted >= self.bound - _SLACK

    @classmethod
    def named(cls, name: str, value: float) -> CutOff:
        require_number(name, value)
        if name != "fall":
            return cls((1.0,), value) if name == "at_least" else cls((-1.0,), -value)
        if not 0 < value <= 1:
            raise LongirtError(f"fall={value} must be a fraction above 0 and at most 1, such as 0.5 for a half.")
        return cls((-1.0, 1 - value), 0.0)


def share(fit: Fitted, persons: Population, cut_off: CutOff, baseline: np.ndarray, *, typical: bool = False) -> ByDraw:
    """From draws to shares [draw, grid row]. `baseline` [grid row] is the row of the grid that each falls from."""
    data = persons.data.with_sites_as_persons()
    if len(cut_off.weights) > 1 and fit.structure.has_serial:
        _require_one_series(fit)
    visits = np.stack([persons.row, persons.row[baseline]][: len(cut_off.weights)], axis=1)  # [grid row, visit, person]
    of_kind = _of_normal if fit.structure.family.is_normal else _of_numbers if fit.outcome.has_numbers else _of_items
    at_row = of_kind(fit, data, persons.shares, cut_off, typical)

    def shares(draws: Parameters) -> np.ndarray:
        draws = canonical(with_sites_as_persons(draws))
        nobody = np.zeros(len(draws.item))
        is_own_baseline = (baseline == np.arange(len(visits))) & (len(cut_off.weights) > 1)
        return np.stack(
            [nobody if skip else at_row(draws, rows) for rows, skip in zip(visits, is_own_baseline, strict=True)], 1
        )

    return shares


def _require_one_series(fit: Fitted) -> None:
    serial = fit.recipe.parsed.serial
    if serial and (serial.time != fit.recipe.time or fit.structure.serial_within):
        raise LongirtError(
            f"A share by change needs to know how far apart the visits are in {serial.text}. Write that term for "
            f"{fit.recipe.time!r} and whole persons, or compare shares with at_least= or at_most=."
        )


def _common_step(values: np.ndarray) -> float:
    """The largest number of which all are whole multiples."""
    fractions = [Fraction(value).limit_denominator(10**6) for value in np.unique(values)]
    return gcd(*(value.numerator for value in fractions)) / lcm(*(value.denominator for value in fractions))


def _lattice(coding: Coding, score: str) -> tuple[float, float]:
    """The lowest total, and the step of which all others are multiples above it."""
    values = points_table(coding, score)
    least = values.min(1, where=coding.exists, initial=np.inf)
    least[coding.is_number] = 0.0  # a count adds steps of one point
    above = (values - least[:, None]) * (coding.exists | coding.is_number[:, None])
    return least.sum(), _common_step(above)


def _continuity_bound(fit: Fitted, cut_off: CutOff) -> float:
    """A score moves in steps and its model is continuous, so the bound lies half way between passing and failing."""
    if fit.recipe.coding is not None:
        if CONTINUOUS in fit.recipe.coding.types:
            return cut_off.bound
        least, step = _lattice(fit.recipe.coding, fit.recipe.score)
    elif (fit.design.rows.score[fit.design.answered] % 1 == 0).all():
        least = 0.0
        step = 1.0
    else:
        return cut_off.bound
    origin = least * sum(cut_off.weights)
    step = step * _common_step(np.array(cut_off.weights))
    return origin + step * (np.ceil((cut_off.bound - origin) / step - _SLACK) - 0.5)


def _of_normal(fit: Fitted, data: Data, person_shares: np.ndarray, cut_off: CutOff, typical: bool) -> ByRows:
    """A weighted sum of scores is normal."""
    weights = np.array(cut_off.weights)
    bound = _continuity_bound(fit, cut_off)
    nodes, node_weights = roots_hermitenorm(_SCALE_NODES if fit.structure.visit_scale_varies and not typical else 1)

    def at_row(draws: Parameters, visits: np.ndarray) -> np.ndarray:
        visits, place = np.unique(visits, axis=1, return_inverse=True)
        count = np.bincount(place, person_shares)
        designs = data.fixed, data.person_design, data.spread_design
        fixed, random, uneven = (np.tensordot(weights, design[visits], 1) for design in designs)
        rows = [data.take(places) for places in visits]
        shares = []
        for chunk in np.array_split(np.arange(len(draws.item)), len(draws.item) * len(count) // _CHUNK + 1):
            part = draws.take(chunk)
            lasting = random @ part.person_factor + uneven @ part.spread[..., :-1]
            variance = (lasting**2).sum(-1) * (not typical) + weights @ weights * part.item[:, 0] ** 2
            share = 0.0
            for scale, weight in zip(nodes, node_weights / node_weights.sum(), strict=True):
                link = part.visit_scale_link
                mean = part.coef @ fixed.T + scale * link @ random[:, : link.shape[1]].T
                share += weight * ndtr((mean - bound) / np.sqrt(variance + _passing(part, rows, weights, scale)))
            shares.append(share @ count / count.sum())
        return np.concatenate(shares)

    return at_row


def _passing(draws: Parameters, rows: list[Data], weights: np.ndarray, scale: float) -> np.ndarray:
    """[draw, person]: the variance that visit terms and periods give to the weighted sum of one or two visits."""
    factor = draws.visit_sd[:, None] * np.exp(scale * draws.visit_scale_sd.sum(-1, keepdims=True))
    sds = [
        weight * factor * np.exp(log_visit_scale(draws, row.visit_scale_design))
        for weight, row in zip(weights, rows, strict=True)
    ]
    variance = sum(sd**2 for sd in sds) + weights @ weights * (draws.period_sd**2).sum(-1, keepdims=True)
    if len(rows) == 1 or not draws.serial.size:
        return variance
    decay = np.logaddexp(0.0, -draws.serial) @ rows[0].serial_design.T
    return variance + 2 * sds[0] * sds[1] * np.exp(-decay * abs(rows[0].time - rows[1].time)[:, 0])


def _of_numbers(fit: Fitted, data: Data, person_shares: np.ndarray, cut_off: CutOff, typical: bool) -> ByRows:
    sets = PointSets(fit, data, person_shares, len(cut_off.weights), _POINTS_WITH_NUMBERS, typical=typical)
    return MixedShares(fit, sets, np.array(cut_off.weights), cut_off.bound - _SLACK, _continuity_bound(fit, cut_off))


def _of_items(fit: Fitted, data: Data, person_shares: np.ndarray, cut_off: CutOff, typical: bool) -> ByRows:
    """Given the latent variables, the chance of every total is known."""
    n_visits = len(cut_off.weights)
    coding = fit.outcome.item_coding()
    totals, before = possible_totals(points_table(coding, fit.recipe.score), coding.exists, MAX_TOTALS)
    by_visit = np.meshgrid(*[totals] * n_visits, indexing="ij")
    passes = 1.0 * cut_off.is_met(np.tensordot(cut_off.weights, by_visit, 1))
    sets = PointSets(fit, data, person_shares, n_visits, _POINTS, typical=typical)

    def at_row(draws: Parameters, visits: np.ndarray) -> np.ndarray:
        rows = sets.rows(visits)
        return sets.shares(
            lambda own: np.asarray(passing_shares(fit.structure, before, passes, own, rows, sets.normals)), draws
        )

    return at_row
