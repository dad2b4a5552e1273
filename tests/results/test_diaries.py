"""Serial correlation, days within persons, visit scales and testlets, against dense algebra and NumPy's own draws."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import longirt
from longirt import LongirtError
from longirt.integration.forecast.filter import follow, in_row_order
from longirt.integration.posterior.persons import Persons
from longirt.results.core.occasions import occasions
from tests.reference_cases import case_and_data
from tests.simulated import RUNS, every, sampled

pytestmark = pytest.mark.slow

SCORES = "y ~ arm + hour + (1 | id/day) + ar1(hour | id, by=arm)"
ITEMS = "q1:q4 ~ arm + (1 | id) + ar1(hour | id)"
A, TAU = np.array([1.4, 2.2, 1.8, 1.2]), np.array([[-0.5, 1.5], [0.5, 3.0], [0.0, 2.0], [1.0, 2.5]])


@cache
def diary(persons=40, prompts=16):
    """Simulated without longirt. The treated arm is steadier, and persons differ in how steady they are."""
    rng = np.random.default_rng(0)
    hour = rng.gamma(3, 1, (persons, prompts)).cumsum(1)
    arm, day = np.arange(persons)[:, None] % 2 + 0 * hour, np.arange(prompts) // 4 + 0 * hour
    state = np.array([np.linalg.cholesky(0.8 ** abs(t[:, None] - t)) @ rng.normal(size=prompts) for t in hour])
    trait = 0.7 * rng.normal(size=(persons, 1)) + 0.8 * np.exp(0.3 * rng.normal(size=(persons, 1)) - 0.4 * arm) * state
    answers = ((A * trait[..., None] + rng.logistic(size=(*hour.shape, 4)))[..., None] > TAU).sum(-1)
    score = 10 + 3 * trait + rng.normal(size=(persons, prompts // 4)).repeat(4, 1) + rng.normal(size=hour.shape)
    columns = {"id": np.arange(persons)[:, None] + 0 * hour, "arm": arm, "day": day, "hour": hour, "y": score}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}).astype({"id": int, "arm": int})
    table[["q1", "q2", "q3", "q4"]] = answers.reshape(-1, 4)
    return table.sample(frac=0.9, random_state=0)


MODELS = {
    "scores": (SCORES, {"model": "score", "person": "id", "visit_scale": "~ arm"}),
    "items": (ITEMS, {"visit_scale": "~ arm + (1 | id)", "heterogeneity": False}),
}


@cache
def fit_of(name):
    formula, options = MODELS[name]
    return longirt.fit(formula, diary(), method="ml", **options)


score_fit = partial(fit_of, "scores")
item_fit = partial(fit_of, "items")


def dense(fit, rows, residual_sd=None):
    """One person's mean, and the covariance of their trait and of their scores."""
    value, arm, hour, day = fit.summary()["estimate"], rows["arm"].iloc[0], *rows[["hour", "day"]].to_numpy().T
    sd = np.exp(value["visit_scale_coef[Intercept]"] + arm * value["visit_scale_coef[arm]"])
    trait = value["person_sd[Intercept]"] ** 2 + value["period_sd[id:day]"] ** 2 * (day[:, None] == day)
    trait = trait + sd**2 * value[f"serial_corr[{arm}]"] ** abs(hour[:, None] - hour)
    mean = value["coef[Intercept]"] + arm * value["coef[arm]"] + hour * value["coef[hour]"]
    return mean, trait, trait + (residual_sd or value["residual_sd"]) ** 2 * np.eye(len(hour))


def test_the_reference_fit_of_items(shared):
    case, data = case_and_data(shared, "serial-items")
    fit = longirt.fit(case["formula"], data, method="ml")
    assert fit.diagnostics.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.5)
    for name in ("serial_corr", "person_sd", "discrimination"):
        found = fit.summary(name)
        np.testing.assert_array_less(abs(found["estimate"] - case[name]), found["se"] / 10)


@pytest.mark.filterwarnings("ignore:The model's standard errors look too small")
def test_the_reference_fit_of_scores(shared):
    case, data = case_and_data(shared, "serial-score")
    data["y"] = data[["irritable", "worry", "nervous", "angry"]].sum(axis=1, skipna=False)
    fit = longirt.fit(case["formula"], data, **case["options"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.02)
    assert fit.summary("serial_corr")["estimate"].item() == pytest.approx(case["serial_corr"], abs=0.002)
    np.testing.assert_allclose(fit.summary("coef")["estimate"], list(case["coef"].values()), rtol=1e-3)
    np.testing.assert_allclose(fit.summary("coef")["se"], list(case["se"].values()), rtol=5e-3)


def test_a_scores_likelihood_traits_and_change_match_dense_algebra():
    fit, loglik = score_fit(), 0.0
    traits, changes = fit.traits(), fit.change().set_index("id")
    for person, rows in diary().sort_values("hour").groupby("id"):
        mean, trait, scores = dense(fit, rows)
        loglik += stats.multivariate_normal(mean, scores).logpdf(rows["y"])
        expected = mean + trait @ np.linalg.solve(scores, rows["y"] - mean)
        np.testing.assert_allclose(traits.loc[rows.index, "estimate"], expected, atol=1e-6)
        assert changes.loc[person, "estimate"] == pytest.approx(expected[-1] - expected[0], abs=1e-6)
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)


