import numpy as np
import pytest
from scipy.special import expit, softmax

import longirt
from longirt.integration.forecast.filter import draw_given_earlier, follow
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.options import Options
from longirt.model.specification import by_person
from longirt.study.stated_model import stated_model
from tests import simulated

N_DRAWS = 4000


def stated(formula, frame, model, **truth):
    """The structure, the true parameters, and simulated data."""
    specification, parameters = stated_model(formula, frame, Options(model=model), truth)
    responses = longirt.simulate(formula, frame, model=model, **truth)[list(specification.recipe.items)].to_numpy()
    data = specification.data(specification.recipe.predictors(frame))
    data = data._replace(response=responses.astype(data.response.dtype), observed=np.ones(responses.shape, bool))
    return specification.structure, parameters, data


def assert_draws_have(draws, mean, sd):
    assert np.abs((draws.mean(1) - mean) / sd).max() < 4.5 / np.sqrt(N_DRAWS)
    assert np.abs(draws.std(1) / sd - 1).max() < 4.5 / np.sqrt(N_DRAWS)


@pytest.mark.parametrize("model", simulated.ITEM_MODELS)
def test_one_step_likelihoods_multiply_to_the_marginal_likelihood(model):
    fit = simulated.fitted(model)
    structure, point = fit.structure, fit.estimate.point
    data, order, _ = by_person(fit.specification.data(fit.design.rows))
    found = np.zeros(fit.sizes.persons)
    for visits in follow(structure, point, data, fit.design.frame["week"].to_numpy()[order]):
        found[data.person[visits.rows]] += visits.loglik
    error = found - Marginal(structure, data).logliks(point, 2)
    assert np.sqrt((error**2).mean()) < 0.01


@pytest.mark.parametrize("residual_sd", [2.0, 0.005])
def test_scores_follow_the_normal_conditional_with_ties_gaps_outliers_and_any_row_order(residual_sd):
    frame, sds = longirt.schedule(4, (0, 1, 2, 3, 4, 5)), np.array([5.0, 1.0, 0.3])
    formula = "y ~ week + (1 + week + I(week**2) | id)"
    truth = {"coef": {"Intercept": 20, "week": -1}, "person_sd": sds, "residual_sd": residual_sd}
    structure, parameters, data = stated(formula, frame, "score", **truth)
    data.observed[[1, 6, 7]] = False
    data.response[12:18] += 200
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(frame))
    data, week = data.take(shuffled), frame["week"].to_numpy()[shuffled]
    order = np.where(week == 3, 2, week)
    draws = draw_given_earlier(structure, parameters, data, order, N_DRAWS, rng).trait

    design = week[:, None] ** np.arange(3) * sds
    joint, mean, sd = design @ design.T, [], []
    for row in range(len(week)):
        past = (data.person == data.person[row]) & (order < order[row]) & data.observed[:, 0]
        weights = np.linalg.solve(joint[np.ix_(past, past)] + residual_sd**2 * np.eye(past.sum()), joint[past, row])
        mean.append(20 - week[row] + weights @ (data.response[past, 0] - 20 + week[past]))
        sd.append(np.sqrt(joint[row, row] - weights @ joint[past, row]))
    assert_draws_have(draws, np.array(mean), np.array(sd))


@pytest.mark.parametrize("visit_sd", [0.0, 0.5])
def test_long_series_at_the_floor_agree_with_a_fine_grid(visit_sd):
    frame, slope, cut = longirt.schedule(12, range(60)), 2.5, 4.0
    truth = {"person_sd": [1.0], "visit_sd": visit_sd, "discrimination": [slope] * 5, "threshold": [cut]}
    structure, parameters, data = stated("q1:q5 ~ 1 + (1 | id)", frame, "graded", **truth)
    totals = data.response.sum(1).reshape(12, 60)
    assert (totals == 0).mean() > 0.5
    found = np.zeros(len(frame))
    for visits in follow(structure, parameters, data, frame["week"].to_numpy()):
        found[visits.rows] = visits.loglik

    person, (visit, weight) = np.linspace(-7, 7, 701), np.polynomial.hermite_e.hermegauss(31)
    yes, count = expit(slope * (person[:, None] + visit_sd * visit) - cut), np.arange(6)[:, None, None]
    likelihood = ((yes**count * (1 - yes) ** (5 - count)) @ weight / weight.sum())[totals]  # [person, visit, grid]
    before = softmax(np.log(likelihood).cumsum(1) - np.log(likelihood) - person**2 / 2, axis=-1)
    error = found - np.log((before * likelihood).sum(-1)).ravel()
    assert np.sqrt((error**2).mean()) < 0.02


def test_a_new_site_counts_as_part_of_the_person():
    frame = longirt.schedule(8, (0, 1)).assign(site=lambda table: table["id"] % 4)
    truth = {"person_sd": [3.0], "group_sd": [4.0], "residual_sd": 5.0}
    structure, parameters, data = stated("y ~ 1 + (1 | site) + (1 | id)", frame, "score", **truth)
    data, later = data._replace(group_level=data.group_level * 0 - 1), frame["week"].to_numpy()
    draws = draw_given_earlier(structure, parameters, data, later, N_DRAWS, np.random.default_rng(0)).trait
    assert_draws_have(draws, later * np.roll(data.response[:, 0], 1) / 2, np.sqrt(25 - 12.5 * later))
