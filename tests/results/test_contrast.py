import runpy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import norm
from statsmodels.stats.multitest import multipletests

import longirt
from longirt import LongirtError
from longirt.results.core.grids import population
from longirt.results.population.expected import expectation
from longirt.results.population.shares import CutOff, share
from tests.reference_cases import reference_case
from tests.results.sampled import sample
from tests.simulated import FORMULA, ITEM_MODELS, fitted, trial

ARMS = ("placebo", "drug")
END = {"week": 8}


@pytest.mark.parametrize("model", ITEM_MODELS)
@pytest.mark.parametrize("typical", [False, True])
def test_contrasts_agree_with_sampled_persons(model, typical):
    fit = fitted(model)
    samples = [sample(fit, model, arm, (0, 8), typical=typical) for arm in ARMS]
    placebo, drug = (persons.items(fit).mean(-1) for persons in samples)
    found = fit.contrast("arm", END, typical=typical).iloc[0]
    assert (found["level"], found["reference"]) == ("drug", "placebo")
    baseline, end = (drug - placebo).sum(0)
    expected = [end, baseline, drug[:, 1].sum(), placebo[:, 1].sum()]
    assert list(found[["estimate", "baseline_difference", "level_mean", "reference_mean"]]) == pytest.approx(
        expected, abs=0.002
    )
    by_item = fit.contrast("arm", END, of="items", change=True, typical=typical)
    np.testing.assert_allclose(by_item["estimate"], np.diff(drug - placebo)[:, 0], atol=0.001)
    trait = fit.contrast("arm", END, of="trait")["estimate"].item()
    assert trait == pytest.approx((samples[1].trait - samples[0].trait)[1].mean())


@pytest.mark.parametrize("model", ITEM_MODELS)
def test_shares_agree_with_simulated_totals(model, habits_sought):
    fit, rng, size = fitted(model), np.random.default_rng(0), 2**17
    persons, total = sample(fit, model, "drug", (0, 8), size=size), 0
    for chances, points in zip(persons.chances.values(), fit.recipe.coding.points, strict=True):
        total = total + np.array(points)[(chances.cumsum(-1)[..., :-1] < rng.random((2, size, 1))).sum(-1)]
    error = 4 * 0.5 / np.sqrt(size)
    assert fit.contrast("arm", END, fall=0.5)["level_mean"].item() == pytest.approx(
        (total[1] <= total[0] / 2).mean(), abs=error
    )
    assert fit.contrast("arm", END, at_least=3)["level_mean"].item() == pytest.approx((total[1] >= 3).mean(), abs=error)


def test_shares_add_up_to_the_mean_in_every_draw():
    fit = fitted()
    persons, draws = population(fit, pd.DataFrame({"week": [8]})), fit.estimate.draws.take(slice(256))
    summed = sum(
        share(fit, persons, CutOff.named("at_least", total), np.zeros(1, int))(draws) for total in range(1, 16)
    )
    mean = expectation(fit, persons)(draws)
    assert np.sqrt(((summed - mean) ** 2).mean()) < 0.1 * mean.std()


def test_shares_of_a_score_model_allow_for_whole_points():
    fit = fitted("score")
    coef, (first, second) = (fit.summary(name)["estimate"].to_numpy() for name in ("coef", "person_sd"))
    r, residual = (fit.summary(name)["estimate"].item() for name in ("person_corr", "residual_sd"))
    z, covariance = np.array([[1, 0], [1, 8]]), np.outer([first, second], [first, second]) * [[1, r], [r, 1]]
    mean, covariance = z @ coef[:2], z @ covariance @ z.T + residual**2 * np.eye(2)
    above = fit.contrast("arm", END, at_least=10)["reference_mean"].item()
    assert above == pytest.approx(norm.sf(9.5, mean[1], np.sqrt(covariance[1, 1])))
    fall, fell = np.array([-0.5, 1]), fit.contrast("arm", fall=0.5)["reference_mean"]
    assert list(fell[[0, 2]]) == pytest.approx([0, norm.cdf(0.25, fall @ mean, np.sqrt(fall @ covariance @ fall))])


@pytest.mark.study
@pytest.mark.parametrize("seed", [2, 1])  # with the second, the slopes' variance is near zero
def test_both_methods_agree_on_the_trial(shared, seed):
    data = runpy.run_path(str(shared / "workloads.py"))["WORKLOADS"]["trial"](np.random.default_rng(seed))[0]
    formula = "q1:q9 ~ time * arm + (1 + time | id)"
    ml, nuts = (longirt.fit(formula, data, method=m, progress=False).contrast("arm") for m in ("ml", "nuts"))
    for column in ("estimate", "lower", "upper"):
        assert (abs(ml[column] - nuts[column]) < 0.2 * ml["se"]).all()


def test_population_means_match_the_reference(shared):
    case, data = reference_case(shared, "trial")
    found = longirt.fit(case["formula"], data, method="ml", heterogeneity=False).contrast("arm", at={"time": [0, 1]})
    expected = pd.DataFrame(case["population_mean_total"]).T
    np.testing.assert_allclose(found[["reference_mean", "level_mean"]], expected, atol=0.005)


def test_a_posterior_and_maximum_likelihood_agree():
    ml, nuts = (fitted("graded", method).contrast("arm") for method in ("ml", "nuts"))
    for column in ("estimate", "lower", "upper"):
        assert (abs(ml[column] - nuts[column]) < 0.3 * ml["se"]).all()


