"""Find the maximum of the marginal likelihood or posterior, with the trait pointing the documented way."""

from functools import partial
from typing import Any

import numpy as np

from longirt.engines.optimize.coordinates import Coordinates, free_values, locate, typical_sizes
from longirt.engines.optimize.groups import for_sampler, over_groups, without_effects
from longirt.engines.optimize.levels import Integrated, refined
from longirt.engines.optimize.newton import Maximum, covariance_root
from longirt.engines.optimize.objective import Mode, Objective, Tether
from longirt.engines.optimize.restarts import rival_maxima
from longirt.engines.optimize.stretch import stretch_at
from longirt.engines.optimize.tilt import corrected
from longirt.integration.posterior.likelihood import Route, needs_general_route
from longirt.integration.routes.groups.marginal import OverGroups
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.build import Model
from longirt.model.layout import assemble, with_principal_axes
from longirt.model.parameters import Parameters
from longirt.runtime import compiled, meanwhile, to_host

_WIDEST_PRIOR = 3.0  # typical sizes
# Maximum likelihood needs one point on a ridge. This pull picks one, and costs no fit.
_RIDGE_CENTRE = -1.5
_RIDGE_SD = 3.0


@partial(compiled, light=True)
def _unconstrain(*arguments: Any) -> Any:
    from longirt.model.priors import unconstrain  # maximum likelihood never pays for importing NumPyro

    return unconstrain(*arguments)


def likelihood_mode(model: Model, marginal: Integrated, *, is_sampled: bool) -> tuple[Mode, Objective, float, float]:
    """The maximum, a coarse objective, the log-likelihood, and how far the last refinement moved that.

    `is_sampled` is for persons on the general route.
    """
    tether = Tether(model.layout.has_role("ridge") / _RIDGE_SD**2, _RIDGE_CENTRE)
    objective = Objective(
        marginal, Coordinates(model.layout), typical_sizes(model.layout), tether, is_costly=is_sampled
    )
    start = free_values(model.layout, model.start)
    with meanwhile(partial(marginal.prepare, locate(objective.coordinates, start)[0], levels=(0, 1))):
        objective.parameters(start)
    rough, _ = _highest_maximum(model, objective, start, 0.005, np.inf)
    if model.specification.structure.family.is_normal:  # nothing is left for sampling or a finer rule to add
        maximum = objective.polish(*rough[:2])
        error = 0.0
        loglik = float(maximum.point.details.gradient.loglik.sum())
    elif is_sampled:
        assert not isinstance(marginal, Marginal)
        maximum, error = corrected(objective, marginal, rough)
        loglik = float(maximum.point.details.gradient.loglik.sum())
    else:
        maximum, loglik, error = refined(objective, marginal, rough)
    return objective.mode(maximum, widest=100.0), objective, loglik, error


def posterior_mode(model: Model, marginal: Route) -> tuple[Mode, np.ndarray | None]:
    """A coarse mode, which is all that the sampler's coordinates need. Also `Objective.scale_slope`."""
    if not model.design.recipe.groups:
        return _posterior_mode(model, marginal)
    likelihood = over_groups(model)
    mode, _ = _posterior_mode(without_effects(model), likelihood)
    mode = for_sampler(model, likelihood, likelihood.expansion(mode.parameters, 0), mode)
    return mode, marginal.curvature(mode.parameters, 0).by_person if marginal.structure.has_scale_residual else None


def _posterior_objective(model: Model, marginal: Route | OverGroups) -> tuple[Objective, np.ndarray]:
    """Also the free values to start from."""
    parts = to_host(_unconstrain(model.layout, model.priors, model.start))
    typical = typical_sizes(model.layout)
    slices = [model.layout.slice_of(site.name) for site in model.layout.sites]
    # A site that its prior's support transforms is on a logarithmic or logistic scale.
    typical = np.concatenate(
        [
            typical[place] if np.array_equal(part, model.start[place]) else np.ones(len(part))
            for part, place in zip(parts, slices, strict=True)
        ]
    )
    is_costly = needs_general_route(model.specification.structure, model.data.person_design.shape[1])
    # A pooled prior's joint density is infinite where its SD is zero, so the search holds such an SD back.
    pooled = {name for prior in model.default_priors.values() for name in prior.arguments if isinstance(name, str)}
    is_pooled_sd = [site.name in pooled and site.role == "positive" for site in model.layout.sites]
    tether = Tether(np.repeat(is_pooled_sd, list(map(len, parts))) * len(model.items.n_categories) / 2)
    objective = Objective(marginal, Coordinates(model.layout, model.priors), typical, tether, is_costly=is_costly)
    return objective, np.concatenate(parts)


def _posterior_mode(model: Model, marginal: Route | OverGroups) -> tuple[Mode, np.ndarray | None]:
    with meanwhile(partial(marginal.prepare, assemble(model.layout, model.start)[0], levels=(0,))):
        objective, free = _posterior_objective(model, marginal)
        objective.parameters(free)
    is_costly = objective.is_costly
    maximum, rivals = _highest_maximum(model, objective, free, tolerance=0.01, stale=np.inf if is_costly else 0.1)
    root = covariance_root(maximum.information, objective.typical, _WIDEST_PRIOR)
    if stretch := stretch_at(model, maximum.point.free, root):
        objective.coordinates = objective.coordinates._replace(stretch=stretch)
    free = maximum.point.free
    layout = objective.coordinates.layout
    if layout.coupling is not None and len(free) == len(model.start) and not rivals:
        layout, free = with_principal_axes(layout, free)
        objective.coordinates = objective.coordinates._replace(layout=layout)
    if stretch or is_costly:
        maximum = objective.maximize(objective.evaluate(free), tolerance=0.01, stale=0.1)
    return objective.mode(maximum, _WIDEST_PRIOR)._replace(rivals=rivals), objective.scale_slope


def _highest_maximum(
    model: Model, objective: Objective, start: np.ndarray, tolerance: float, stale: float
) -> tuple[Maximum, tuple[np.ndarray, ...]]:
    """Also the free values at other maxima that are nearly as high."""
    maximum = _oriented_maximum(model, objective, start, tolerance, stale)
    best, *rivals = rival_maxima(objective, maximum, tolerance)
    if best is not maximum.point.free or rivals:
        maximum = _oriented_maximum(model, objective, best, tolerance, stale)
    return maximum, tuple(rivals)


def _oriented_maximum(model: Model, objective: Objective, start: np.ndarray, tolerance: float, stale: float) -> Maximum:
    maximum = objective.maximize(objective.evaluate(start), tolerance, stale=stale)
    layout = objective.coordinates.layout
    parameters: Parameters = maximum.point.details.parameters
    if layout.oriented.any() and any(down := model.pointing_down(parameters)):
        objective.coordinates = objective.coordinates._replace(layout=layout.mirrored(down))
        maximum = objective.maximize(objective.evaluate(start), tolerance, stale=stale)
    return maximum
