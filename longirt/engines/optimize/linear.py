"""ML and REML for scores. The optimiser sees the variances alone, and it is all NumPy, so nothing compiles."""

import numpy as np
from scipy.linalg import block_diag

from longirt.engines.estimate import Satterthwaite
from longirt.engines.optimize.coordinates import Coordinates, free_values, locate, typical_sizes
from longirt.engines.optimize.newton import Point, covariance_root, maximize
from longirt.engines.optimize.objective import Mode
from longirt.engines.optimize.weighted import relative_weights
from longirt.integration.posterior.normal import NormalPersons
from longirt.integration.routes.normal.cross_products import CrossProducts, Profile
from longirt.integration.routes.normal.variance_derivatives import VarianceDerivatives
from longirt.model.build import Model
from longirt.model.parameters import Parameters, flatten, unflatten
from longirt.model.predictor import Data

_STEP = 1e-4
_LEAST_RESIDUAL = 1e-6  # of the score's SD
_WIDEST_COEFFICIENT = 1e6  # typical sizes: reached only where rounding has left no information


def stacked_parameters(parameters: Parameters) -> Parameters:
    """With the spread as further person effects, which load on the same normals."""
    factor = np.concatenate([parameters.person_factor, parameters.spread[..., :-1]], axis=-2)
    return parameters._replace(
        person_factor=np.pad(factor, [(0, 0)] * (factor.ndim - 1) + [(0, parameters.spread.shape[-2])])
    )


def stacked_data(data: Data) -> Data:
    return data._replace(person_design=np.hstack([data.person_design, data.spread_design]))


