"""The marginal likelihood, times any prior, as a function of unconstrained coordinates."""

from typing import NamedTuple, Protocol

import jax
import numpy as np

from longirt.engines.optimize.coordinates import Coordinates, locate
from longirt.engines.optimize.newton import Curvature, Maximum, Point, covariance_root, maximize
from longirt.integration.points import Output
from longirt.integration.routes.nested.marginal import Gradient
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.runtime import compiled, to_host

_POLISHED = 1e-5  # the last decrement
_NEARLY_POLISHED = 1e-3  # the same where the likelihood has a Monte Carlo error far above it
_COSTLY_STALE = 0.25  # in squared standard errors
_LIGHT_WORK = 400_000  # free values times summands: a smaller expansion takes longer to optimise than to run
_PERSONS_PER_PARAMETER = 2  # with fewer, the scores' covariance is shrunk before it stands in for the information


class Likelihood(Protocol):
    @property
    def n_persons(self) -> int: ...

    def gradient(self, parameters: Parameters, level: int) -> Gradient: ...

    def curvature(self, parameters: Parameters, level: int) -> Output: ...


class Mode(NamedTuple):
    """A maximum and the curvature there: what asymptotic draws, robust errors and the sampler start from."""

    coordinates: Coordinates
    free: np.ndarray
    typical: np.ndarray  # [free]: natural sizes
    parameters: Parameters
    jacobian: np.ndarray  # [flattened parameter, free]
    root: np.ndarray  # [free, free]: covariance = root @ root.T
    scores: np.ndarray  # [person, free]
    prior_information: np.ndarray  # [free, free]: the curvature that does not come from the persons
    converged: bool
    rivals: tuple[np.ndarray, ...] = ()  # the free values at other maxima that have weight in a posterior
    between_groups: np.ndarray | float = 0.0  # [free, free]: the curvature that comes from sites as wholes


class Tether(NamedTuple):
    """A weak normal pull on some free values, where the search would otherwise have no single place to end."""

    precision: np.ndarray  # [free]
    centre: float = 0.0


class _Details(NamedTuple):
    parameters: Parameters
    jacobian: np.ndarray
    gradient: Gradient


def _flat(coordinates: Coordinates, free: Array) -> Array:
    """The flattened parameters, and after them the log prior."""
    parameters, log_prior = locate(coordinates, free)
    return jax.numpy.append(flatten(parameters), log_prior)


def _expansion(coordinates: Coordinates, free: Array, weights: Array) -> tuple[Array, Array, Array]:
    """`_flat`, its Jacobian, and the Hessian of its weighted sum. One compiled function serves every need."""

    def with_gradient(free: Array) -> tuple[tuple[Array, Array], Array]:
        flat, pull_back = jax.vjp(lambda free: _flat(coordinates, free), free)
        return (flat, pull_back(weights)[0]), flat

    (jacobian, hessian), flat = jax.jacfwd(with_gradient, has_aux=True)(free)
    return flat, jacobian, hessian


_expand_many = compiled(_expansion)
_expand_few = compiled(_expansion, light=True)


