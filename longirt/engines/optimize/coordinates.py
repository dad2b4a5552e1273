"""Unconstrained coordinates for the structural parameters, shared by the optimiser and the sampler."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from longirt.engines.optimize.stretch import Stretch
from longirt.integration.routes.nested.gaussian import standard_conditional, times
from longirt.model.layout import Layout, assemble
from longirt.model.parameters import Array, Parameters, unflatten


class Funnel(NamedTuple):
    """Means that rest on few groups are less certain the more the groups vary, so their free values widen with that.

    In a few standardised directions their covariance is I at the mode, and `rest` + `by_covariance` : F F' elsewhere.
    """

    about: Array  # [free]: the mode
    to_standard: Array  # [direction, free]
    from_standard: Array  # [free, direction]: it moves no value that F depends on
    factor: Array  # [effect, effect]: F at the mode
    factor_slopes: Array  # [effect, effect, free]
    by_covariance: Array  # [effect, effect, direction, direction]
    rest: Array  # [direction, direction]

    def __call__(self, free: Array) -> tuple[Array, Array]:
        """The widened values, and the log-Jacobian."""
        xp = free.__array_namespace__()
        change = free - self.about
        factor = self.factor + self.factor_slopes @ change
        root = xp.linalg.cholesky(self.rest + xp.tensordot(factor @ factor.T, self.by_covariance, 2))
        standard = self.to_standard @ change
        return free + self.from_standard @ (root @ standard - standard), xp.log(xp.diagonal(root)).sum()


class GroupExpansion(NamedTuple):
    """The log-likelihood as a quadratic in each level's effects, which follows the other free values.

    It is a quadratic in the effects times g, the persons' precision relative to the mode's. That keeps it true when the
    trait's unit changes. ln g is the change in the stretch's factor, plus a linear part.
    """

    about: Array  # [other free value]: the mode
    pull: Array  # [level, effect]: the gradient where the effects are zero
    pull_slopes: Array  # [level, effect, other free value]
    precision: Array  # [level, effect, effect]
    growth: Array  # [other free value]: that linear part
    log_factor: Array  # the stretch's, at the mode
    place: Array  # int [effect of a level]: where each of the last free values lies in the flattened [level, effect]
    funnel: Funnel  # of the other free values


class Coordinates(NamedTuple):
    layout: Layout
    priors: Mapping[str, Any] | None = None  # None for maximum likelihood
    groups: GroupExpansion | None = None
    stretch: Stretch | None = None


def locate(coordinates: Coordinates, free: Array) -> tuple[Parameters, Array]:
    """The parameters and the log prior density at `free`. Without priors it takes NumPy arrays and draws too."""
    layout, priors, groups, stretch = coordinates
    if priors is None:
        xp = free.__array_namespace__()
        values = xp.where(layout.has_role("positive"), xp.exp(xp.minimum(free, 200.0)), free)
        return assemble(layout, values)

    from longirt.model.priors import constrain  # maximum likelihood never pays for importing NumPyro

    n_others = len(free) if groups is None else len(groups.about)
    others = free[:n_others]
    residuals = free[n_others:]
    others, log_funnel = (others, 0.0) if groups is None else groups.funnel(others)
    stretched, log_stretch = (others, 0.0) if stretch is None else stretch(others)
    values, log_prior = constrain(layout, priors, jnp.concatenate([stretched, residuals]))
    parameters, log_radius = assemble(layout, values)
    if groups is not None:
        log_factor = 0.0 if stretch is None else stretch.log_factor(others)
        effects, log_jacobian = _follow_groups(groups, parameters.group_factor, others, residuals, log_factor)
        parameters = parameters._replace(group_effect=effects)
        log_prior += log_jacobian + log_funnel
    return parameters, log_prior + log_radius + log_stretch


def free_values(layout: Layout, values: np.ndarray) -> np.ndarray:
    """The coordinates of the sites' values when there are no priors."""
    return np.log(values, out=values.copy(), where=layout.has_role("positive"))


def typical_sizes(layout: Layout) -> np.ndarray:
    """For each value, the change that moves some parameter by 1, or by the score's SD; 1 where it is a logarithm."""
    largest = np.zeros(len(layout.reference))
    np.maximum.at(largest, layout.source, np.abs(layout.weight))
    index = unflatten(np.arange(len(layout.constant)), layout.shapes)
    largest[layout.source[np.r_[index.serial, index.visit_scale_coef, index.visit_scale_sd], 0]] *= layout.unit
    return np.where(layout.has_role("positive") | (largest == 0), 1.0, layout.unit / np.maximum(largest, 1e-300))


def _follow_groups(
    groups: GroupExpansion, factor: Array, others: Array, values: Array, log_factor: Array
) -> tuple[Array, Array]:
    """The effects [level, effect] for the last free `values`, and what that adds to their log prior density.

    Those values are standardised given the other parameters: neither centred nor non-centred.
    """
    xp = values.__array_namespace__()
    change = others - groups.about
    scaled = factor * xp.exp(groups.growth @ change + log_factor - groups.log_factor)
    pull = groups.pull + groups.pull_slopes @ change
    mean, root = standard_conditional(scaled.T @ groups.precision @ scaled, pull @ scaled)
    residuals = mean + times(root, xp.zeros(mean.size).at[groups.place].set(values).reshape(mean.shape))
    log_root = xp.log(xp.diagonal(root, axis1=1, axis2=2)).sum()
    return residuals @ factor.T, log_root + (values @ values - (residuals**2).sum()) / 2
