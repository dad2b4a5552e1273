"""The posterior of each person's latent variables, for any rows and without refitting."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from longirt.engines.gaussian import per_person
from longirt.engines.marginal import Marginal
from longirt.engines.moments import Moments, weighted_moments
from longirt.engines.quadrature import Chunk, Output, integral_at
from longirt.engines.rules import Rule
from longirt.engines.runtime import compiled
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure, reported_trait
from longirt.model.specification import by_person


class Latents(NamedTuple):
    trait: Moments  # [row]
    effects: Moments  # [person, effect], in the user's units
    log_scale: Moments | None  # [person]


def _moments(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Output:
    data, integral = chunk.data, integral_at(structure, parameters, chunk, rule)
    point_weight = integral.point_weight(data.person)
    trait = weighted_moments(reported_trait(parameters, data, integral.at), point_weight, (1, 2, 3))
    log_scale = None
    if structure.has_scale:  # the same in all of a person's rows
        by_row = weighted_moments(integral.at.log_scale, point_weight, (1, 2, 3))
        n_rows = per_person(jnp.ones(len(data.person)), data.person, len(chunk.count)).clip(1)
        log_scale = jax.tree.map(lambda values: per_person(values, data.person, len(chunk.count)) / n_rows, by_row)
    effects = integral.person @ parameters.person_factor.T
    mean = (integral.person_weight[..., None] * effects).sum((1, 2))
    spread = effects - mean[:, None, None]
    covariance = jnp.einsum("iru,irua,irub->iab", integral.person_weight, spread, spread)
    return Output((mean, covariance, log_scale), trait)


_compiled_moments = compiled(_moments, 1)


class Persons:
    """Rows in any order, with responses or without, prepared for integration under any parameters.

    A site that the fit has not seen has no estimate, so its effects join the person's, with the sites' variance.
    """

    def __init__(self, structure: Structure, data: Data) -> None:
        self.n_effects, unseen = data.person_design.shape[1], data.group_level < 0
        self._has_unseen = bool(unseen.any())
        if self._has_unseen:
            data = data._replace(person_design=np.hstack([data.person_design, data.group_design * unseen]))
        self.data, self.order, self.numbers = by_person(data)
        self.marginal = Marginal(structure, self.data)

    def adapted(self, parameters: Parameters) -> Parameters:
        """The parameters that go with `self.data`."""
        if not self._has_unseen:
            return parameters
        return parameters._replace(person_factor=block_diag(parameters.person_factor, parameters.group_factor))

    def latents(self, parameters: Parameters, person_map: np.ndarray, level: int) -> Latents:
        """Rows come back in the order given, and persons in the order of `numbers`."""
        rule = self.marginal.rule(min(level, self.marginal.top_level))
        (mean, covariance, log_scale), trait, _ = self.marginal.map(_compiled_moments, self.adapted(parameters), rule)
        own, back = slice(self.n_effects), np.argsort(self.order)
        variance = ((person_map @ covariance[:, own, own]) * person_map).sum(-1)
        effects = Moments(mean[:, own] @ person_map.T, variance, np.zeros_like(variance))
        return Latents(Moments(*(values[back] for values in trait)), effects, log_scale)
