import numpy as np
import pytest

import longirt
from longirt.integration.routes.nested.curvature import needed_places
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.parameters import Parameters, flatten, unflatten
from longirt.model.specification import by_person
from tests.brute_force import growth_posterior
from tests.simulated import ITEM_MODELS, fitted, trial


def marginal_of(fit):
    return Marginal(fit.structure, by_person(fit.specification.data(fit.design.rows))[0])


@pytest.mark.parametrize("model", ITEM_MODELS)
def test_each_persons_likelihood_matches_brute_force(model):
    fit, data = fitted(model), trial(model)
    ours = marginal_of(fit).logliks(fit.estimate.point, 2)
    assert ours.sum() == pytest.approx(fit.loglik, abs=0.02)
    for person in (1, 2):
        assert ours[person - 1] == pytest.approx(growth_posterior(fit, model, data[data["id"] == person])[0], abs=1e-3)


@pytest.mark.parametrize("model", ITEM_MODELS)
def test_scores_and_hessian_match_finite_differences(model):
    fit = fitted(model)
    marginal, point = marginal_of(fit), fit.estimate.point
    shapes, flat = Parameters(*(np.shape(field) for field in point)), flatten(point)
    direction = flatten(fit.estimate.draws.take(0)) - flat  # about one standard error in every parameter
    level = int(model == "irem")
    marginal.logliks(point, level)  # the first use moves the scale's nodes, and differences need them still
    scores, hessian = marginal.scores(point, level)[1], marginal.curvature(point, level).total
    (low, low_scores), (high, high_scores) = (
        marginal.scores(unflatten(flat + step * direction, shapes), level) for step in (-0.01, 0.01)
    )
    assert np.linalg.norm(scores @ direction - (high - low) / 0.02) < 0.01 * np.linalg.norm(scores @ direction)
    change = (high_scores - low_scores).sum(0) / 0.02
    assert np.linalg.norm(hessian @ direction - change) < 0.02 * np.linalg.norm(change)


def test_the_hessian_of_items_that_differ_in_categories_matches_finite_differences():
    thresholds = [np.linspace(-3, 3, n + 1)[1:-1] for n in (2, 3, 4, 14)]
    truth = {"threshold": thresholds, "person_sd": 1.0, "visit_sd": 0.5, "discrimination": 1.5}
    data = longirt.simulate("q1:q4 ~ 1 + (1 | id)", longirt.schedule(200, (0, 4)), seed=1, **truth)
    fit = longirt.fit("q1:q4 ~ week + (1 | id)", data, method="ml", item_effects={"q2": "week"})
    marginal, point = marginal_of(fit), fit.estimate.point
    assert len(needed_places(point.item)) < point.item.size
    shapes, direction = Parameters(*map(np.shape, point)), flatten(fit.estimate.draws.take(0)) - flatten(point)
    low, high = (marginal.gradient(unflatten(flatten(point) + step * direction, shapes), 0) for step in (-0.01, 0.01))
    change = (high.total - low.total) / 0.02
    assert np.linalg.norm(marginal.curvature(point, 0).total @ direction - change) < 0.02 * np.linalg.norm(change)
