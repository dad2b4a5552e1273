"""What `assemble` does where there are several traits: each one's unit, its spread, and the correlations' prior.

F is the block diagonal of the person, visit and site factors. Each is a Cholesky factor with free signs, so that a
correlation of 1 is an ordinary interior point. Independent priors on its entries would give later traits more variance.
Bartlett's decomposition undoes that. With L the trait's own diagonal block of its rows P, and e and l the numbers of
earlier and later normals that it may correlate with, the density gains |L L'|^(l / 2) / |P P'|^((e + l) / 2). Each
trait then has about the prior that it would have alone, and the order of the traits does not matter.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from longirt.model.parameters import Array, Parameters

_SOFTENING = 0.0025  # a share of a trait's variance, added to P P' so that a variance of zero makes no funnel
_WALL = 1e-3  # of that, added to L L'. So little keeps a chain from the mirror image in which a column changes sign.


class Coupling(NamedTuple):
    in_unit: Array  # [trait, row of F]: 1 for the rows whose squares add up to the trait's unit
    start: Array  # [normal, normal]: the person and visit factors that the spread's prior was set for
    together: Array  # [row, row]: 1 within one trait's block of correlated effects
    floor: Array  # [row, row]: added to covariances before their determinant is taken
    n_earlier: Array  # [row]; zero without priors, as is the next
    n_later: Array

    @classmethod
    def of(cls, in_unit: Array, start: Array, together: Array, units: Array, counts: Array) -> "Coupling":
        return cls(in_unit, start, together, np.diag(_SOFTENING * units**2), *counts)


def coupled(coupling: Coupling, parameters: Parameters) -> tuple[Parameters, Array, Array]:
    """The parameters, the logarithm of each trait's radius [..., trait], and the addition to the log prior."""
    xp = parameters.item.__array_namespace__()
    factors = parameters.person_factor, parameters.visit_sd, parameters.group_factor
    ends = np.cumsum([0, *(factor.shape[-1] for factor in factors)]).tolist()
    leading = [(0, 0)] * (parameters.item.ndim - 2)
    whole: Array = sum(
        xp.pad(factor, [*leading, *[(start, ends[-1] - end)] * 2])
        for factor, start, end in zip(factors, ends, ends[1:], strict=False)
    )
    log_radius = xp.log((whole**2).sum(-1) @ coupling.in_unit.T + (coupling.in_unit.sum(1) == 0)) / 2

    def log_diagonal(covariance: Array) -> Array:
        return xp.log(xp.diagonal(xp.linalg.cholesky(covariance), axis1=-2, axis2=-1))

    own = whole * coupling.together
    log_prior = log_diagonal(own @ own.mT + _WALL * coupling.floor) @ coupling.n_later
    log_prior -= log_diagonal(whole @ whole.mT * coupling.together + coupling.floor) @ (
        coupling.n_earlier + coupling.n_later
    )
    # Negating a column of the person factor changes no result. Weights w(x) with w(x) + w(-x) = 1 on its diagonal
    # therefore change no posterior, and they turn a chain back from the mirror image, where its coordinates are poor.
    is_weighted = (coupling.n_earlier + coupling.n_later > 0) & (np.arange(ends[-1]) < ends[1])
    scaled = xp.diagonal(whole, axis1=-2, axis2=-1) / xp.sqrt(xp.diagonal(coupling.floor))
    log_prior -= (xp.logaddexp(0.0, -scaled) * is_weighted).sum(-1)

    whole = whole * xp.exp(-log_radius @ coupling.in_unit)[..., None]
    person, visit, group = (whole[..., start:end, start:end] for start, end in pairwise(ends))
    # An arm's spread is a multiple of the trait's own effects, so the trait alone is still the model of one trait.
    spread = parameters.spread @ xp.linalg.inv(coupling.start) @ whole[..., : ends[2], : ends[2]]
    return (
        parameters._replace(person_factor=person, visit_sd=visit, group_factor=group, spread=spread),
        log_radius,
        log_prior,
    )
