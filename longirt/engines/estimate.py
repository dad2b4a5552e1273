"""What every engine returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from longirt.model.parameters import Parameters


class Satterthwaite(NamedTuple):
    """How the coefficients' covariance depends on the variances: enough for the degrees of freedom of any contrast."""

    covariance: np.ndarray  # [term, term]
    slopes: np.ndarray  # [direction, term, term], per standard error of the variances


@dataclass(frozen=True)
class Estimate:
    method: str
    draws: Parameters  # [chain * draw]
    n_chains: int
    point: Parameters  # the maximum of the likelihood, or the mode of the posterior
    n_parameters: int
    converged: bool
    # One value for each entry of `report.side_by_side`, by name: see `sensitivity`, and "rhat", "ess_bulk", "ess_tail".
    entries: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # the sampler's, [chain, draw]
    # The rest is for maximum likelihood, whose draws come from a t distribution about `point`.
    loglik: float | None = None
    integration_error: float | None = None
    robust: bool = False  # the draws use the covariance that is clustered by person
    degrees_of_freedom: float = np.inf
    widening: float = 1.0  # of intervals and draws, for variances that ignore what the fixed terms took
    tail_scale: np.ndarray | None = None  # [draw]: what each normal draw was stretched by
    satterthwaite: Satterthwaite | None = None
