"""From a built model to a `Fitted`: for `longirt.fit`, and for results that need a second fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from longirt.engines.estimate import Estimate
from longirt.model.build import Model, build_model
from longirt.model.subscales.build import JointModel, joint_model
from longirt.results.core.fitted import Fitted, Sizes, once_per_fit
from longirt.results.core.own_estimate import own_estimate


def fit_model(
    model: Model,
    method: str,
    *,
    robust: bool = False,
    seed: int | None = 0,
    chains: int = 4,
    draws: int | None = None,
    progress: bool = False,
) -> Fitted:
    """Run an engine on a built model. It warns of nothing: callers read `estimate.converged`."""
    sequence = np.random.SeedSequence(seed)
    if method == "nuts":
        from longirt.engines.sample.sampler import posterior

        estimate = posterior(model, n_chains=chains, n_draws=draws, seed=sequence, progress=progress)
    else:
        from longirt.engines.optimize.maximum_likelihood import maximum_likelihood

        estimate = maximum_likelihood(model, method, robust=robust, n_draws=draws, seed=sequence)
    fit = _fitted(model, estimate)
    if not isinstance(model, JointModel):
        return fit
    parts = enumerate(model.parts.items())
    return replace(fit, subscales={name: _fitted(part, own_estimate(fit, trait)) for trait, (name, part) in parts})


def _fitted(model: Model, estimate: Estimate) -> Fitted:
    sizes = Sizes(len(model.persons), len(model.rows), int(model.data.observed.sum()))
    method = estimate.method
    priors = model.describe_priors() if method == "nuts" else {}
    design = model.design
    return Fitted(model.specification, estimate, model.options, design, design.group_levels, sizes, priors, model.notes)


def with_options(fit: Fitted, **changed: Any) -> Fitted:
    """The same rows fitted again by the same method, with other options for the model. It is kept with the fit."""
    kept = _refits(fit)
    key = tuple(changed.items())
    if key not in kept:
        kept[key] = fit_model(rebuilt(fit, **changed), fit.method, robust=fit.estimate.robust)
    return kept[key]


def rebuilt(fit: Fitted, **changed: Any) -> Model:
    options = replace(fit.options, **changed)
    bayesian = fit.method == "nuts"
    if not fit.subscales:
        return build_model(fit.design, options, bayesian=bayesian)
    parts = {name: (part.design, replace(part.options, **changed)) for name, part in fit.subscales.items()}
    return joint_model(fit.recipe.formula, options, parts, bayesian=bayesian)


@once_per_fit
def _refits(fit: Fitted) -> dict[tuple, Fitted]:
    return {}
