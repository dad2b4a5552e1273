"""Treatment that works unevenly: over persons, and over items.

Let h be the formula's fixed columns in time and the arm, whitened. The predictor gains

    trait        += h' D u + (h' delta) e     with the person's normals u, and without a slope the visit's e
    item's logit += h' d_k                    with sum_k a_k d_k = 0, so that `coef` stays the common effect

So each arm has its own variance and each item its own course, in whatever shape the formula gives to time. Constraints
on the fixed terms hold for h too, which keeps randomized arms equal at baseline in every respect.

Both are shrunk towards zero by priors, which maximum likelihood takes as penalties, so a small trial falls back on the
plain model. The *deviations* d cost the total's contrast next to nothing, and have a weak normal prior. Left free, the
*spread* (D, delta) would add 9% to its SD, so it has a Cauchy prior about one and a half standard errors wide: that
holds back noise and lets a clear difference through. The first of u is the person's level at baseline, which keeps
apart a response that depends on severity and one that does not.
"""

from typing import NamedTuple

import numpy as np

from longirt.formula.courses import Courses
from longirt.formula.identification import dependent_columns
from longirt.formula.rows import Rows
from longirt.model.layout import Prior, Sites
from longirt.model.scaling import constrained_basis

# In a linear trend, the difference between two arms at the last visit is about 3.5 times a whitened coefficient.
DEVIATION_SD = 0.3  # in logits
SPREAD_SCALE = 1.2  # in the trait's unit, over the root of the number of persons
_FEW_PERSONS = 36  # fewer than these do not widen it further

MAX_DEVIATIONS = 1500

_MOST_SHAPES = 6  # of a course; beyond them the smoothest in time are kept
_LEAST_SHAPES = 2
_USUAL_DEVIATIONS = 600  # more items or arms than give this many get fewer shapes
_TOLERANCE = 1e-8


class Arms(NamedTuple):
    """What it takes to report how the arms differ: their mean rows at the first and last visit, or over all rows."""

    labels: tuple[str, ...]  # the control first
    fixed: np.ndarray  # [arm, end, user's fixed term]
    person_design: np.ndarray  # [arm, end, effect], in the user's units
    serial_design: np.ndarray = np.zeros((0, 0))  # [arm, serial group], at the last end
    duration: np.ndarray = np.zeros(0)  # [arm]: from one end to the other, in the time of the serial term

    @property
    def follows_change(self) -> bool:
        return self.fixed.shape[1] == 2


def arms_of(rows: Rows, courses: Courses) -> Arms:
    """An arm without rows at an end has NaN there."""
    weight = (courses.level == np.arange(len(courses.labels))[:, None, None]) & courses.ends
    with np.errstate(invalid="ignore"):
        weight = weight / weight.sum(-1, keepdims=True)
    serial = weight[:, -1] @ rows.serial_design, np.ptp(weight @ rows.time, axis=1).sum(-1)
    return Arms(tuple(courses.labels), weight @ rows.fixed, weight @ rows.person_design, *serial)