def test_a_scores_posterior_variances_match_dense_algebra():
    """The fitted residual SD is on its boundary of zero, where nothing would be unknown."""
    fit, rows = score_fit(), diary().query("id == 1")
    persons = Persons(fit.structure, fit.specification.data(fit.design_for(rows).rows))
    found = persons.latents(fit.estimate.point._replace(item=np.array([[1.5]])), 1).trait
    mean, trait, scores = dense(fit, rows, residual_sd=1.5)
    np.testing.assert_allclose(found.mean, mean + trait @ np.linalg.solve(scores, rows["y"] - mean), atol=1e-6)
    np.testing.assert_allclose(found.variance, np.diag(trait - trait @ np.linalg.solve(scores, trait)), rtol=1e-5)


def test_forecasts_use_the_serial_term_and_the_day():
    fit = score_fit()
    seen = occasions(fit)
    visits = follow(fit.structure, fit.estimate.point, seen.data, np.arange(len(seen.rows)))
    _, mean, variance = (np.ravel(part) for part in in_row_order([(part.rows, part.forecast) for part in visits]))
    rows = diary().query("id == 0").sort_values("hour")
    centre, trait, scores = dense(fit, rows)
    weights = np.linalg.solve(scores[:-1, :-1], trait[:-1, -1])
    assert mean[len(rows) - 1] == pytest.approx(centre[-1] + weights @ (rows["y"] - centre)[:-1], abs=1e-4)
    assert variance[len(rows) - 1] == pytest.approx(trait[-1, -1] - weights @ trait[:-1, -1], rel=1e-4)


def test_a_scores_share_by_change_allows_for_the_correlation():
    fit = longirt.fit(
        SCORES, diary(), model="score", method="ml", person="id", visit_scale="~ arm", baseline=diary()["hour"].min()
    )
    start = diary()["hour"].min()
    mean, _, scores = dense(fit, pd.DataFrame({"arm": 1, "hour": [start, start + 2], "day": [0, 1]}))
    expected = stats.norm(mean[1] - mean[0], np.sqrt([-1, 1] @ scores @ [-1, 1])).cdf(-2)
    assert fit.contrast("arm", {"hour": start + 2}, fall_points=2)["level_mean"].item() == pytest.approx(expected)


def drawn_chances(fit, rows, size):
    """[draw, row, item, category] for persons drawn from the fitted location-scale model."""
    rng, value, arm = np.random.default_rng(1), fit.summary()["estimate"], rows["arm"].iloc[0]
    hour, (scale, own) = rows["hour"].to_numpy(), rng.normal(size=(2, size, 1))
    together = value["visit_scale_corr[Intercept]"]
    level = value["person_sd[Intercept]"] * (together * scale + np.sqrt(1 - together**2) * own)
    sd = np.exp(
        value["visit_scale_coef[Intercept]"] + arm * value["visit_scale_coef[arm]"] + value["visit_scale_sd"] * scale
    )
    state = rng.normal(size=(size, len(hour))) @ np.linalg.cholesky(value["serial_corr"] ** abs(hour[:, None] - hour)).T
    trait = arm * value["coef[arm]"] + level + sd * state
    cuts = fit.summary("threshold")["estimate"].to_numpy().reshape(4, 2)
    above = expit((fit.summary("discrimination")["estimate"].to_numpy() * trait[..., None])[..., None] - cuts)
    return sd, -np.diff(above, prepend=1.0, append=0.0)


def test_a_persons_posterior_matches_plain_monte_carlo():
    fit, rows = item_fit(), diary().query("id == 3").sort_values("hour").head(4)
    chances = drawn_chances(fit, rows, 200_000)[1]
    answers = rows.filter(like="q").to_numpy()
    weight = np.log(np.take_along_axis(chances, answers[None, ..., None], -1)).sum((1, 2, 3))
    totals = (chances @ [0, 1, 2]).sum(-1)
    np.testing.assert_allclose(fit.predict(rows)["estimate"], np.exp(weight - logsumexp(weight)) @ totals, atol=0.05)