class Objective:
    def __init__(
        self,
        marginal: Likelihood,
        coordinates: Coordinates,
        typical: np.ndarray,
        tether: Tether | None = None,
        *,
        is_costly: bool = False,
    ) -> None:
        """A curvature `is_costly` if it takes a gradient for each parameter. It is then measured only at the top."""
        self.is_costly = is_costly
        self.marginal = marginal
        self.coordinates = coordinates
        self.typical = typical
        self.tether = tether or Tether(0 * typical)
        self.level = self.curvature_level = 0
        self.prior_information = np.zeros((len(typical),) * 2)
        self.scale_slope: np.ndarray | None = None  # from the last exact curvature; see `curvature.curvature`

    def _expand(self, free: np.ndarray, gradient: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        weights = np.zeros(len(self.coordinates.layout.constant)) if gradient is None else gradient
        expand = _expand_few if len(free) * self.coordinates.layout.source.size <= _LIGHT_WORK else _expand_many
        return to_host(expand(self.coordinates, free, np.append(weights, 1.0)))

    def parameters(self, free: np.ndarray) -> Parameters:
        return unflatten(self._expand(free)[0][:-1], self.coordinates.layout.shapes)

    def evaluate(self, free: np.ndarray) -> Point:
        flat, jacobian, prior_hessian = self._expand(free)
        parameters = unflatten(flat[:-1], self.coordinates.layout.shapes)
        found = self.marginal.gradient(parameters, self.level)
        self.prior_information = np.diag(self.tether.precision) - prior_hessian
        away = free - self.tether.centre
        gradient = np.append(found.total, 1.0) @ jacobian - self.tether.precision * away
        value = found.loglik.sum() + flat[-1] - self.tether.precision @ away**2 / 2
        return Point(free, value, gradient, _Details(parameters, jacobian[:-1], found))

    def outer_product(self, point: Point) -> np.ndarray:
        """The persons' scores' covariance: nearly the information when persons far outnumber parameters."""
        _, jacobian, found = point.details
        if found.steering is None:
            scores = found.scores().astype(np.float32)  # it only steers
            covariance = scores.T @ scores - np.outer(found.total, found.total) / len(scores)
        else:
            covariance = found.steering()
        return jacobian.T @ covariance @ jacobian + self.prior_information

    def _shrunk_outer_product(self, point: Point) -> np.ndarray:
        """Of full rank however few the persons."""
        information = self.outer_product(point)
        share = (len(information) / (len(information) + self.marginal.n_persons)) ** 2
        return (1 - share) * information + np.diag(share * abs(np.diag(information)) + self.typical**-2.0)

    def information(self, point: Point) -> np.ndarray:
        parameters, jacobian, found = point.details
        self.scale_slope, _, hessian = self.marginal.curvature(parameters, self.curvature_level)
        information = -jacobian.T @ hessian @ jacobian - self._expand(point.free, found.total)[2]
        return (information + information.T) / 2 + np.diag(self.tether.precision)

    def polish(self, start: Point, information: np.ndarray) -> Maximum:
        """From near the top, for standard errors that are good to about 0.2%.

        A step by the `information` at hand costs less than a second exact curvature, and often saves it.
        """
        if self.is_costly:
            return self.maximize(start, _NEARLY_POLISHED, stale=_COSTLY_STALE, rough=lambda _: information)
        stale = max(5e-6 * self.marginal.n_persons, _POLISHED)
        nearer = maximize(
            self.evaluate, lambda _: information, start, self.typical, tolerance=stale / 4, stale=np.inf, max_steps=2
        )
        return maximize(self.evaluate, self.information, nearer.point, self.typical, tolerance=_POLISHED, stale=stale)

    def maximize(self, start: Point, tolerance: float, *, stale: float, rough: Curvature | None = None) -> Maximum:
        if self.is_costly:
            rough = rough or self._shrunk_outer_product
            near = maximize(
                self.evaluate, None, start, self.typical, tolerance=tolerance / 4, stale=np.inf, rough=rough
            )
            if near.converged and stale == np.inf:
                return near
            start = near.point
            stale = max(stale, _COSTLY_STALE)
            rough = None
        elif rough is None:
            are_many = self.marginal.n_persons > _PERSONS_PER_PARAMETER * len(start.free)
            rough = self.outer_product if are_many else self._shrunk_outer_product
        return maximize(
            self.evaluate, self.information, start, self.typical, tolerance=tolerance, stale=stale, rough=rough
        )

    def mode(self, maximum: Maximum, widest: float) -> Mode:
        free = maximum.point.free
        parameters, jacobian, found = maximum.point.details
        root = covariance_root(maximum.information, self.typical, widest)
        is_tethered = self.coordinates.priors is None  # the sampler leaves the tether behind
        prior_information = is_tethered * np.diag(self.tether.precision) - self._expand(free)[2]
        return Mode(
            self.coordinates,
            free,
            self.typical,
            parameters,
            jacobian,
            root,
            found.scores() @ jacobian,
            prior_information,
            maximum.converged,
        )
