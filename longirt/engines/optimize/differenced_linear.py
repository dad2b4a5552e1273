"""Score models that have an exact gradient in the variances, and take their curvatures from its differences."""

import numpy as np

from longirt.engines.estimate import Satterthwaite
from longirt.engines.optimize.linear import LinearModel
from longirt.engines.optimize.newton import Point
from longirt.engines.optimize.objective import Mode
from longirt.errors import LongirtError

_STEP = 1e-6  # in typical sizes


class DifferencedLinearModel(LinearModel):
    """The `details` of each point have its `profile`."""

    _satterthwaite: Satterthwaite  # per unit of each variance, from the last curvature, which is the maximum's

    def _information(self, point: Point) -> np.ndarray:
        sizes = _STEP * self.typical[self.is_variance]
        moved = [self._evaluate(point.free + step) for step in np.diag(sizes)]
        here, *there = (at.details.profile.covariance[: self.n_fixed, : self.n_fixed] for at in (point, *moved))
        self._satterthwaite = Satterthwaite(here, (np.array(there) - here) / sizes[:, None, None])
        information = np.array([point.gradient - other.gradient for other in moved]) / sizes[:, None]
        return (information + information.T) / 2

    def objective(self, free: np.ndarray) -> float:
        return self._evaluate(free[self.is_variance]).value

    def _loglik(self, free: np.ndarray) -> float:
        return float(self._evaluate(free[self.is_variance]).details.profile.loglik)

    def satterthwaite(self, mode: Mode) -> Satterthwaite:
        covariance, slopes = self._satterthwaite
        return Satterthwaite(
            covariance, np.tensordot(mode.root[np.ix_(self.is_variance, self.is_variance)].T, slopes, 1)
        )

    def kenward_roger(self, mode: Mode) -> np.ndarray:
        raise LongirtError(
            "Kenward-Roger errors are for models with few sites or none, whose visits are independent given the "
            "person's effects."
        )