@cache
def three_arms():
    frame = longirt.schedule(90, (0, 4, 8), ("placebo", "low", "high"))
    rng = np.random.default_rng(3)
    frame = frame.assign(age=rng.normal(size=91)[frame["id"]], pain=rng.normal(size=len(frame)))
    frame["y"] = rng.normal(size=91)[frame["id"]] + rng.normal(size=len(frame)) + frame.eval("age + pain")
    return frame.assign(y=frame["y"] - 0.1 * frame["week"] * frame["arm"].cat.codes, squared=frame["week"] ** 2)


def score_fit(formula, data=None, **options):
    return longirt.fit(formula, three_arms() if data is None else data, model="score", method="reml", **options)


def test_three_arms_get_the_tests_of_least_squares():
    data = three_arms().query("week == 8")
    found, peer = score_fit("y ~ arm + age", data).contrast("arm"), smf.ols("y ~ arm + age", data).fit()
    terms = ["arm[T.low]", "arm[T.high]"]
    np.testing.assert_allclose(found[["lower", "upper"]], peer.conf_int().loc[terms], rtol=1e-3)
    np.testing.assert_allclose(found["p"], peer.pvalues[terms], rtol=0.01)
    np.testing.assert_allclose(found["p_adjusted"], multipletests(found["p"], method="holm")[1])
    np.testing.assert_allclose(found["p_joint"], peer.f_test(np.eye(4)[1:3]).pvalue, rtol=0.01)


def test_values_on_one_slope_make_one_comparison():
    found = score_fit("y ~ week + age + (1 | id)").contrast("age", END, levels=[-1, 0, 1], reference=0)
    assert list(found["level"]) == [-1, 1]
    np.testing.assert_allclose(found["p_joint"], found["p"], rtol=1e-6)


def test_each_person_counts_once_with_their_first_values():
    data = three_arms().query("age < 0 or week == 0").sample(frac=1, random_state=0)
    fit = score_fit("y ~ week * arm + arm:age + arm:pain + (1 | id)", data, time="week")
    coef, first = fit.summary("coef")["estimate"], data.query("week == 0")
    slopes = [coef[f"arm[high]:{name}"] - coef[f"arm[placebo]:{name}"] for name in ("age", "pain")]
    shared = coef["arm[T.high]"] + 8 * coef["week:arm[T.high]"] + slopes[0] * first["age"].mean()
    held, given = (fit.contrast("arm", END | at, levels=["placebo", "high"]) for at in ({}, {"pain": 2}))
    assert held["estimate"].item() == pytest.approx(shared + slopes[1] * first["pain"].mean())
    assert given["estimate"].item() == pytest.approx(shared + slopes[1] * 2)
    assert held["held_at_baseline"].item() == "pain"
    assert "held_at_baseline" not in given


def test_a_column_that_stands_for_time_moves_with_it():
    column, term = (score_fit(f"y ~ (week + {t}) * arm + (1 | id)", time="week") for t in ("squared", "I(week**2)"))
    np.testing.assert_allclose(column.contrast("arm")["estimate"], term.contrast("arm")["estimate"], atol=1e-6)
    given = column.contrast("arm", {"week": 6, "squared": 36}, change=True)
    np.testing.assert_allclose(given["estimate"], term.contrast("arm", {"week": 6}, change=True)["estimate"], atol=1e-6)
    unset = column.contrast("arm", {"week": 6}, change=True)
    np.testing.assert_allclose(unset["estimate"], given["estimate"])
    assert unset["moved_along"].tolist() == ["squared"] * 2
    root = score_fit("y ~ (week + root) * arm + (1 | id)", three_arms().eval("root = week ** 0.5"), time="week")
    with pytest.raises(LongirtError, match="'root' follows from 'week'"):
        root.contrast("arm", {"week": 6})


def test_randomized_arms_are_equal_at_baseline():
    fit = longirt.fit(FORMULA, trial(), model="score", method="reml", arm="arm", randomized=True)
    found = fit.contrast("arm")
    assert list(found.loc[0, ["estimate", "se"]]) == [0, 0]
    assert np.isnan(found.loc[0, "p"])
    assert "baseline_difference" not in found
    np.testing.assert_allclose(fit.contrast("arm", change=True)["estimate"], found["estimate"])


def test_time_as_the_variable_gives_each_arms_change():
    fit = fitted()
    changes = fit.contrast("week", {"arm": ARMS}, levels=[0, 8])["estimate"]
    between = fit.contrast("arm", END, change=True)
    np.testing.assert_allclose(between[["reference_mean", "level_mean"]].iloc[0], changes, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "sex"}, "'sex' is not a covariate"),
        ({"at": {"weeks": 1}}, "'weeks' is not a covariate"),
        ({"at": [8]}, "at= is a list"),
        ({"at": {"week": []}}, "No value"),
        ({"at": {"week": [np.nan]}}, "gap"),
        ({"at": {"week": ["late"]}}, "Give numbers"),
        ({"at": {"arm": "drug"}}, "both compared and set"),
        ({"at": {"week": range(10**7)}}, "the limit is"),
        ({"reference": "sham"}, "has not seen"),
        ({"levels": ["drug"]}, "needs two values"),
        ({"of": "items"}, "score model has no items"),
        ({"of": "t_scores"}, "T-scores need"),
        ({"at_least": 5, "fall": 0.5}, "one of at_least"),
        ({"at_least": "ten"}, "a finite number"),
        ({"fall": 50}, "fraction"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(LongirtError, match=message):
        fitted("score").contrast(**{"variable": "arm"} | arguments)


def test_a_variable_with_many_values_needs_levels():
    with pytest.raises(LongirtError, match=r"90 values.*levels=\["):
        score_fit("y ~ week + age + (1 | id)").contrast("age")
