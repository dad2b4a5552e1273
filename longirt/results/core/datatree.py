"""A fit in ArviZ's groups."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from longirt.arguments import require_number
from longirt.data.numbers import CONTINUOUS
from longirt.integration.posterior.pointwise import of_persons
from longirt.integration.prior.generate import draw_by_trait
from longirt.model.parameters import Parameters
from longirt.model.specification import by_person
from longirt.results.core.fitted import Fitted

_STATISTIC_TYPES = {"diverging": bool, "n_steps": int, "tree_depth": int}

_OfDraws = Callable[[Fitted, Parameters], np.ndarray]


def to_datatree(fit: Fitted, *, draws: int = 1000) -> xr.DataTree:
    """ArviZ's groups: `posterior`, `sample_stats`, `observed_data`, `log_likelihood` and `posterior_predictive`.

    The log-likelihood is each person's, with their latent variables integrated out. Predictions are for new persons on
    the same rows. Both are computed when first read. Responses are in the data's codes, and labels count from 0.

    Args:
        draws: About how many draws those two groups have, evenly spread over the chains.
    """
    require_number("draws", draws, 1, whole=True)
    groups = sampled_groups(fit)
    if fit.stored_design is None:
        return xr.DataTree.from_dict(groups)
    design = fit.design
    n_chains = fit.estimate.n_chains
    length = fit.n_draws // n_chains
    kept = np.arange(length)[:: max(fit.n_draws // draws, 1) | 1]  # an odd step keeps both halves of mirrored draws
    chosen = fit.estimate.draws.take((length * np.arange(n_chains)[:, None] + kept).ravel())

    def deferred(function: _OfDraws, axes: dict[str, Any], dtype: np.dtype) -> xr.Dataset:
        axes = {"chain": np.arange(n_chains), "draw": kept} | axes
        values = _Deferred(function, fit, chosen, tuple(map(len, axes.values())), dtype)
        return xr.Dataset({"y": xr.Variable(list(axes), indexing.LazilyIndexedArray(values))}, axes)

    data = fit.specification.data(design.rows)
    observed = _all_coded(fit, data.response, data.observed)
    columns = {"item": list(fit.recipe.items)} if fit.recipe.has_items else {"trait": list(fit.subscales)}
    cells = {"row": design.position} | (columns if observed.ndim > 1 else {})
    persons = design.person_ids[np.unique(design.used.person)].to_numpy()
    groups["observed_data"] = xr.Dataset({"y": (list(cells), observed)}, cells)
    groups["posterior_predictive"] = deferred(_predictions, cells, observed.dtype)
    groups["log_likelihood"] = deferred(_log_likelihoods, {"person": persons}, np.dtype(float))
    return xr.DataTree.from_dict(groups)


def sampled_groups(fit: Fitted) -> dict[str, xr.Dataset]:
    """Those that say nothing of single persons."""
    groups = {"posterior": fit.posterior}
    if fit.estimate.statistics:
        statistics: dict[str, Any] = {
            name: (("chain", "draw"), values.astype(_STATISTIC_TYPES.get(name, float)))
            for name, values in fit.estimate.statistics.items()
        }
        groups["sample_stats"] = xr.Dataset(statistics, {axis: fit.posterior[axis] for axis in ("chain", "draw")})
    return groups


class _Deferred(xr.backends.BackendArray):
    """An array that xarray treats like one in a file: it is computed on the first reading, and then kept."""

    def __init__(self, function: _OfDraws, fit: Fitted, draws: Parameters, shape: tuple, dtype: np.dtype) -> None:
        self._function = function
        self._arguments = fit, draws
        self.shape = shape
        self.dtype = dtype

    @cached_property
    def _values(self) -> np.ndarray:
        return self._function(*self._arguments).reshape(self.shape)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, lambda place: self._values[place].copy())

    def __reduce__(self) -> tuple:
        return indexing.NumpyIndexingAdapter, (self._values,)

    def __deepcopy__(self, _: dict) -> _Deferred:
        return self


def _log_likelihoods(fit: Fitted, draws: Parameters) -> np.ndarray:
    data = by_person(fit.specification.data(fit.design.used))[0]
    return of_persons(fit.structure, fit.estimate.point, draws, data).held_out


def _predictions(fit: Fitted, draws: Parameters) -> np.ndarray:
    data = fit.specification.data(fit.design.rows)
    rng = np.random.default_rng(0)

    def predicted(parameters: Parameters) -> np.ndarray:
        return _all_coded(fit, np.hstack(draw_by_trait(fit.structure, parameters, data, rng)), data.observed)

    return np.stack([predicted(draws.take(draw)) for draw in range(len(draws.item))])


def _all_coded(fit: Fitted, response: np.ndarray, observed: np.ndarray) -> np.ndarray:
    if not fit.subscales:
        return _as_coded(fit, response, observed)
    ends = np.cumsum([len(part.estimate.point.item) for part in fit.subscales.values()])[:-1]
    return np.column_stack(
        [*map(_as_coded, fit.subscales.values(), np.hsplit(response, ends), np.hsplit(observed, ends), strict=True)]
    )


def _as_coded(fit: Fitted, response: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """[row, item], or [row] for a score, with NaN in the gaps. ArviZ draws bars only for a type of whole numbers."""
    if not fit.recipe.has_items:
        return np.where(observed, response, np.nan)[:, 0].astype(float)
    coding = fit.outcome.item_coding()
    codes = np.zeros(coding.exists.shape)
    for row, item, values in zip(codes, coding.items, coding.values, strict=True):
        places = np.arange(len(values))[:: -1 if item in coding.reversed else 1]
        row[: len(values)] = values if all(isinstance(value, float) for value in values) else places
    coded = codes[np.arange(len(codes)), np.where(coding.is_number, 0, response).astype(int)]
    coded = np.where(observed, np.where(coding.is_number, response, coded), np.nan)
    return coded.astype(int) if observed.all() and not (codes % 1).any() and CONTINUOUS not in coding.types else coded
