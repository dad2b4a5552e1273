"""ML and REML for scores with serial terms, periods, a visit scale or several traits.

The coefficients are profiled out as in `linear`. The gradient is automatic.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.engines.optimize.coordinates import Coordinates, locate
from longirt.engines.optimize.differenced_linear import DifferencedLinearModel
from longirt.engines.optimize.newton import Point
from longirt.engines.optimize.objective import Mode
from longirt.errors import LongirtError
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.general.panel import Panel, in_order, panels
from longirt.integration.routes.general.scores import whitened_columns
from longirt.integration.routes.normal.cross_products import Profile, profiled, to_columns
from longirt.model.build import Model
from longirt.model.parameters import Array
from longirt.model.predictor import Structure, in_sequence
from longirt.runtime import compiled, to_device, to_host

_ONE_PANEL = 10**9  # responses


class _Details(NamedTuple):
    profile: Profile
    by_person: list[np.ndarray]  # for each panel, the scores [person, linear parameter]


def _profile(
    structure: Structure,
    restricted: bool,
    free: Array,
    coordinates: Coordinates,
    groups: list[Panel],
    weights: list[Array],
) -> tuple[Array, _Details]:
    parameters, log_penalty = locate(coordinates, free)
    parts = [whitened_columns(structure, parameters, panel) for panel in groups]

    def products(columns: Array, weight: Array) -> Array:
        return jnp.tensordot(columns * weight, columns, ((1, 2), (1, 2)))

    weighted = 0.0
    log_determinant = 0.0
    n_scores = 0.0
    mapping = to_columns(parameters)
    for (scaled, whitened, by_person), panel, weight in zip(parts, groups, weights, strict=True):
        weighted += products(scaled, weight) - products(whitened, weight)
        log_determinant += by_person @ weight
        n_scores += panel.data.observed.sum(1) @ weight[panel.data.person]
    profile = profiled(weighted, log_determinant, mapping, len(parameters.coef), n_scores, restricted)

    def pull(columns: Array) -> Array:
        return (columns * jnp.tensordot(profile.residual, columns, 1)).sum(1).T @ mapping

    return profile.loglik + log_penalty, _Details(profile, [pull(part[0]) - pull(part[1]) for part in parts])


_with_gradient = compiled(jax.value_and_grad(_profile, 2, has_aux=True), 2)


class GeneralLinearModel(DifferencedLinearModel):
    def _prepare(self, model: Model) -> None:
        self.panels = panels(model.data, in_sequence(model.specification.structure, model.data), _ONE_PANEL)
        self._on_device = to_device(
            (self.coordinates, self.panels, [self.weights[panel.persons] for panel in self.panels])
        )

    def _evaluate(self, variances: np.ndarray) -> Point:
        structure = self.model.specification.structure
        found = _with_gradient(structure, self.restricted, self._free(variances), *self._on_device)
        (value, details), gradient = to_host(found)
        return Point(variances, float(value), gradient[self.is_variance], details)

    def _person_scores(self, free: np.ndarray, point: Point) -> np.ndarray:
        return in_order(point.details.by_person, [panel.persons for panel in self.panels])

    def _has_residual_rows(self) -> bool:
        return False

    def scores(self, mode: Mode, free: np.ndarray) -> np.ndarray:
        if self.model.design.recipe.groups:
            raise LongirtError(
                "This score model takes weights= and cluster= only without site terms. Drop one of them."
            )
        marginal = GeneralMarginal(self.model.specification.structure, self.model.data)
        moved = mode.parameters._replace(coef=self._parameters(free).coef)
        at_mode, at_free = (
            marginal.scores(parameters, 0)[1] @ mode.jacobian for parameters in (mode.parameters, moved)
        )
        return np.where(self.is_variance, at_mode, at_free) * self.weights[:, None]
