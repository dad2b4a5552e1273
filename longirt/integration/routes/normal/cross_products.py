"""A score model's likelihood in closed form, from each person's cross-products.

With W = [X G y] (fixed terms, site indicators, score) and V = Z Sigma Z' + s^2 I the covariance within a person,
everything follows from A = W' V^-1 W. Coefficients and site effects are profiled out, as in Bates and others (2015,
doi 10.18637/jss.v067.i01).

With Z = Q R, a person's rows split in two. Q'W has the small covariance M = R Sigma R' + s^2 I, and the rest has s^2 I.
Nothing is then a difference divided by s^2, so accuracy holds where the person terms absorb the residual.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data

_NULL = 1e-12  # an eigenvalue of Z'Z under this share of the largest is rounding


class Profile(NamedTuple):
    """Rows and columns that are not labelled follow W."""

    loglik: float
    linear: np.ndarray  # the coefficients, and then the sites' standardised effects
    information: np.ndarray  # about those
    weighted: np.ndarray  # A
    residual: np.ndarray  # r: the residuals are W r
    covariance: np.ndarray  # C: of the errors in the coefficients and site effects, and zero for y
    integrated: np.ndarray  # S: the same for those that the likelihood integrates over, which is all of them in REML
    precision: Any = None  # [pattern, effect, effect]: M^-1
    solved: Any = None  # [block, effect, column]: M^-1 Q'W


class CrossProducts:
    """Persons with the same Z'Z share a `pattern`. A `block` is one person's Q'W, or stands for several persons'."""

    def __init__(self, data: Data, n_levels: int, constant: np.ndarray, weights: np.ndarray) -> None:
        """A person's log-likelihood counts `weights` [person] times."""
        self.data = data
        self.n_levels = n_levels
        self.n_fixed = data.fixed.shape[1]
        self.n_rows = weights[data.person].sum()
        self.columns = _columns(data, n_levels, constant)

        own = self._by_effect(sparse.csr_array(data.person_design))
        flat = own.reshape(len(own), -1)
        key = flat @ np.random.default_rng(0).random(flat.shape[1])
        _, first, self.pattern_of = np.unique(key, return_index=True, return_inverse=True)
        self.count = np.bincount(self.pattern_of, weights)
        values, vectors = np.linalg.eigh(own[first])
        # R is kept square. Where a person's visits span fewer dimensions, its other rows are zero.
        self.spanned = values > _NULL * values[:, -1:]
        lengths = np.sqrt(np.where(self.spanned, values, 1.0))[..., None]
        axes = vectors.mT * self.spanned[..., None]
        self.design = axes * lengths  # R
        self.rotation = axes / lengths  # Q' = rotation Z'
        scaled = sparse.diags_array(np.sqrt(weights[data.person])) @ self.columns
        self.pattern, self.blocks = self._compressed(self.rotation[self.pattern_of] @ self._by_effect(scaled))

        self.n_rest = self.n_rows - self.count @ self.spanned.sum(1)
        self.rest = (scaled.T @ scaled).toarray() - inner(self.blocks, self.blocks)
        self.rest *= self.n_rest > _NULL * self.n_rows

    def _person_sums(self, weights: np.ndarray, columns: sparse.csr_array) -> np.ndarray:
        first_rows = np.r_[0, np.cumsum(np.bincount(self.data.person))]
        return (sparse.csr_array((weights, np.arange(len(weights)), first_rows)) @ columns).toarray()

    def _by_effect(self, columns: sparse.csr_array) -> np.ndarray:
        """[person, effect, column]"""
        sums = [self._person_sums(design, columns) for design in self.data.person_design.T]
        return np.stack(sums, axis=1) if sums else np.zeros((self.data.person[-1] + 1, 0, columns.shape[1]))

    def _compressed(self, by_person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Persons of one pattern enter only through sums of squares, which QR holds in fewer blocks."""
        width = by_person[0].size
        crowded = np.flatnonzero(np.bincount(self.pattern_of) > 2 * width)
        few = ~np.isin(self.pattern_of, crowded)
        blocks = [by_person[few]]
        for pattern in crowded if width else ():
            root = np.linalg.qr(by_person[self.pattern_of == pattern].reshape(-1, width), mode="r")
            blocks.append(np.reshape(root, (width, *by_person.shape[1:])))
        return np.r_[self.pattern_of[few], np.repeat(crowded, width)], np.concatenate(blocks)

    def within(self, parameters: Parameters) -> tuple[np.ndarray, float]:
        """M^-1 [pattern, effect, effect], and ln|V|."""
        variance = parameters.item[0, 0] ** 2
        loadings = self.design @ parameters.person_factor
        diagonal = np.where(self.spanned, variance, 1.0)
        within = loadings @ loadings.mT + diagonal[..., None] * np.eye(diagonal.shape[1])
        return np.linalg.inv(within), self.count @ np.linalg.slogdet(within)[1] + self.n_rest * np.log(variance)

    def profile(self, parameters: Parameters, restricted: bool) -> Profile:
        precision, log_determinant = self.within(parameters)
        solved = precision[self.pattern] @ self.blocks
        weighted = inner(self.blocks, solved) + self.rest / parameters.item[0, 0] ** 2
        found = profiled(weighted, log_determinant, to_columns(parameters), self.n_fixed, self.n_rows, restricted)
        return found._replace(precision=precision, solved=solved)

    def person_scores(self, parameters: Parameters, profile: Profile) -> np.ndarray:
        """[person, linear parameter], without their weights."""
        variance = parameters.item[0, 0] ** 2
        residuals = self.columns @ profile.residual
        rotation = self.rotation[self.pattern_of]
        rotated = rotation @ self._by_effect(sparse.csr_array(residuals[:, None]))
        effects = (rotation.mT @ (profile.precision[self.pattern_of] @ rotated - rotated / variance))[..., 0]
        solved = residuals / variance + (self.data.person_design * effects[self.data.person]).sum(1)
        return self._person_sums(solved, self.columns) @ to_columns(parameters)


def to_columns(parameters: Parameters) -> Array:
    """[column, linear parameter]"""
    xp = parameters.coef.__array_namespace__()
    n_fixed = len(parameters.coef)
    sites = xp.kron(xp.eye(len(parameters.group_effect)), parameters.group_factor)
    return xp.pad(sites, ((n_fixed, 1), (n_fixed, 0))) + xp.pad(xp.eye(n_fixed), ((0, len(sites) + 1), (0, len(sites))))


def profiled(
    weighted: Array, log_determinant: Array, mapping: Array, n_fixed: int, n_rows: Any, restricted: bool
) -> Profile:
    """From A and ln|V|."""
    xp = weighted.__array_namespace__()
    information = mapping.T @ weighted @ mapping + np.diag(np.arange(mapping.shape[1]) >= n_fixed)
    linear = xp.linalg.solve(information, mapping.T @ weighted[:, -1])
    residual = xp.append(-mapping[:-1] @ linear, 1.0)
    covariance = integrated = mapping @ xp.linalg.solve(information, mapping.T)
    over = slice(0 if restricted else n_fixed, None)
    if not restricted:
        integrated = mapping[:, over] @ xp.linalg.solve(information[over, over], mapping[:, over].T)
    deviance = log_determinant + residual @ weighted[:, -1] + xp.linalg.slogdet(information[over, over])[1]
    deviance += (n_rows - n_fixed * restricted) * np.log(2 * np.pi)
    return Profile(-deviance / 2, linear, information, weighted, residual, covariance, integrated)


def _columns(data: Data, n_levels: int, constant: np.ndarray) -> sparse.csr_array:
    """W, with the part of the score that `constant` coefficients explain taken out."""
    n_rows, n_groups = data.group_design.shape
    places = (np.repeat(np.arange(n_rows), n_groups), (data.group_level * n_groups + np.arange(n_groups)).ravel())
    indicators = sparse.csr_array((data.group_design.ravel(), places), shape=(n_rows, n_levels * n_groups))
    score = data.response - (data.fixed @ constant)[:, None]
    return sparse.hstack([sparse.csr_array(data.fixed), indicators, sparse.csr_array(score)], format="csr")


def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum of left' right over blocks, for arrays [block, effect, column]."""
    n_rows = left.shape[0] * left.shape[1]
    return left.reshape(n_rows, left.shape[2]).T @ right.reshape(n_rows, right.shape[2])
