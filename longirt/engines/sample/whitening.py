"""The exact joint posterior, in coordinates where it is nearly a standard normal.

Structural parameters are whitened by the marginal posterior's mode and curvature. Latent variables are standardised
by their Gaussian conditional given those, which is a `Target`'s job.
The approximations only choose coordinates: the Jacobian keeps the density exact.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp

from longirt.engines.optimize.coordinates import Coordinates, locate
from longirt.engines.sample.shape import Shape
from longirt.model.parameters import Array, Parameters


class Target(Protocol):
    def log_likelihood(self, parameters: Parameters, latent: Array) -> Array: ...


class Whitened(NamedTuple):
    """The density that the sampler sees."""

    coordinates: Coordinates
    shape: Shape
    target: Target

    def parameters(self, position: Array) -> Parameters:
        return locate(self.coordinates, self.shape.free(position[: len(self.shape.centre)])[0])[0]

    def log_density(self, position: Array) -> Array:
        structural, latent = jnp.split(position, [len(self.shape.centre)])
        free, log_jacobian = self.shape.free(structural)
        parameters, log_prior = locate(self.coordinates, free)
        return log_jacobian + log_prior + self.target.log_likelihood(parameters, latent)
