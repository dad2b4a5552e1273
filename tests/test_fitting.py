"""What a user sees of a fit: its names, its errors, and its warnings."""

import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.formula.api as smf

import longirt
from tests.simulated import FORMULA, TRUTH, fitted, trial


def test_importing_loads_no_heavy_library():
    code = "import sys, longirt; print(*{'jax', 'statsmodels', 'matplotlib', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_public_name_exists_and_has_a_docstring():
    methods = [getattr(longirt.Fit, name) for name in vars(longirt.Fit) if not name.startswith("_")]
    assert all(thing.__doc__ for thing in [*(getattr(longirt, name) for name in longirt.__all__), *methods])


def test_the_posterior_carries_the_users_names():
    fit = fitted("graded")
    assert fit.posterior["threshold"].dims == ("chain", "draw", "item", "cut")
    assert list(fit.posterior["cut"].values) == ["0|1", "1|2", "2|3"]
    assert list(fit.summary("coef").index) == ["week", "arm[T.drug]", "week:arm[T.drug]"]
    assert list(fit.summary().columns) == ["estimate", "se", "lower", "upper", "p"]
    np.testing.assert_array_equal(fit.to_datatree()["observed_data"]["y"], trial().filter(like="q"))
    assert (fit.posterior["threshold"].diff("cut") > 0).all()


def test_the_random_terms_have_unit_variance_in_every_draw():
    draws, week = fitted("graded").posterior, trial()["week"]
    intercept, slope = (draws["person_sd"].sel(effect=name, drop=True) for name in ("Intercept", "week"))
    covariance = draws["person_corr"].squeeze("effect_pair") * intercept * slope
    variance = intercept**2 + 2 * covariance * week.mean() + slope**2 * (week**2).mean() + draws["visit_sd"] ** 2
    np.testing.assert_allclose(variance, 1.0)


def test_information_criteria_count_free_parameters_and_persons():
    fit, free = fitted("graded"), 3 + (3 + 1 - 1) + 5 * 4  # coefficients, variances less the unit, items
    assert fit.aic == pytest.approx(2 * free - 2 * fit.loglik)
    assert fit.bic == pytest.approx(np.log(120) * free - 2 * fit.loglik)


@pytest.mark.parametrize(("turned", "sign"), [(["q1", "q2"], 1), (["q1", "q2", "q3"], -1)])
def test_the_trait_points_with_the_majority_of_items(turned, sign):
    data = trial().assign(**(3 - trial()[turned]))
    ours, before = longirt.fit(FORMULA, data, method="ml"), fitted("graded")
    flips = sign * np.where(np.isin(before.recipe.items, turned), -1, 1)
    for name, factor in (("coef", sign), ("discrimination", flips)):
        np.testing.assert_allclose(ours.summary(name)["estimate"], factor * before.summary(name)["estimate"], atol=2e-3)


def test_robust_errors_of_a_regression_match_statsmodels_clustered_ones():
    data = trial().assign(total=trial().filter(like="q").sum(axis=1))
    ours = longirt.fit("total ~ week", data, person="id", model="score", method="ml", se="robust")
    theirs = smf.ols("total ~ week", data).fit(cov_type="cluster", cov_kwds={"groups": data["id"]})
    np.testing.assert_allclose(ours.summary("coef")["se"], theirs.bse, rtol=0.005)


@pytest.mark.parametrize(
    ("model", "method"), [("score", "reml"), pytest.param("graded", "ml", marks=pytest.mark.study)]
)
def test_a_missing_slope_is_named_and_the_robust_error_is_near_the_truth(model, method):
    schedule, truth = longirt.schedule(60, range(12)), TRUTH["graded"] | {"person_sd": [0.8, 0.25]}
    data = longirt.simulate(FORMULA, schedule, **truth)
    with pytest.warns(longirt.LongirtWarning, match=r"\(1 \+ week \| id\)"):
        short = longirt.fit("q1:q5 ~ week + (1 | id)", data, model=model, method=method)
    right = longirt.fit("q1:q5 ~ week + (1 + week | id)", data, model=model, method=method).summary("coef")
    row = short.summary("coef").loc["week"]
    assert "robust_se" not in right
    assert row["robust_se"] > 2 * row["se"]
    assert row["robust_se"] == pytest.approx(right.loc["week", "se"], rel=0.15)
    assert "robust 95% interval" in str(short)


def test_two_visits_fix_the_visit_term_and_match_a_multivariate_normal():
    data = trial().query("week != 4")
    fit = longirt.fit("q1:q5 ~ week + (1 + week | id)", data, model="score", method="ml")
    totals = data.filter(like="q").sum(axis=1).to_numpy().reshape(-1, 2)
    closed_form = -len(totals) / 2 * (np.linalg.slogdet(2 * np.pi * np.cov(totals.T, bias=True))[1] + 2)
    assert fit.loglik == pytest.approx(closed_form, abs=1e-4)
    assert "residual_sd" not in fit.posterior
    assert "span the visits" in str(fit)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        (FORMULA, {"model": "rasch"}, "'graded'"),
        (FORMULA, {"method": "reml"}, "model='score'"),
        (FORMULA, {"discriminaton": "equal"}, "Did you mean discrimination="),
        (FORMULA, {"chains": 0}, "chains=0"),
        (FORMULA, {"draws": 2.5}, "whole number"),
        (FORMULA, {"person_scale": "~ arm"}, "'irem'"),
        (FORMULA, {"model": "score", "discrimination": "equal"}, "does not apply"),
        (FORMULA, {"priors": {"slope": dist.Normal()}}, "discrimination"),
        (FORMULA, {"priors": {"coef": 3}}, "NumPyro distribution"),
        (FORMULA, {"priors": {"person_sd": dist.Normal()}}, "positive"),
        (FORMULA, {"priors": {"coef": dist.Normal()}, "method": "ml"}, "uses no priors"),
        (FORMULA, {"priors": "paper", "model": "liu-hedeker"}, "model='irem'"),
        (FORMULA, {"model": "nested-logit"}, "key="),
        ("q1:q5 ~ week + (1 | site) + (1 | id)", {"cluster": "site"}, "method='ml'"),
        ("q1 + q2 ~ 1", {}, "product of their discriminations"),
        ("q1 ~ week + (0 + C(week) | id)", {}, "own noise"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(formula, keywords, message):
    with pytest.raises(longirt.LongirtError, match=message):
        longirt.fit(formula, trial().assign(site=trial()["id"] % 7), **keywords)
