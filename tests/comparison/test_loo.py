from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import longirt
from longirt import LongirtError, LongirtWarning
from longirt.comparison import loo
from longirt.comparison.loo import loo_by_person
from longirt.integration.posterior import pointwise
from longirt.integration.posterior.pointwise import Pointwise
from longirt.integration.routes.nested.marginal import Marginal
from tests.brute_force import GRID, LOG_WEIGHT, item_probabilities, value
from tests.simulated import trial
from tests.single_visit import irem_fit

# Short chains on 30 persons warn.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::longirt.LongirtWarning")]

DATA = trial(persons=30).sample(frac=1, random_state=0)
ITEMS = ["q1", "q2", "q3", "q4", "q5"]
WEIGHT = 2 * np.exp(LOG_WEIGHT[4:-4:2])


@cache
def posterior(without=None):
    data = DATA[DATA["id"] != without]
    options = {"categories": range(4), "chains": 2, "draws": 2000, "progress": False}
    return longirt.fit("q1:q5 ~ week + (1 | id)", data, **options)


def thinned(step=40):
    estimate = posterior().estimate
    return replace(posterior(), estimate=replace(estimate, draws=estimate.draws.take(slice(None, None, step))))


def on_grid(fit, person):
    """The graded model again in NumPy: each response's probability [visit, item, draw, intercept, visit residual]."""
    draws = {name: values.stack(sample=["chain", "draw"]).values for name, values in fit.posterior.items()}
    rows, grid = DATA[DATA["id"] == person], GRID[4:-4:2]
    random = draws["person_sd"][0, :, None, None] * grid[:, None] + draws["visit_sd"][:, None, None] * grid
    cuts = np.pad(draws["threshold"], ((0, 0), (1, 1), (0, 0)), constant_values=(-np.inf, np.inf))[..., None, None]

    def probability(row, item):
        logit = draws["discrimination"][item, :, None, None] * (draws["coef"][0, :, None, None] * row["week"] + random)
        low, high = cuts[item, row[ITEMS[item]] :][:2]
        return expit(logit - low) * expit(high - logit) * -np.expm1(low - high)

    return np.array([[probability(row, item) for item in range(5)] for _, row in rows.iterrows()])


def marginal_logliks(probabilities):
    return np.log((probabilities.prod(1) @ WEIGHT).prod(0) @ WEIGHT)


def log_mean_exp(values):
    return logsumexp(values) - np.log(len(values))


@pytest.mark.parametrize("n_refits", [2, pytest.param(30, marks=pytest.mark.study)])
def test_marginal_loo_agrees_with_refits_without_the_most_influential_persons(n_refits):
    found = loo_by_person(posterior(), n_draws=4000).nlargest(n_refits, "p_loo")
    refitted = [log_mean_exp(marginal_logliks(on_grid(posterior(person), person))) for person in found.index]
    # Each side has a Monte Carlo error of about 0.07 for such a person. Ignoring the refit would be off by p_loo.
    np.testing.assert_allclose(found["elpd_loo"], refitted, atol=0.3)
    assert abs(found["elpd_loo"].sum() - sum(refitted)) < 0.3 * np.sqrt(n_refits) < found["p_loo"].sum() / 3


def test_the_table_matches_waic_by_brute_force_and_puts_the_best_first():
    fit = thinned()
    draws = fit.estimate.draws
    logliks = np.array([marginal_logliks(on_grid(fit, person)) for person in range(1, 31)])
    wrong = replace(fit, estimate=replace(fit.estimate, draws=draws._replace(coef=-3 * draws.coef)))
    table = longirt.compare({"wrong": wrong, "fitted": fit})
    waic = np.array([log_mean_exp(values) - values.var(ddof=1) for values in logliks])
    assert list(table.index) == ["fitted", "wrong"]
    assert table.loc["fitted", "waic"] == pytest.approx(-2 * waic.sum(), abs=0.2)
    assert table.loc["fitted", "minus_2ll"] == pytest.approx(-2 * logliks.mean(1).sum(), abs=0.2)
    assert table.loc["fitted", "se"] == pytest.approx(np.sqrt(30) * waic.std(ddof=1), rel=0.01)
    assert table["elpd_diff"].tolist() == pytest.approx([0, table["elpd_loo"].diff().iloc[1]])


