"""Tests for an effect on single items, from one fit, with the persons as the independent units."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from longirt.engines.sensitivity import between_person_df
from longirt.integration.posterior.likelihood import by_person_route
from longirt.model.build import Model
from longirt.model.parameters import Parameters, flatten, unflatten
from longirt.results.core.directions import free_directions

_RIDGE = 0.01  # in whitened coordinates: only what the data leave flat feels it
_SINGULAR = 1e-3  # of an effect's information when all else is known


class Shift(NamedTuple):
    """One item's effects, as a Newton step from the fit. NaN where the data cannot tell them from the rest."""

    estimate: np.ndarray  # [term]
    se: np.ndarray
    p: float  # for all terms together


class Shifts(NamedTuple):
    """A quadratic log-likelihood in all items' effects about zero, with the other parameters profiled out."""

    scores: np.ndarray  # [person, item and term]
    information: np.ndarray
    unit: np.ndarray  # [item, term]: about one standard error of each effect, which is the unit of the two above
    df: float

    def test(self, item: int, freed: list[int]) -> Shift:
        """Given that the `freed` items have effects of their own."""
        places = np.arange(self.unit.size).reshape(self.unit.shape)
        own = places[item]
        others = places[[other for other in freed if other != item]].ravel()
        root = pseudo_inverse_root(self.information[np.ix_(others, others)])
        carried = root @ (root.T @ self.information[np.ix_(others, own)])
        root = pseudo_inverse_root(self.information[np.ix_(own, own)] - self.information[np.ix_(own, others)] @ carried)
        scores = (self.scores[:, own] - self.scores[:, others] @ carried) @ root
        rank = scores.shape[1]
        total = scores.sum(0)
        spread = scores - scores.mean(0)
        if not 0 < rank <= self.df:
            return Shift(own * np.nan, own * np.nan, np.nan)
        covariance = spread.T @ spread * len(scores) / self.df
        df = self.df - rank + 1
        hotelling = total @ np.linalg.lstsq(covariance, total)[0]
        root = self.unit[item, :, None] * root
        se = np.sqrt(((root @ covariance) * root).sum(1))
        return Shift(root @ total, se, fdtrc(rank, df, hotelling * df / self.df / rank))


def added_shifts(model: Model, parameters: Parameters, columns: list[np.ndarray], n_spare: int) -> list[Shifts]:
    """Score tests for effects of each of `columns` [row of the model, term], which the fit held at zero.

    They go in place of the items' last `n_spare` terms, which must be zero, so that the fit's compiled code serves.
    The scores are freed of what the other parameters explain, so `parameters` need not be the maximum (Neyman's
    C(alpha) test).
    """
    n_items, width = parameters.item.shape
    first = width - n_spare
    tested = np.hstack(columns)
    size = tested.std(0)
    tested = (tested - tested.mean(0) * (not model.specification.has_intercept)) / size
    kept = model.data.item_design[:, : model.data.item_design.shape[1] - n_spare]
    unused = np.zeros((len(kept), max(n_spare - len(size), 0)))
    wider = parameters._replace(item=np.pad(parameters.item, ((0, 0), (0, max(len(size) - n_spare, 0)))))
    scores, information = _derivatives(model, wider, np.hstack([kept, tested, unused]))

    places = _item_places(wider)
    fitted = free_directions(model, parameters, held="item_deviation")
    free = np.zeros((len(information), fitted.shape[1]))
    free[np.setdiff1d(np.arange(len(free)), places[:, width:])] = fitted
    covariance = _covariance(information, free)

    def of_terms(terms: np.ndarray) -> Shifts:
        added = places[:, first + terms].ravel()
        unit = np.diag(information)[added].clip(_RIDGE) ** -0.5
        efficient = (np.eye(len(free))[:, added] - covariance @ information[:, added]) * unit
        # Under large shifts the likelihood can curve the wrong way, which would leave the worst items untested.
        values, vectors = np.linalg.eigh(efficient.T @ information @ efficient)
        profiled = vectors * np.abs(values) @ vectors.T
        return Shifts(scores @ efficient, profiled, unit.reshape(n_items, -1) / size[terms], between_person_df(model))

    ends = np.cumsum([part.shape[1] for part in columns])
    return [of_terms(terms) for terms in np.split(np.arange(len(size)), ends[:-1])]


def fitted_shifts(model: Model, parameters: Parameters, term_sets: list[list[int]]) -> list[Shifts]:
    """Wald tests that each set of fixed terms has the same coefficients for every item, where each has its own."""
    n_items = len(parameters.item)
    scores, information = _derivatives(model, parameters, model.data.item_design)
    covariance = _covariance(information, free_directions(model, parameters))

    def of_terms(terms: list[int]) -> Shifts:
        mapping = model.specification.scaling.item[terms]
        places = _item_places(parameters)[:, -mapping.shape[1] :].ravel()
        apart = np.zeros((n_items * len(terms), len(information)))  # each item's coefficients less the items' mean
        apart[:, places] = np.kron(np.eye(n_items) - 1 / n_items, mapping)
        spread = covariance @ apart.T
        unit = np.tile(np.sqrt(np.diag(apart @ spread).reshape(n_items, -1).mean(0)).clip(1e-100), n_items)
        influence = (scores - scores.mean(0)) @ spread + apart @ flatten(parameters) / len(scores)
        root = pseudo_inverse_root(apart @ spread / np.outer(unit, unit))
        precision = root @ root.T
        return Shifts(influence / unit @ precision, precision, unit.reshape(n_items, -1), between_person_df(model))

    return [of_terms(terms) for terms in term_sets]


def _derivatives(model: Model, parameters: Parameters, item_design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The persons' scores and the observed information, on one rule so that the two agree."""
    marginal = by_person_route(model.specification.structure, model.data._replace(item_design=item_design))
    return marginal.scores(parameters, 0)[1], -marginal.curvature(parameters, 0).total


def _item_places(parameters: Parameters) -> np.ndarray:
    return unflatten(np.arange(len(flatten(parameters))), Parameters(*map(np.shape, parameters))).item


def _covariance(information: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Away from a maximum, as at a posterior mean, a weakly known direction may curve the wrong way."""
    values, vectors = np.linalg.eigh(free.T @ information @ free)
    root = free @ vectors / np.sqrt(np.abs(values) + _RIDGE)
    return root @ root.T


def pseudo_inverse_root(matrix: np.ndarray) -> np.ndarray:
    """[row, rank], whose square is the pseudo-inverse."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, values > _SINGULAR] / np.sqrt(values[values > _SINGULAR])
