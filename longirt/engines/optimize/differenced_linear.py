"""Score models that have an exact gradient in the variances, and take their curvatures from its differences."""

import numpy as np

from longirt.engines.estimate import Satterthwaite
from longirt.engines.optimize.linear import LinearModel
from longirt.engines.optimize.newton import Point
from longirt.engines.optimize.objective import Mode
from longirt.errors import LongirtError

_STEP = 1e-4  # in typical sizes


class DifferencedLinearModel(LinearModel):
    """The `details` of each point have its `profile`."""

    def _differences(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the gradient, and of the coefficients' covariance."""
        sizes, terms = _STEP * self.typical[self.is_variance], slice(self.n_fixed)
        pairs = [(self._evaluate(variances + step), self._evaluate(variances - step)) for step in np.diag(sizes)]
        hessian = np.array([up.gradient - down.gradient for up, down in pairs]) / (2 * sizes[:, None])
        moves = [(up.details.profile.covariance - down.details.profile.covariance)[terms, terms] for up, down in pairs]
        return (hessian + hessian.T) / 2, np.array(moves) / (2 * sizes[:, None, None])

    def _information(self, point: Point) -> np.ndarray:
        return -self._differences(point.free)[0]

    def objective(self, free: np.ndarray) -> float:
        return self._evaluate(free[self.is_variance]).value

    def _loglik(self, free: np.ndarray) -> float:
        return float(self._evaluate(free[self.is_variance]).details.profile.loglik)

    def satterthwaite(self, mode: Mode) -> Satterthwaite:
        variances, terms = mode.free[self.is_variance], slice(self.n_fixed)
        slopes = np.tensordot(
            mode.root[np.ix_(self.is_variance, self.is_variance)].T, self._differences(variances)[1], 1
        )
        return Satterthwaite(self._evaluate(variances).details.profile.covariance[terms, terms], slopes)

    def kenward_roger(self, mode: Mode) -> np.ndarray:
        raise LongirtError(
            "Kenward-Roger errors are for models with few sites or none, whose visits are independent given the "
            "person's effects."
        )
