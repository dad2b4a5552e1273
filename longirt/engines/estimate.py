"""What every engine returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longirt.model.parameters import Parameters, flatten


class Satterthwaite(NamedTuple):
    """How the coefficients' covariance depends on the variances: enough for the degrees of freedom of any contrast."""

    covariance: np.ndarray  # [term, term]
    slopes: np.ndarray  # [direction, term, term], per standard error of the variances


class Clustering(NamedTuple):
    """The sandwich covariance, clustered by person, beside the model's: both are diagonal in these coordinates."""

    coordinates: np.ndarray  # [flattened parameter, direction]: of unit variance under the model
    variance: np.ndarray  # [direction]: under the sandwich
    n_persons: int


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
    clustering: Clustering | None = None  # where the model's own errors are not to be trusted for derived results
    is_of_several: bool = False  # it is one trait's part of a joint fit
    # The rest is for maximum likelihood, whose draws come from a t distribution about `point`.
    loglik: float | None = None
    integration_error: float | None = None
    robust: bool = False  # the draws use the covariance that is clustered by person
    degrees_of_freedom: float = np.inf
    widening: float = 1.0  # of intervals and draws, for variances that ignore what the fixed terms took
    tail_scale: np.ndarray | None = None  # [draw]: what each normal draw was stretched by
    satterthwaite: Satterthwaite | None = None

    @cached_property
    def to_slopes(self) -> np.ndarray:
        """[direction, draw]: regresses any quantity's centred draws on the coordinates of `clustering`."""
        assert self.clustering is not None
        standard = (flatten(self.draws) - flatten(self.point)) @ self.clustering.coordinates
        if self.tail_scale is not None:
            standard /= self.tail_scale[:, None]
        return np.linalg.pinv(standard - standard.mean(0), rtol=1e-6)
