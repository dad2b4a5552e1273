"""The posterior of each person's latent variables, for any rows and without refitting."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.integration.moments import Moments, weighted_moments
from longirt.integration.points import Output, Points
from longirt.integration.posterior.likelihood import by_person_route
from longirt.model.parameters import Array, Parameters, with_sites_as_persons
from longirt.model.predictor import Data, Structure, reported_trait
from longirt.model.specification import by_person


class Latents(NamedTuple):
    trait: Moments  # [row]
    log_scale: Moments | None  # [person]


def _moments(structure: Structure, parameters: Parameters, data: Data, points: Points) -> Output:
    trait = weighted_moments(reported_trait(parameters, data, points.at), points.weight, 1)
    log_scale = weighted_moments(points.at.log_scale, points.weight, 1) if structure.has_scale else None
    return Output(normal_moments(points), (trait, log_scale))


def normal_moments(points: Points) -> tuple[Array, Array]:
    """The mean [person, normal] and covariance of each person's standard normals."""
    mean = (points.person_weight[..., None] * points.person).sum(1)
    spread = points.person - mean[:, None]
    return mean, jnp.einsum("iu,iua,iub->iab", points.person_weight, spread, spread)


class Persons:
    """Rows in any order, with responses or without, prepared for integration under any parameters."""

    def __init__(self, structure: Structure, data: Data) -> None:
        self._has_unseen = bool((data.group_level < 0).any())
        self.data, self.order, self.numbers = by_person(data.with_sites_as_persons() if self._has_unseen else data)
        self.marginal = by_person_route(structure, self.data)

    def adapted(self, parameters: Parameters) -> Parameters:
        """The parameters that go with `self.data`."""
        return with_sites_as_persons(parameters) if self._has_unseen else parameters

    def latents(self, parameters: Parameters, level: int) -> Latents:
        """Rows come back in the order given, and persons in the order of `numbers`."""
        trait, log_scale = self.marginal.map_points(_moments, self.adapted(parameters), level).by_row
        back = np.argsort(self.order)
        first = np.flatnonzero(np.diff(self.data.person, prepend=-1))
        return Latents(
            Moments(*(values[back] for values in trait)), jax.tree.map(lambda values: values[first], log_scale)
        )

    def _normals(self, parameters: Parameters, level: int) -> tuple[np.ndarray, np.ndarray]:
        return self.marginal.map_points(_moments, self.adapted(parameters), level).by_person

    def effects(self, parameters: Parameters, factor: np.ndarray, level: int) -> Moments:
        """[person, effect] of `factor` [person, effect, normal] times each person's standard normals."""
        mean, covariance = self._normals(parameters, level)
        own = slice(factor.shape[-1])
        variance = ((factor @ covariance[:, own, own]) * factor).sum(-1)
        return Moments((factor * mean[:, None, own]).sum(-1), variance, np.zeros_like(variance))