def test_contrasts_average_over_persons_visit_scales():
    fit = item_fit()
    sds, chances = zip(
        *(drawn_chances(fit, pd.DataFrame({"arm": [arm], "hour": 0.0}), 400_000) for arm in (0, 1)), strict=True
    )
    found, steadied = fit.contrast("arm").iloc[0], fit.contrast("arm", of="visit_sd").iloc[0]
    totals = [(part @ [0, 1, 2]).sum(-1).mean() for part in chances]
    np.testing.assert_allclose(found[["reference_mean", "level_mean"]].astype(float), totals, atol=0.015)
    assert steadied["estimate"] == pytest.approx(sds[1].mean() - sds[0].mean(), abs=0.002)
    assert (
        abs(fit.summary()["estimate"]["visit_scale_coef[arm]"] + 0.4) < 3 * fit.summary()["se"]["visit_scale_coef[arm]"]
    )


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", every(MODELS, study=["items"]))
def test_the_sampler_agrees_with_maximum_likelihood(name, run):
    formula, options = MODELS[name]
    posterior, expected = sampled(formula, diary(), **options, **run), fit_of(name).summary()
    # A posterior mean is no match for a maximum on the boundary, or for the skewed half-life.
    expected = expected[~expected.index.str.contains("residual_sd|half_life")]
    np.testing.assert_array_less(
        abs(posterior.summary()["estimate"] - expected["estimate"])[expected.index], expected["se"]
    )


def test_a_saved_fit_gives_the_same_answers(tmp_path):
    score_fit().save(tmp_path / "fit.nc")
    loaded = longirt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), score_fit().summary())
    pd.testing.assert_frame_equal(loaded.traits(), score_fit().traits())


def test_simulated_series_have_the_stated_covariance():
    frame = pd.DataFrame(
        {"id": np.arange(20_000).repeat(4), "hour": [7, 0, 1, 3] * 20_000, "day": [2, 1, 1, 2] * 20_000}
    )
    truth = {"person_sd": 1.0, "period_sd": 0.7, "visit_sd": 1.5, "serial_corr": 0.7, "residual_sd": 0.5}
    data = longirt.simulate("y ~ (1 | id/day) + ar1(hour | id)", frame, model="score", person="id", **truth)
    hour, day = frame[["hour", "day"]].to_numpy()[:4].T
    expected = 1 + 0.49 * (day[:, None] == day) + 2.25 * 0.7 ** abs(hour[:, None] - hour) + 0.25 * np.eye(4)
    np.testing.assert_allclose(np.cov(data["y"].to_numpy().reshape(-1, 4).T), expected, atol=0.12)


def test_a_testlet_matches_a_dense_grid():
    rng = np.random.default_rng(2)
    logits = A * rng.normal(size=(400, 1)) + 1.5 * rng.normal(size=(400, 1)) * [1, 0, 1, 0]
    answers = ((logits + rng.logistic(size=logits.shape))[..., None] > TAU).sum(-1)
    fit = longirt.fit(
        "q1:q4 ~ 1", pd.DataFrame(answers, columns=["q1", "q2", "q3", "q4"]), method="ml", testlets=[["q1", "q3"]]
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    slopes, cuts, sd = (
        fit.summary(name)["estimate"].to_numpy() for name in ("discrimination", "threshold", "testlet_sd")
    )
    at_nodes = slopes * nodes[:, None, None] + sd * nodes[:, None] * [1, 0, 1, 0]
    chances = -np.diff(expit(at_nodes[..., None] - cuts.reshape(4, 2)), prepend=1.0, append=0.0)
    weights = weights / weights.sum()
    likelihoods = np.einsum("a,b,abp->p", weights, weights, chances[:, :, np.arange(4), answers].prod(-1))
    assert fit.loglik == pytest.approx(np.log(likelihoods).sum(), abs=0.5)
    total = weights @ (weights @ (chances @ [0, 1, 2]).sum(-1))
    assert fit.predict(level="population")["estimate"].item() == pytest.approx(total, abs=1e-3)


def test_without_a_visit_term_the_trait_is_the_persons_own():
    model = longirt.build("q1:q4 ~ 1 + (1 | id)", diary(), visit_term=False)
    assert not model.specification.structure.has_visit_term
    assert model.n_parameters == A.size + TAU.size


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 | id) + ar1(day | id)", {}, "needs a different time for each row"),
        ("(1 | id) + ar1(hour | arm)", {}, "must run within the persons"),
        ("(1 | id) + ar1(hour)", {}, "needs one numeric column of time"),
        ("(1 | id) + ar1(hour | id)", {"visit_term": False}, "visit_term=False leaves out"),
        ("(1 | id) + (1 + hour | id:day)", {"person": "id"}, "takes an intercept only"),
        ("(1 | id) + (1 | id:hour)", {"person": "id"}, "each has a single row"),
        ("(1 | id/day)", {}, "Name their column in person="),
        ("(1 | id)", {"visit_scale": "(1 + hour | id)"}, "may have fixed terms"),
        ("(1 | id)", {"testlets": [["q1", "q9"]]}, "testlets= names 'q9'"),
        ("(1 | id)", {"testlets": "q1:q4"}, "cannot be told from the trait"),
    ],
)
def test_terms_that_make_no_sense_are_refused(terms, options, message):
    with pytest.raises(LongirtError, match=message):
        longirt.build(f"q1:q4 ~ {terms}", diary(), **options)
