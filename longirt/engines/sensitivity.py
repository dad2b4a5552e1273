"""What the curvature at the mode says about each reported parameter: its robust error, and whether data bound it."""

from typing import Any

import numpy as np
from scipy.special import chdtri

from longirt.engines.estimate import Clustering
from longirt.engines.optimize.objective import Mode
from longirt.model.build import Model
from longirt.model.parameters import flatten, unflatten
from longirt.model.report import report, side_by_side

_FLAT = 25.0  # an SD of this many typical sizes means that the likelihood keeps rising
_STEP = 1e-6
_NOTABLE_RATIO = 1.25
_RATIO_ALPHA = 0.002


def _slopes(model: Model, mode: Mode) -> np.ndarray:
    """[entry of `side_by_side`, free]"""
    flat = flatten(mode.parameters)
    moved = unflatten(np.vstack([flat, flat + _STEP * (mode.jacobian * mode.typical).T]), model.layout.shapes)
    with np.errstate(invalid="ignore"):  # thresholds of unused categories are infinite
        values = side_by_side(report(model.specification, (), moved))
        return np.nan_to_num((values[1:] - values[0]).T / _STEP) / mode.typical


def spreads(model: Model, mode: Mode) -> np.ndarray:
    """Each entry's standard error by the delta method; never quite zero."""
    return np.linalg.norm(_slopes(model, mode) @ mode.root, axis=1) + 1e-100


def sensitivities(model: Model, mode: Mode) -> dict[str, np.ndarray]:
    """For each entry of `side_by_side`; NaN where one is fixed or absent.

    robust_ratio: the standard error clustered by person over the model's. robust_df: the ratio's degrees of freedom.
    prior_sd: the prior's SD. unbounded: 1 where the likelihood has no finite maximum.
    """
    slopes = _slopes(model, mode)
    typical = mode.typical
    whitened = slopes @ mode.root
    variance = (whitened**2).sum(1)
    varies = variance > 0

    n_persons = len(mode.scores)
    robust = np.zeros(len(variance))
    fourth = np.zeros(len(variance))
    per_score = mode.root @ whitened.T
    for scores in np.array_split(mode.scores - mode.scores.mean(0), n_persons // 2000 + 1):
        influence = (scores @ per_score) ** 2
        robust = robust + influence.sum(0)
        fourth = fourth + (influence**2).sum(0)
    # Sites vary, and priors inform, whatever the persons' scores say.
    other = (((mode.prior_information + mode.between_groups) @ per_score) * per_score).sum(0).clip(0)
    total = robust * n_persons / between_person_df(model) + other

    curvature = np.diag(mode.prior_information)
    prior_variance = slopes**2 @ np.divide(1, curvature, out=np.zeros(len(curvature)), where=curvature > 0)
    widths, directions = np.linalg.eigh(mode.root / typical[:, None] @ (mode.root / typical[:, None]).T)
    along = (slopes * typical @ directions) ** 2 * widths
    is_flat = widths > _FLAT**2
    with np.errstate(invalid="ignore", divide="ignore"):
        found = {
            "robust_ratio": np.sqrt(total / variance),
            "robust_df": np.minimum(3 * total**2 / fourth, between_person_df(model)),
            "prior_sd": np.sqrt(prior_variance),
            "unbounded": along[:, is_flat].sum(1) > 25 * along[:, ~is_flat].sum(1),
        }
    return {name: np.where(varies, values, np.nan) for name, values in found.items()}


def robust_root(model: Model, mode: Mode) -> np.ndarray:
    """A root of the sandwich covariance."""
    values, vectors = _sandwich(model, mode)
    return mode.root @ (vectors * np.sqrt(values)) @ vectors.T


def clustering(model: Model, mode: Mode, entries: dict[str, np.ndarray]) -> Clustering | None:
    """For a model whose errors may be too small: one with effects on single items, or one where they clearly are.

    People have lasting habits on single items, and an item's own effects rest on answers that share them.
    """
    n_coef = len(model.specification.recipe.fixed_names) - (not model.specification.has_intercept)
    n_coef *= max(len(model.specification.subscales), 1)
    if (
        not model.data.item_design.size
        and not is_understated(entries["robust_ratio"], entries["robust_df"])[:n_coef].any()
    ):
        return None
    values, vectors = _sandwich(model, mode)
    return Clustering(np.linalg.pinv(mode.jacobian @ mode.root @ vectors, rtol=1e-9).T, values, len(mode.scores))


def is_understated(robust_ratio: Any, robust_df: Any) -> Any:
    """A robust error counts as larger when it is so by a quarter, and by more than its own sampling error allows."""
    df = np.maximum(robust_df, 1)
    return (robust_ratio > _NOTABLE_RATIO) & (robust_ratio**2 > chdtri(df, _RATIO_ALPHA) / df)


def _sandwich(model: Model, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of the sandwich covariance, in the coordinates that `mode.root` whitens."""
    scores = (mode.scores - mode.scores.mean(0)) @ mode.root
    meat = scores.T @ scores * len(scores) / between_person_df(model)
    meat += mode.root.T @ (mode.prior_information + mode.between_groups) @ mode.root
    values, vectors = np.linalg.eigh(meat)
    return values.clip(0), vectors


def between_person_df(model: Model) -> float:
    """Persons, less the fixed terms that only differences between persons can estimate."""
    data = model.data
    fixed = model.design.rows.fixed[model.rows]
    same_person = (data.person[1:] == data.person[:-1])[:, None]
    varies_within = ((fixed[1:] != fixed[:-1]) & same_person).any(0)
    return float(max(len(model.persons) - max((~varies_within).sum(), 1), 1))