@pytest.mark.parametrize("most_held_out", [15, 14])  # each person has 15 responses
def test_single_responses_match_brute_force(most_held_out, monkeypatch):
    monkeypatch.setattr(pointwise, "_MOST_HELD_OUT", most_held_out)
    fit, expected = thinned(), np.zeros(3)
    for person in range(1, 31):
        probabilities = on_grid(fit, person)
        whole, by_visit = marginal_logliks(probabilities), probabilities.prod(1) @ WEIGHT
        for visit, item in np.ndindex(3, 5):
            p, others = probabilities[visit, item], np.delete(by_visit, visit, axis=0).prod(0) * WEIGHT
            weight = others[..., None] * probabilities[visit].prod(0) * WEIGHT / np.exp(whole)[:, None, None]
            inverse, mean, log, square = (
                (weight * f).sum((1, 2)).mean() for f in (1 / p, p, np.log(p), np.log(p) ** 2)
            )
            expected += -np.log(inverse), np.log(mean) - square + log**2, log
    row = longirt.compare(fit, fit, by="response").iloc[0]
    np.testing.assert_allclose(row[["loo", "waic", "minus_2ll"]].astype(float), -2 * expected, atol=0.5)


def test_blocks_change_nothing(monkeypatch):
    whole = loo_by_person(thinned())
    monkeypatch.setattr(loo, "_MOST_VALUES", 2000)
    np.testing.assert_allclose(loo_by_person(thinned())["elpd_loo"], whole["elpd_loo"], atol=0.02)


def test_heavy_tails_are_flagged_and_certain_responses_are_not():
    rng = np.random.default_rng(0)
    loglik = np.column_stack([-0.2 * rng.exponential(size=4000), -1.5 * rng.exponential(size=4000), np.zeros(4000)])
    found = loo._estimates(Pointwise(loglik, loglik, loglik, 0 * loglik, np.arange(3)), no_tail=1e-9)
    np.testing.assert_allclose(found.pareto_k, [0.2, 1.5, 0], atol=0.4)  # the weights are Pareto with these shapes
    assert list(found.high_k) == [0, 1, 0]
    assert found.elpd_loo[[0, 2]] == pytest.approx([np.log(1 - 0.2), 0], abs=0.02)


def test_a_fit_that_has_not_converged_says_so_in_the_table():
    stuck = replace(thinned(), estimate=replace(thinned().estimate, converged=False))
    with pytest.warns(LongirtWarning, match="stuck: The fit has NOT CONVERGED"):
        table = longirt.compare({"fitted": thinned(), "stuck": stuck})
    assert "NOT CONVERGED" in table.loc["stuck", "warning"]


def test_persons_must_be_the_same():
    fit = posterior()
    rows = replace(fit.design.rows, person=np.arange(len(DATA)))
    with pytest.raises(LongirtError, match="different persons"):
        longirt.compare(fit, replace(fit, stored_design=replace(fit.design, rows=rows)))


@pytest.mark.parametrize("has_grid", [True, False])
def test_single_responses_of_the_irem_match_likelihoods_without_them(has_grid, monkeypatch):
    fit = irem_fit(1.0)
    data = fit.specification.data(fit.design.rows.take(np.arange(50)))
    if not has_grid:
        monkeypatch.setattr(pointwise, "marginal_for", Marginal)
    at_maximum = replace(fit, estimate=replace(fit.estimate, draws=fit.estimate.point.take(None)))
    found = pointwise.of_responses(at_maximum.structure, at_maximum.estimate.point, at_maximum.estimate.draws, data)
    theta, z = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-6, 6, 121), GRID))
    epsilon = np.exp(value(fit, "scale_coef").item() + value(fit, "scale_sd").item() * z)
    probabilities = item_probabilities(fit, "irem")
    p = np.array(
        [
            probabilities(item, theta[:, 0], 0, epsilon[:, 0]).T[data.response[:, k]]
            for k, item in enumerate(fit.recipe.items)
        ]
    )
    prior = np.exp(-(theta**2 + z**2) / 2)[:, 0]
    without = np.array([np.delete(p, item, axis=0).prod(0) @ prior for item in range(20)])
    np.testing.assert_allclose(found.held_out[0], np.log(p.prod(0) @ prior / without).T.ravel(), atol=0.02)
