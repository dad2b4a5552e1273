"""Persons' posteriors, averaged over the parameters' uncertainty."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from longirt.integration.moments import Moments, mixture
from longirt.model.parameters import Parameters, mean_draw
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.uncertainty import CONFIDENCE, tails

_WORK = 300_000  # responses times parameter draws; the more data, the less the parameters' uncertainty matters
_MIN_DRAWS = 4
_MAX_DRAWS = 128
_NOTABLE = 0.07  # the parameters' mean share in the posterior variances; few persons with many answers each reach it
_DRAWS_IF_NOTABLE = 32
_LARGE = 500_000  # responses; from here one draw is tried first
_NEGLIGIBLE = 0.02  # of every posterior variance: if that draw adds no more, others would not change an SE by much
_SCALE_COST = 8  # persons' scales are one more dimension to integrate
LEVEL = 1  # of the integration rule


def moment_columns(
    moments: Moments, confidence: float = CONFIDENCE, origin: Any = 0.0, unit: Any = 1.0
) -> dict[str, np.ndarray]:
    mean, lower, upper = (origin + unit * at for at in (moments.mean, *map(moments.quantile, tails(confidence))))
    return {"estimate": mean, "se": unit * np.sqrt(moments.variance), "lower": lower, "upper": upper}


def over_draws(fit: Fitted, given: Callable[[Parameters], Sequence[Any]], cost: float = 1.0) -> list[Any]:
    """Moments (or None) given the parameters, mixed over some draws: the fewer, the higher the relative `cost`."""
    draws = fit.estimate.draws
    centre = given(central(fit))
    first = given(draws.take(0))
    pairs = [(one, other) for one, other in zip(centre, first, strict=True) if one is not None]
    if fit.sizes.responses >= _LARGE and all(_is_near(*pair) for pair in pairs):
        return _each(_with_shift, centre, first)

    def mixed(places: np.ndarray) -> list[Any]:  # by halves, so that few results are held at once
        if len(places) == 1:
            return list(given(draws.take(places[0])) if places[0] else first)
        return _each(lambda *halves: mixture(list(halves)), *map(mixed, np.split(places, 2)))

    cost *= _SCALE_COST if fit.structure.has_scale else 1
    affordable = np.clip(_WORK / cost / fit.sizes.responses, _MIN_DRAWS, min(_MAX_DRAWS, fit.n_draws))
    chosen = fit.some_draws(2 ** int(np.log2(affordable)))
    found = mixed(chosen)
    if (
        len(chosen) < _DRAWS_IF_NOTABLE <= fit.n_draws
        and max(map(_parameters_share, centre, found, strict=True)) > _NOTABLE
    ):
        chosen = fit.some_draws(_DRAWS_IF_NOTABLE)
        found = mixed(chosen)
    if fit.estimate.loglik is not None:  # as other software does, centre on the value at the maximum
        return _each(lambda part, at: part._replace(mean=at.mean), found, centre)
    # The chosen draws are off centre by a known amount, and taking it out leaves little Monte Carlo error.
    own_centre = given(mean_draw(draws.take(chosen)))
    return _each(lambda part, at, own: part._replace(mean=part.mean + at.mean - own.mean), found, centre, own_centre)


def _each(function: Callable[..., Moments], *results: Sequence[Any]) -> list[Any]:
    """Applied to the results' parts in turn. A part that is None stays so."""
    return [None if parts[0] is None else function(*parts) for parts in zip(*results, strict=True)]


def _parameters_share(centre: Moments | None, found: Moments) -> float:
    if centre is None or not (varies := found.variance > 0).any():
        return 0.0
    return float(np.mean(1 - centre.variance[varies] / found.variance[varies]))


def _is_near(centre: Moments, moved: Moments) -> bool:
    return not ((moved.mean - centre.mean) ** 2 > _NEGLIGIBLE * centre.variance).any()


def _with_shift(centre: Moments, moved: Moments) -> Moments:
    return centre._replace(variance=centre.variance + (moved.mean - centre.mean) ** 2)
