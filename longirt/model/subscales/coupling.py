"""What `assemble` does where there are several traits: each one's unit, its spread, and the correlations' prior.

F is the block diagonal of the person, visit and site factors. The sample sites fill a lower triangle T with free signs,
so that a correlation of 1 is an ordinary interior point, and F = B T for an orthogonal B. Independent normal priors on
T would give later traits more variance. By Bartlett's decomposition, the weight |T_ii|^(normals after i) makes F F' a
Wishart matrix instead, whatever B is. Dividing by each trait's own margin of that, and multiplying by the prior that
the trait has alone, gives the weight |C_ii|^-(its own normals after i + the other traits'), where C is the Cholesky
factor of its own covariance. So neither the order of the traits nor B matters.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from longirt.model.parameters import Array, Parameters

_SOFTENING = 0.0025  # a share of a trait's variance, added to its covariance so that a variance of zero makes no funnel
_WALL = 1e-3  # of that, added to T_ii^2


class Coupling(NamedTuple):
    in_unit: Array  # [trait, row of F]: 1 for the rows whose squares add up to the trait's unit
    start: Array  # [normal, normal]: the person and visit factors that the spread's prior was set for
    may_correlate: Array  # bool [row, row]
    together: Array  # [row, row]: 1 for those of them within one trait
    prior_sd: Array  # [row]: of its entries
    floor: Array  # [row]: added to its variance before a determinant is taken
    n_later: Array  # [row]: the first weight's exponents; zero without priors, as are the second's
    n_others: Array
    own_axes: Array  # [row, row]: the sample sites' factor is this times T. It turns one trait's effects at most.
    axes: Array  # [row, row]: B, for rows in their prior SDs

    @classmethod
    def of(
        cls,
        in_unit: np.ndarray,
        start: np.ndarray,
        may_correlate: np.ndarray,
        owner: np.ndarray,
        units: np.ndarray,
        prior_sd: np.ndarray,
        *,
        bayesian: bool,
    ) -> Coupling:
        """`owner` is each row's trait, and `units` that trait's natural size."""
        together = may_correlate & (owner == owner[:, None])
        n_later = np.triu(may_correlate, 1).sum(1)
        n_others = (may_correlate & ~np.tril(together)).sum(1)
        turned, triangle = np.linalg.qr(start[::-1, ::-1])
        axes = block_diag((turned * np.sign(np.diag(triangle)))[::-1, ::-1], np.eye(len(owner) - len(start)))
        exponents = float(bayesian) * n_later, float(bayesian) * n_others
        floor = _SOFTENING * units**2
        return cls(in_unit, start, may_correlate, 1.0 * together, prior_sd, floor, *exponents, axes, axes)


def joined_factors(parameters: Parameters) -> Array:
    """The block diagonal of the person, visit and site factors."""
    xp = parameters.item.__array_namespace__()
    ends = _ends(parameters)
    leading = [(0, 0)] * (parameters.item.ndim - 2)
    factors = parameters.person_factor, parameters.visit_sd, parameters.group_factor
    return sum(
        xp.pad(factor, [*leading, *[(start, ends[-1] - end)] * 2])
        for factor, (start, end) in zip(factors, pairwise(ends), strict=True)
    )


def _ends(parameters: Parameters) -> list[int]:
    sizes = (factor.shape[-1] for factor in (parameters.person_factor, parameters.visit_sd, parameters.group_factor))
    return np.cumsum([0, *sizes]).tolist()


def coupled(coupling: Coupling, parameters: Parameters) -> tuple[Parameters, Array, Array]:
    """The parameters, the logarithm of each trait's radius [..., trait], and the addition to the log prior."""
    xp = parameters.item.__array_namespace__()
    ends = _ends(parameters)
    triangle = coupling.own_axes.T @ joined_factors(parameters)
    whole = _in_own_units(coupling) @ triangle
    log_radius = xp.log((whole**2).sum(-1) @ coupling.in_unit.T + (coupling.in_unit.sum(1) == 0)) / 2

    diagonal = xp.diagonal(triangle, axis1=-2, axis2=-1) / xp.sqrt(coupling.floor)
    turned = coupling.own_axes.T @ whole
    own = xp.linalg.cholesky(turned @ turned.mT * coupling.together + xp.diag(coupling.floor))
    log_prior = xp.log(diagonal**2 + _WALL) @ coupling.n_later / 2
    log_prior -= xp.log(xp.diagonal(own, axis1=-2, axis2=-1)) @ coupling.n_others
    # Negating a column of the person factor changes no result. Weights w(x) with w(x) + w(-x) = 1 on its diagonal
    # therefore change no posterior, and they turn a chain back from the mirror image, where its coordinates are poor.
    is_weighted = (coupling.n_others > 0) & (np.arange(ends[-1]) < ends[1])
    log_prior -= (xp.logaddexp(0.0, -diagonal) * is_weighted).sum(-1)

    whole = whole * xp.exp(-log_radius @ coupling.in_unit)[..., None]
    person, visit, group = (whole[..., start:end, start:end] for start, end in pairwise(ends))
    # An arm's spread is a multiple of the trait's own effects, so the trait alone is still the model of one trait.
    spread = parameters.spread @ xp.linalg.inv(coupling.start) @ whole[..., : ends[2], : ends[2]]
    return (
        parameters._replace(person_factor=person, visit_sd=visit, group_factor=group, spread=spread),
        log_radius,
        log_prior,
    )


def _in_own_units(coupling: Coupling) -> Array:
    return coupling.prior_sd[:, None] * coupling.axes / coupling.prior_sd


def on_principal_axes(coupling: Coupling, factor: np.ndarray) -> tuple[Coupling, np.ndarray]:
    """The same covariance with T diagonal and falling: the coupling, and the sample sites' new joined `factor`.

    Where some T_ii is near zero, the entries below it can trade places with the later diagonals, and the posterior is a
    thin ring. No such ring is left when the small variances come last. The sites' factor stays as it is.
    """
    standard = _in_own_units(coupling) @ coupling.own_axes.T @ factor / coupling.prior_sd[:, None]
    axes = coupling.axes.copy()
    triangle = coupling.own_axes.T @ factor
    n_turned = len(coupling.start)
    for members in filter(np.any, np.unique(coupling.may_correlate[:n_turned], axis=0)):
        block = np.ix_(members, members)
        axes[block], sizes, _ = np.linalg.svd(standard[block])
        triangle[block] = np.diag(sizes * coupling.prior_sd[members])
    return coupling._replace(axes=axes), coupling.own_axes @ triangle
