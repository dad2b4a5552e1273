"""ML and REML for scores with many sites. The model has no values for the sites' effects: see `groups`."""

import math

import numpy as np

from longirt.engines.optimize.differenced_linear import DifferencedLinearModel
from longirt.engines.optimize.groups import Effects, without_effects
from longirt.engines.optimize.linear import stacked_data, stacked_parameters
from longirt.engines.optimize.newton import Point
from longirt.engines.optimize.objective import Mode
from longirt.integration.routes.normal.nested_groups import BySet, NestedGroups, Sets
from longirt.model.build import Model
from longirt.model.parameters import Parameters

_MANY_EFFECTS = 50  # with fewer, dense algebra over all of them is as quick
_MANY_SETS = 5  # times the largest set's levels


def many_sets(model: Model) -> Sets | None:
    """None unless this is the quicker way."""
    n_levels, n_effects = model.layout.shapes.group_effect
    if n_levels * n_effects < _MANY_EFFECTS or not model.specification.structure.is_plain:
        return None
    sets = Sets.of(model.data)
    return sets if n_levels >= _MANY_SETS * sets.n_levels else None


class NestedLinearModel(DifferencedLinearModel):
    def __init__(self, model: Model, sets: Sets, *, restricted: bool) -> None:
        self.sets = sets
        self.effect_shape = model.layout.shapes.group_effect
        super().__init__(without_effects(model), restricted=restricted)

    def _prepare(self, model: Model) -> None:
        self.constant = self._parameters(self.start).coef
        self.groups = NestedGroups(stacked_data(model.data), self.sets, self.constant)

    def _evaluate(self, variances: np.ndarray) -> Point:
        parameters = stacked_parameters(self._parameters(self._free(variances)))
        try:
            found = self.groups.by_set(parameters, self.restricted)
        except np.linalg.LinAlgError:
            return Point(variances, -np.inf, np.zeros(len(variances)))
        by_person, by_group, by_sd = self.groups.gradient(parameters, found)
        moves = stacked_parameters(self._directions(variances))
        gradient = (moves.person_factor * by_person).sum((1, 2)) + (moves.group_factor * by_group).sum((1, 2))
        return Point(variances, float(found.profile.loglik), gradient + moves.item[:, 0, 0] * by_sd, found)

    def _has_residual_rows(self) -> bool:
        return bool(self.groups.n_rest > 0.5)

    def _at_mode(self, mode: Mode) -> BySet:
        return self.groups.by_set(stacked_parameters(mode.parameters), self.restricted)

    def _person_scores(self, free: np.ndarray, point: Point) -> np.ndarray:
        """Less what the sites' effects take up."""
        found = point.details
        by_column = self.groups.column_scores(self._parameters(free), found, found.profile.residual)
        return (by_column[..., None] * found.following[self.groups.set_of, :, :-1]).sum(1)

    def mode(self) -> Mode:
        mode = super().mode()
        found = self._at_mode(mode)
        moves = found.factor.T @ found.weighted[:, self.groups.sites] @ found.following[..., :-1]
        moves = moves.reshape(-1, self.n_fixed) @ mode.jacobian[: self.n_fixed]
        return mode._replace(between_groups=moves.T @ moves)

    def scores(self, mode: Mode, free: np.ndarray) -> np.ndarray:
        residual = np.append(self.constant - self._parameters(free).coef, 1.0)
        by_column = self.groups.column_scores(mode.parameters, self._at_mode(mode), residual)
        return by_column[:, : self.n_fixed] @ mode.jacobian[: self.n_fixed]

    def effects(self, mode: Mode) -> Effects:
        """Given the variances, as lme4's are."""
        found = self._at_mode(mode)
        data = self.model.data
        n_effects = self.effect_shape[1]
        entry, first = np.unique(data.group_level * n_effects + np.arange(n_effects), return_index=True)
        row, effect = np.divmod(first, n_effects)
        sets = self.sets.of_person[data.person[row]]
        column = self.sets.local_level[row, effect] * n_effects + effect
        following = found.following[:, self.groups.sites][sets, column]

        def at(draws: Parameters, normals: np.ndarray) -> np.ndarray:
            own = found.root @ normals.T.reshape(*found.root.shape[:2], -1)
            effects = np.zeros((math.prod(self.effect_shape), len(normals)))
            effects[entry] = own[sets, column] + following[:, :-1] @ (draws.coef - self.constant).T - following[:, -1:]
            return effects.T.reshape(-1, *self.effect_shape)

        return Effects(found.root[..., 0].size, at)
