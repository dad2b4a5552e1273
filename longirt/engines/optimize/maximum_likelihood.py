"""Maximum likelihood and REML, with draws from the estimates' asymptotic distribution."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from longirt.engines.estimate import Estimate, Satterthwaite
from longirt.engines.optimize.asymptotic import along_ridge, t_draws, without_flat_tops
from longirt.engines.optimize.coordinates import locate
from longirt.engines.optimize.general_linear import GeneralLinearModel
from longirt.engines.optimize.groups import (
    Effects,
    by_person,
    estimate_with_effects,
    for_few_groups,
    item_model_effects,
    over_groups,
    without_effects,
)
from longirt.engines.optimize.linear import LinearModel
from longirt.engines.optimize.mode import likelihood_mode
from longirt.engines.optimize.nested_linear import NestedLinearModel, many_sets
from longirt.engines.optimize.objective import Mode, Objective
from longirt.engines.optimize.sandwich import sandwich
from longirt.engines.optimize.weighted import Weighted, relative_weights
from longirt.engines.sensitivity import between_person_df, clustering, robust_root, sensitivities, spreads
from longirt.errors import LongirtError
from longirt.integration.posterior.likelihood import marginal_for
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.model.build import Model
from longirt.model.parameters import Parameters

DEFAULT_DRAWS = 2000
_MIN_TAIL_DF = 3.0  # below this, draws have no variance to speak of


class _Found(NamedTuple):
    model: Model  # without the sites' effects, if they are in `effects`
    mode: Mode
    objective: Callable[[np.ndarray], float]
    scores_at: Callable[[np.ndarray], np.ndarray]  # [person, free]
    loglik: float
    integration_error: float
    satterthwaite: Satterthwaite | None = None
    effects: Effects | None = None
    for_few_groups: np.ndarray | None = None  # [free, free]: widens steps in the coordinates that the root whitens


def maximum_likelihood(
    model: Model, method: str, *, robust: bool, n_draws: int | None, seed: np.random.SeedSequence
) -> Estimate:
    recipe = model.design.recipe
    structure = model.specification.structure
    if method == "reml" and structure.visit_scale_varies:
        raise LongirtError("REML does not apply where persons differ in their visit SD. Use method='ml' or 'nuts'.")
    is_normal = structure.family.is_normal and not structure.visit_scale_varies
    found = _of_scores(model, method) if is_normal else _with_groups(model) if recipe.groups else _of_items(model)
    model = found.model
    confined = along_ridge(found.mode)
    mode = without_flat_tops(confined, found.objective)
    df = between_person_df(model)
    entries = sensitivities(model, mode)
    root = mode.root
    satterthwaite = found.satterthwaite
    if recipe.survey:
        penalty = mode.prior_information * (not is_normal)  # a score's holds what the scores here stand for
        root, df, satterthwaite = sandwich(model, mode._replace(prior_information=penalty), found.scores_at)
        entries["robust_df"] = np.minimum(entries["robust_df"], df)
    elif robust:
        root = robust_root(model, mode)
        satterthwaite = None
    elif found.for_few_groups is not None:
        root = root @ found.for_few_groups
    robust = robust or bool(recipe.survey)
    if model.layout.has_role("ridge").any():
        entries["widen"] = spreads(model, found.mode) / spreads(model, confined)
    steps, tail_scale = t_draws(len(root), n_draws or max(DEFAULT_DRAWS, 2 * len(root)), max(df, _MIN_TAIL_DF), seed)
    # Maximum likelihood divides by the persons where it should by `df`. Undoing that is exact in a balanced design.
    widening = 1.0 if robust or method == "reml" else float(np.sqrt(len(model.persons) / df))
    steps = steps * widening @ root.T
    tail_scale = tail_scale * widening
    batches = [locate(mode.coordinates, mode.free + batch)[0] for batch in np.array_split(steps, len(steps) // 200 + 1)]
    draws = Parameters(*map(np.concatenate, zip(*batches, strict=True)))
    estimate = Estimate(
        method=method,
        draws=draws,
        n_chains=1,
        point=mode.parameters,
        n_parameters=model.n_parameters,
        converged=mode.converged,
        entries=entries,
        clustering=None if robust else clustering(model, mode, entries),
        loglik=found.loglik * float(model.design.weights[model.persons].mean()),
        integration_error=found.integration_error,
        robust=robust,
        degrees_of_freedom=df,
        widening=widening,
        tail_scale=tail_scale,
        satterthwaite=satterthwaite,
    )
    return estimate if found.effects is None else estimate_with_effects(estimate, found.effects, seed.spawn(1)[0])


def _of_scores(model: Model, method: str) -> _Found:
    kind = LinearModel if model.specification.structure.is_plain else GeneralLinearModel
    sets = many_sets(model)
    restricted = method == "reml"
    linear = (
        kind(model, restricted=restricted) if sets is None else NestedLinearModel(model, sets, restricted=restricted)
    )
    mode = linear.mode()
    scores_at = partial(linear.scores, mode)
    effects = linear.effects(mode) if isinstance(linear, NestedLinearModel) else None
    return _Found(
        linear.model, mode, linear.objective, scores_at, linear.loglik(mode), 0.0, linear.satterthwaite(mode), effects
    )


def _of_items(model: Model) -> _Found:
    route = marginal_for(model.specification.structure, model.data)
    likelihood = route if model.design.recipe.weights is None else Weighted(route, relative_weights(model))
    mode, objective, loglik, error = likelihood_mode(model, likelihood, is_sampled=isinstance(route, GeneralMarginal))
    return _Found(model, mode, lambda free: objective.evaluate(free).value, partial(_scores, objective), loglik, error)


def _with_groups(model: Model) -> _Found:
    structural = without_effects(model)
    likelihood = over_groups(model)
    mode, objective, loglik, error = likelihood_mode(structural, likelihood, is_sampled=likelihood.is_sampled)
    expansion = likelihood.expansion(mode.parameters, objective.level)
    widened, satterthwaite = for_few_groups(model, likelihood, expansion, mode)
    return _Found(
        structural,
        by_person(likelihood, expansion, mode),
        lambda free: objective.evaluate(free).value,
        partial(_scores, objective),
        loglik,
        error,
        satterthwaite,
        item_model_effects(model, likelihood, expansion),
        widened,
    )


def _scores(objective: Objective, free: np.ndarray) -> np.ndarray:
    _, jacobian, found = objective.evaluate(free).details
    return found.scores() @ jacobian
