"""Score tests that an item's slope, or the spacing of its thresholds, changes with covariates.

A change's score is the sum over rows of covariate times the row's score in that item parameter (Glas 1998). From it is
taken what the item's constant parameters and its own shift explain, by the model's information. A trait that spreads
out moves every slope alike, so the persons' scores are then regressed on the score of a common change in slope, and
Hotelling's test asks whether the intercepts are zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc

from longirt.checks.shifts import pseudo_inverse_root
from longirt.checks.tally import sum_by
from longirt.integration.posterior.given_the_rest import OWN, SHIFT, STRETCH, given_the_rest
from longirt.model.build import Model
from longirt.model.parameters import Parameters

_LEAST_CHANCE = 1e-12
_LEAST_INFORMATION = 1e-6


class Shapes(NamedTuple):
    """Persons' scores, one array [person, direction] for each item."""

    stretch: list[np.ndarray]  # of a proportional change in slope with each term, so that items can be added up
    slope: list[np.ndarray]  # the same, with unit information
    spacing: list[np.ndarray]  # of what else can change in the item, with unit information

    fitted: list[int]  # the items whose slope has effects in the fit already

    def test(self, item: int, freed: list[int]) -> tuple[float, float]:
        """p for the slope and for the thresholds, given that the `freed` items have slopes of their own."""
        explaining = np.hstack([sum(self.stretch), *(self.slope[other] for other in {*freed, *self.fitted} - {item})])
        return _p_value(self.slope[item], explaining), _p_value(self.spacing[item], explaining)


def added_shapes(model: Model, parameters: Parameters, columns: list[np.ndarray]) -> list[Shapes]:
    """For changes with each of `columns` [row of the model, term]."""
    chances, moves = given_the_rest(model.specification.structure, parameters, model.data)
    return [_shapes(model, chances, moves, part) for part in columns]


def _shapes(model: Model, chances: np.ndarray, moves: np.ndarray, columns: np.ndarray) -> Shapes:
    data = model.data
    terms = np.column_stack([np.ones(len(columns)), (columns - columns.mean(0)) / columns.std(0)])
    found = Shapes([], [], [], [item for item, mask in enumerate(model.design.recipe.slope_mask) if any(mask)])
    for item, rows in enumerate(data.observed.T):
        if model.items.n_categories[item]:
            by_row, information = _scores(
                chances[rows, item], moves[rows, item], data.response[rows, item], terms[rows]
            )
        else:  # answers that cannot be listed have their information from the scores themselves
            own = moves[rows, item, 0] / chances[rows, item, :1].clip(1e-300)
            by_row = (terms[rows, :, None] * own[:, None]).reshape(len(own), -1)
            information = by_row.T @ by_row
        scores = sum_by(data.person[rows], len(model.persons), by_row)
        is_change, move = np.indices((terms.shape[1], moves.shape[-1])).reshape(2, -1)
        is_known = (is_change == 0) | (move == SHIFT)
        is_slope = ~is_known & (move == STRETCH)
        stretch, slope = _beyond(scores, information, is_slope, is_known)
        found.stretch.append(stretch)
        found.slope.append(slope)
        found.spacing.append(_beyond(scores, information, ~is_known & (move >= OWN), is_known | is_slope)[1])
    return found


def _scores(
    chances: np.ndarray, moves: np.ndarray, response: np.ndarray, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One item's scores [row, term and move], and their information."""
    chances = chances.clip(_LEAST_CHANCE)[..., None]
    by_category = moves / chances - moves.sum(1, keepdims=True)  # that sum is not zero beside an unused category
    scores = np.zeros((len(terms), terms.shape[1] * moves.shape[-1]))
    information = np.zeros((scores.shape[1], scores.shape[1]))
    for category in range(chances.shape[1]):
        if_chosen = (terms[:, :, None] * by_category[:, category, None]).reshape(scores.shape)
        scores[response == category] = if_chosen[response == category]
        information += (chances[:, category] * if_chosen).T @ if_chosen
    return scores, information


def _beyond(
    scores: np.ndarray, information: np.ndarray, tested: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `tested` scores less their projection on the `known`: in their own units, and with unit information."""
    unit = np.diag(information).clip(_LEAST_INFORMATION) ** -0.5
    information = information * np.outer(unit, unit)
    root = pseudo_inverse_root(information[np.ix_(known, known)])
    efficient = np.eye(len(unit))[:, tested]
    efficient[known] = -root @ (root.T @ information[np.ix_(known, tested)])
    left = (scores * unit) @ efficient
    return left / unit[tested], left @ pseudo_inverse_root(efficient.T @ information @ efficient)


def _p_value(scores: np.ndarray, explaining: np.ndarray) -> float:
    """NaN where there is nothing to test, or there are too few persons."""
    n_persons, rank = scores.shape
    basis = orth(explaining)
    df = n_persons - basis.shape[1] - rank
    if not rank or df < 1:
        return np.nan
    ones = 1 - basis @ basis.sum(0)
    intercept = ones @ scores / (ones @ ones)
    residuals = scores - basis @ (basis.T @ scores) - np.outer(ones, intercept)
    # The sample's own variance is too small whenever a rare answer happens not to occur, so the model's is its floor.
    variances, directions = np.linalg.eigh(scores.T @ scores)
    squares = residuals.T @ residuals + (directions * (1 - variances).clip(0)) @ directions.T
    hotelling = (ones @ ones) * intercept @ np.linalg.lstsq(squares, intercept)[0]
    return float(fdtrc(rank, df, hotelling * df / rank))