class LinearModel:
    def __init__(self, model: Model, *, restricted: bool) -> None:
        layout = model.layout
        self.model = model
        self.restricted = restricted
        self.weights = relative_weights(model)
        self._scored: tuple[Mode | None, np.ndarray] = None, np.zeros(0)
        self.coordinates = Coordinates(layout)
        self.typical = typical_sizes(layout)
        self.start = free_values(layout, model.start)
        index = unflatten(np.arange(len(layout.constant)), layout.shapes)
        self.n_fixed = len(index.coef)
        self._linear_targets = np.r_[index.coef, index.group_effect.ravel()]
        linear = layout.source[self._linear_targets, 0][layout.weight[self._linear_targets, 0] != 0]
        self.is_variance = ~np.isin(np.arange(len(self.start)), linear)
        self.is_logarithm = layout.has_role("positive")[self.is_variance]
        # [variance, flattened parameter]: the parameters are linear in the sites' values.
        self.basis = (layout.weight * (layout.source == np.flatnonzero(self.is_variance)[:, None, None])).sum(-1)
        self._prepare(model)

    def _prepare(self, model: Model) -> None:
        layout = model.layout
        data = stacked_data(model.data)
        self.products = CrossProducts(
            data, layout.shapes.group_effect[0], self._parameters(self.start).coef, self.weights
        )

    def _free(self, variances: np.ndarray) -> np.ndarray:
        free = self.start.copy()
        free[self.is_variance] = variances
        return free

    def _parameters(self, free: np.ndarray) -> Parameters:
        return locate(self.coordinates, free)[0]

    def _jacobian(self, free: np.ndarray) -> np.ndarray:
        steps = _STEP * np.eye(len(free))
        return (flatten(self._parameters(free + steps)) - flatten(self._parameters(free - steps))).T / (2 * _STEP)

    def _directions(self, variances: np.ndarray) -> Parameters:
        """How the parameters move with each variance."""
        return unflatten(np.exp(variances * self.is_logarithm)[:, None] * self.basis, self.model.layout.shapes)

    def _profile(self, parameters: Parameters) -> Profile | None:
        """None where the covariance is singular, which the search approaches if the terms fit the scores exactly."""
        try:
            return self.products.profile(stacked_parameters(parameters), self.restricted)
        except np.linalg.LinAlgError:
            return None

    def _evaluate(self, variances: np.ndarray) -> Point:
        parameters = self._parameters(self._free(variances))
        profile = self._profile(parameters)
        if profile is None:
            return Point(variances, -np.inf, np.zeros(len(variances)))
        directions = self._directions(variances)
        derivatives = VarianceDerivatives(
            self.products, stacked_parameters(parameters), profile, stacked_parameters(directions)
        )
        return Point(variances, profile.loglik, derivatives.gradient(), derivatives)

    def _information(self, point: Point) -> np.ndarray:
        return point.details.information() - np.diag(point.gradient * self.is_logarithm)

    def _person_scores(self, free: np.ndarray, point: Point) -> np.ndarray:
        return self.products.person_scores(self._parameters(free), point.details.profile)

    def _has_residual_rows(self) -> bool:
        return bool(self.products.n_rest > 0.5)

    def _loglik(self, free: np.ndarray) -> float:
        return self.objective(free)

    def objective(self, free: np.ndarray) -> float:
        profile = self._profile(self._parameters(free))
        return -np.inf if profile is None else profile.loglik

    def loglik(self, mode: Mode) -> float:
        """REML depends on the fixed terms' units through |X' V^-1 X|. This is in the user's, as lme4's is."""
        specification = self.model.specification
        parts = specification.subscales.values() or [specification]
        mapping = np.linalg.qr(block_diag(*(part.scaling.fixed for part in parts)), mode="r")
        return float(self._loglik(mode.free) + self.restricted * np.linalg.slogdet(mapping)[1])

    def mode(self) -> Mode:
        """As in lme4, the coefficients' covariance is the one given the variances."""
        layout = self.model.layout
        varying = self.is_variance
        start = self._evaluate(self.start[varying])
        typical = self.typical
        maximum = maximize(self._evaluate, self._information, start, typical[varying], tolerance=1e-7, stale=1e-5)
        free = self._free(maximum.point.free)
        profile = maximum.point.details.profile
        person_scores = self._person_scores(free, maximum.point)

        # The profile's linear parameters, as values of the sites.
        targets = self._linear_targets
        used = layout.weight[targets, 0] != 0
        linear = layout.source[targets[used], 0]
        weight = layout.weight[targets[used], 0]
        free[linear] = profile.linear[used] / weight
        information = profile.information[np.ix_(used, used)] * np.outer(weight, weight)

        root, beyond_persons = np.zeros((2, len(free), len(free)))
        root[np.ix_(varying, varying)] = covariance_root(maximum.information, typical[varying], widest=100.0)
        root[np.ix_(linear, linear)] = covariance_root(information, typical[linear], widest=_WIDEST_COEFFICIENT)
        beyond_persons[np.ix_(varying, varying)] = maximum.information
        beyond_persons[linear[self.n_fixed :], linear[self.n_fixed :]] = 1.0
        scores = np.zeros((len(person_scores), len(free)))
        scores[:, linear] = person_scores[:, used] * weight * self.weights[:, None]
        parameters = self._parameters(free)
        jacobian = self._jacobian(free)
        # Where the terms fit the scores exactly, the likelihood has no maximum but what rounding gives it.
        is_exact = self._has_residual_rows() and parameters.item[0, 0] < _LEAST_RESIDUAL * layout.unit
        converged = maximum.converged and not is_exact
        return Mode(self.coordinates, free, typical, parameters, jacobian, root, scores, beyond_persons, converged)

    def scores(self, mode: Mode, free: np.ndarray) -> np.ndarray:
        """[person, free]: weighted, with the coefficients at `free` and the variances at the `mode`.

        Sites' effects follow the coefficients. They have no scores, and where there are sites the variances have none.
        """
        profile = self._profile(mode.parameters)
        n_fixed = self.products.n_fixed
        assert profile is not None
        change = self._parameters(free).coef - mode.parameters.coef
        moved = profile.covariance[:, :n_fixed] @ np.linalg.solve(profile.covariance[:n_fixed, :n_fixed], change)
        by_coef = self.products.person_scores(mode.parameters, profile._replace(residual=profile.residual - moved))
        scores = by_coef[:, :n_fixed] @ mode.jacobian[:n_fixed]
        if not self.model.design.recipe.groups:
            scores += self._variance_scores(mode)
        return scores * self.weights[:, None]

    def _variance_scores(self, mode: Mode) -> np.ndarray:
        if self._scored[0] is not mode:
            persons = NormalPersons(self.model.data)
            scores = np.zeros(mode.scores.shape)
            for value in np.flatnonzero(self.is_variance):
                step = _STEP * self.typical * (np.arange(len(mode.free)) == value)
                above, below = (persons.posterior(self._parameters(mode.free + move))[1] for move in (step, -step))
                scores[:, value] = (above - below) / (2 * step[value])
            self._scored = mode, scores
        return self._scored[1]

    def satterthwaite(self, mode: Mode) -> Satterthwaite:
        derivatives, root = self._at(mode)
        terms = slice(self.products.n_fixed)
        slopes = np.tensordot(root.T, derivatives.coefficient_slopes(), 1)
        return Satterthwaite(derivatives.profile.covariance[terms, terms].copy(), slopes)

    def kenward_roger(self, mode: Mode) -> np.ndarray:
        """[term, term]: after REML, the coefficients' covariance with allowance for estimating the variances."""
        derivatives, root = self._at(mode)
        return derivatives.kenward_roger(root @ root.T)

    def _at(self, mode: Mode) -> tuple[VarianceDerivatives, np.ndarray]:
        """The derivatives at the maximum, and a root of the variances' covariance."""
        varying = self.is_variance
        return self._evaluate(mode.free[varying]).details, mode.root[np.ix_(varying, varying)]