def uneven_columns(rows: Rows, constraints: np.ndarray, courses: Courses) -> tuple[np.ndarray, np.ndarray]:
    """Maps [user's fixed term, column] to h: for the items' deviations, and for the spread."""
    basis, _ = constrained_basis(rows.fixed, constraints)
    in_time = ~basis[~courses.in_time].any(0)
    in_groups = ~basis[~(courses.in_time | courses.in_groups)].any(0) & ~in_time
    common = _orthonormal(rows.fixed, basis[:, in_time])
    groups = _orthonormal(rows.fixed, np.hstack([common, basis[:, in_groups]]))[:, common.shape[1] :]
    n_cells = courses.cell.max() + 1
    n_shapes = int(np.clip(_USUAL_DEVIATIONS // (n_cells * rows.codes.shape[1]), _LEAST_SHAPES, _MOST_SHAPES))
    time = _smoothest(rows.fixed, common[:, 1:], 0 * courses.cell, courses.progress, n_shapes)
    groups = _smoothest(rows.fixed, groups, courses.cell, courses.progress, n_shapes * (n_cells - 1))
    both = np.hstack([time, groups])
    has_slope = rows.person_design.shape[1] > 1  # then persons' common variation in change is in the formula
    return both, groups if has_slope else both


def _orthonormal(design: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Gram-Schmidt on `design @ mapping`, to mean squares of 1, as a map. Dependent columns are dropped."""
    root = np.linalg.qr(design / np.sqrt(len(design)), mode="r")
    kept = np.zeros((len(mapping), 0))
    for column in mapping.T:
        size = np.linalg.norm(root @ column)
        for _ in range(2):  # the second pass removes the first's rounding
            column = column - kept @ ((root @ kept).T @ (root @ column))
        if (left := np.linalg.norm(root @ column)) > _TOLERANCE * size:
            kept = np.column_stack([kept, column / left])
    return kept


def _smoothest(
    design: np.ndarray, mapping: np.ndarray, cell: np.ndarray, progress: np.ndarray, most: int
) -> np.ndarray:
    """The orthonormal combinations that best follow low powers of time within each cell."""
    if mapping.shape[1] <= most:
        return mapping
    powers = np.polynomial.legendre.legvander(2 * progress - 1, _MOST_SHAPES + 1) / 3 ** np.arange(_MOST_SHAPES + 2)
    columns = design @ mapping
    overlap = np.hstack([columns[cell == number].T @ powers[cell == number] for number in np.unique(cell)])
    return mapping @ np.linalg.svd(overlap)[0][:, :most]


def baseline_direction(arms: Arms | None, person_map: np.ndarray) -> np.ndarray | None:
    """The whitened person design at the first visit."""
    if arms is None or not arms.follows_change:
        return None
    return np.nanmean(arms.person_design[:, 0], axis=0) @ person_map


def spread_widening(courses: Courses) -> float:
    """Of the spread's prior, where arms are crossed with subgroups: the cells' differences over the arms'.

    A difference in one subgroup is divided among all those columns, and each part would be shrunk as if it were noise.
    """
    return max(int(courses.cell.max()) / max(len(courses.labels) - 1, 1), 1.0)


def declare_spread(sites: Sites, has_visit_term: bool, unit: float, n_persons: int, bayesian: bool) -> None:
    """A slope takes up any difference in variance. Beside one, delta is too weakly known to sample well."""
    has_slope = len(sites.index.person_factor) > 1
    targets = sites.index.spread[:, : None if has_visit_term and not has_slope else -1]
    sites.shrinks_spread = bool(targets.size)
    scale = SPREAD_SCALE * unit / np.sqrt(max(n_persons, _FEW_PERSONS))
    _declare_shrunk(sites, "spread", targets, None, Prior("Cauchy", (0.0, scale)), bayesian)


def declare_deviations(
    sites: Sites, columns: np.ndarray, own_columns: list[np.ndarray | None], weights: np.ndarray, bayesian: bool
) -> None:
    """On the last of the items' terms, whose values are `columns` [row, term].

    `own_columns` has each item's own effects, which need no deviation beside them, or None for an anchor, which is held
    as published. Anchors then define the common effect, and otherwise the items do, with these `weights`.
    """
    is_free = np.array([_new_columns(columns, own) for own in own_columns])
    is_anchored = any(own is None for own in own_columns)
    for targets, free in zip(sites.index.item[:, -columns.shape[1] :].T, is_free.T, strict=True):
        basis = None if is_anchored else _contrasts(weights[free])
        _declare_shrunk(sites, "item_deviation", targets[free], basis, Prior("Normal", (0.0, DEVIATION_SD)), bayesian)


def _new_columns(columns: np.ndarray, own: np.ndarray | None) -> np.ndarray:
    """bool [column]: whether it adds to the item's own effects and to the columns before it."""
    if own is None or not own.size:
        return np.full(columns.shape[1], own is not None)
    spanned = np.column_stack([np.ones(len(own)), own])
    is_new = []
    for column in columns.T:
        wider = np.column_stack([spanned, column])
        is_new.append(not dependent_columns(wider))
        spanned = wider if is_new[-1] else spanned
    return np.array(is_new)


def _declare_shrunk(
    sites: Sites, name: str, targets: np.ndarray, basis: np.ndarray | None, prior: Prior, bayesian: bool
) -> None:
    start = np.zeros(targets.size if basis is None else len(basis))
    sites.add(name, start, prior, targets, basis)
    if not bayesian:
        sites.penalty[targets] = 1 / prior.arguments[1]
        sites.heavy_tailed[targets] = prior.kind == "Cauchy"


def _contrasts(weights: np.ndarray) -> np.ndarray:
    """Orthonormal rows that are orthogonal to `weights`. Halves against halves, as in Haar's basis, are sparse."""
    if len(weights) < 2:
        return np.zeros((0, len(weights)))
    left, right = np.array_split(weights, 2)
    top = np.r_[left / (left @ left), -right / (right @ right)]
    within = np.pad(_contrasts(left), ((0, 0), (0, len(right)))), np.pad(_contrasts(right), ((0, 0), (len(left), 0)))
    return np.vstack([top / np.linalg.norm(top), *within])
