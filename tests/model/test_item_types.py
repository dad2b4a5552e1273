"""Continuous and count items beside ordinal ones, guessing, and effects on discriminations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import longirt
from longirt import LongirtError
from longirt.online import Bank
from tests.reference_cases import extended_case

pytestmark = pytest.mark.slow

FORMULA = "q1:q5 ~ week * arm + (1 | id)"
TYPES = {"q4": "continuous", "q5": "count"}
TRUTH = {
    "coef": {"week": -0.08, "week:arm[T.drug]": -0.06},
    "person_sd": 0.85,
    "visit_sd": 0.5,
    "discrimination": [1.8, 1.6, 2.0, 3.0, 0.7],
    "threshold": [[0.0], [-1.5, 0.0, 1.5], [-1.0, 0.5, 2.0]],
    "item_intercept": [0, 0, 0, 5.0, 1.0],
    "residual_sd": 2.5,
    "dispersion": 0.3,
    "guessing": 0.2,
}
OPTIONS = {
    "item_types": TYPES,
    "guessing": 0.2,
    "item_effects": {"q4": "week"},
    "discrimination_effects": {"q2": "week", "q4": "week"},
    "arm": "arm",
    "heterogeneity": False,
}
GRID = np.linspace(-7, 7, 71)
LOG_WEIGHT = stats.norm.logpdf(GRID) - logsumexp(stats.norm.logpdf(GRID))


@cache
def trial():
    data = longirt.simulate(FORMULA, longirt.schedule(120, (0, 4, 8)), item_types=TYPES, seed=1, **TRUTH)
    return data.mask(pd.DataFrame({"q3": data.index % 17 == 0, "q4": data.index % 23 == 0}).reindex_like(data) == 1)


@cache
def fitted():
    """Everything at once, so that one compiled model serves all."""
    return longirt.fit(FORMULA, trial(), method="ml", draws=256, **OPTIONS)


def estimates(fit):
    return {name: fit.summary(name)["estimate"] for name in fit.posterior}


def mean_trait(found, rows):
    drug = rows["arm"] == "drug"
    coef = found["coef"]
    return np.asarray(coef["week"] * rows["week"] + drug * (coef["arm[T.drug]"] + coef.iloc[-1] * rows["week"]))


def linear_part(found, item, week, trait):
    """The documented equation. Slopes turn about the mean trait of the fitted rows."""
    sum_ = found["discrimination"][item] * trait + found["item_coef"].get((item, "week"), 0.0) * week
    turned = trait - mean_trait(found, trial()).mean()
    return sum_ + found["discrimination_coef"].get((item, "week"), 0.0) * week * turned


def law(found, item, week, trait):
    """A frozen distribution, or for an ordinal item its probabilities [..., category]."""
    argument = linear_part(found, item, week, trait)
    if item == "q4":
        return stats.norm(found["item_intercept"][item] + argument, found["residual_sd"][item])
    if item == "q5":
        dispersion = found["dispersion"][item]
        return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(found["item_intercept"][item] + argument)))
    above = expit(argument[..., None] - found["threshold"][item].to_numpy())
    return -np.diff(0.2 + 0.8 * above if item == "q1" else above, prepend=1, append=0)


def brute_loglik(found):
    data = trial()
    by_person = found["person_sd"].item() * GRID[:, None] + found["visit_sd"].item() * GRID[::2]
    trait = mean_trait(found, data)[:, None, None] + by_person
    week = data["week"].to_numpy()[:, None, None]
    joint = np.zeros(trait.shape) + LOG_WEIGHT[::2] + np.log(2)
    for item in ("q1", "q2", "q3", "q4", "q5"):
        answer = data[item].fillna(0).to_numpy()[:, None, None]
        own = law(found, item, week, trait)
        if item in TYPES:
            log_prob = own.logpdf(answer) if item == "q4" else own.logpmf(answer)
        else:
            log_prob = np.log(np.take_along_axis(own, answer.astype(int)[..., None], -1)[..., 0] + 1e-300)
        joint += log_prob * data[item].notna().to_numpy()[:, None, None]
    return logsumexp(logsumexp(joint, -1).reshape(-1, 3, len(GRID)).sum(1) + LOG_WEIGHT, 1).sum()


def simulated_answers(found, week, arm, person, rng):
    """[item, person], with SciPy's generators."""
    mean = mean_trait(found, pd.DataFrame({"week": [week], "arm": [arm]}))
    trait = mean + found["person_sd"].item() * person + found["visit_sd"].item() * rng.normal(size=len(person))
    laws = {item: law(found, item, week, trait) for item in ("q1", "q2", "q3", "q4", "q5")}
    return np.array(
        [
            own.rvs(random_state=rng) if item in TYPES else (own.cumsum(1) < rng.random((len(person), 1))).sum(1)
            for item, own in laws.items()
        ]
    )


def test_the_likelihood_is_that_of_the_reported_equations():
    assert fitted().diagnostics.converged
    assert fitted().loglik == pytest.approx(brute_loglik(estimates(fitted())), abs=0.01)


def test_the_curvature_is_the_gradients_slope():
    from longirt.integration.posterior.likelihood import by_person_route
    from longirt.model.parameters import flatten, unflatten
    from longirt.results.core.directions import free_directions
    from longirt.results.core.refit import rebuilt

    model, point = rebuilt(fitted()), fitted().estimate.point
    route = by_person_route(fitted().structure, model.data)
    directions = free_directions(model, point)
    step = 1e-4 * directions @ np.random.default_rng(0).normal(size=directions.shape[1])
    high, low = (
        route.gradient(unflatten(flatten(point) + way * step, model.layout.shapes), 1).total for way in (1, -1)
    )
    exact = directions.T @ route.curvature(point, 1).total @ step
    np.testing.assert_allclose(exact, directions.T @ (high - low) / 2, atol=0.005 * np.abs(exact).max())


def test_the_general_route_agrees():
    from longirt.integration.routes.general.marginal import GeneralMarginal
    from longirt.results.core.refit import rebuilt

    route = GeneralMarginal(fitted().structure, rebuilt(fitted()).data)
    assert route.logliks(fitted().estimate.point, 2).sum() == pytest.approx(fitted().loglik, abs=0.1)


def test_totals_and_shares_are_those_of_simulated_persons(habits_sought):
    fit, rng = fitted(), np.random.default_rng(0)
    person = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    first, last = (simulated_answers(estimates(fit), week, "drug", person, rng) for week in (0, 8))
    items = fit.predict(at={"week": [8], "arm": ["drug"]}, of="items")["estimate"]
    np.testing.assert_array_less(abs(items - last.mean(1)), 4 * last.std(1) / np.sqrt(len(person)))
    assert fit.contrast("arm", {"week": 8})["level_mean"].item() == pytest.approx(items.sum(), abs=0.002)
    low, fell = (
        fit.contrast("arm", {"week": 8}, **asked)["level_mean"].item() for asked in ({"at_most": 4}, {"fall": 0.5})
    )
    assert low == pytest.approx((last.sum(0) <= 4).mean(), abs=0.004)
    assert fell == pytest.approx((last.sum(0) <= first.sum(0) / 2).mean(), abs=0.004)


def test_information_has_its_closed_forms():
    found, table = estimates(fitted()), fitted().information([0.0])
    slope = found["discrimination"]["q4"] + 4 * found["discrimination_coef"]["q4", "week"]
    count = law(found, "q5", 4, mean_trait(found, trial()).mean())
    # The residual variance includes a hundred-thousandth of the squared slope, which differs between weeks.
    assert table["q4"].item() == pytest.approx((slope / found["residual_sd"]["q4"]) ** 2, rel=1e-5)
    assert table["q5"].item() == pytest.approx((found["discrimination"]["q5"] * count.mean()) ** 2 / count.var())


def test_checks_pass_the_true_model():
    checks = fitted().check()
    means = checks.categories.query("item == 'q5' and visit == 8 and arm == 'drug'")
    assert checks.misfits == ()
    assert means["observed"].item() == pytest.approx(trial().query("week == 8 and arm == 'drug'")["q5"].mean())


def test_checks_find_a_skewed_continuous_item():
    data = trial().assign(q4=lambda rows: rows["q4"] / 2 + np.random.default_rng(0).exponential(4, len(rows)))
    items = longirt.fit(FORMULA, data, method="ml", **OPTIONS).check().items.set_index("item")
    assert items.loc["q4", ["where", "flagged"]].tolist() == ["in its skew", True]


def test_a_saved_fit_scores_and_simulates_alike(tmp_path):
    fitted().save(tmp_path / "fit.nc")
    loaded = longirt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fitted().summary())
    pd.testing.assert_frame_equal(longirt.simulate(loaded), longirt.simulate(fitted()))
    pd.testing.assert_frame_equal(loaded.traits(trial()), fitted().traits())


def test_an_items_unit_changes_only_its_own_numbers():
    data = trial().assign(q4=lambda rows: 1000 * rows["q4"] - 50_000)
    fit = longirt.fit(FORMULA, data, method="ml", draws=256, **OPTIONS)
    assert fit.loglik + data["q4"].count() * np.log(1000) == pytest.approx(fitted().loglik, abs=1e-3)
    np.testing.assert_allclose(fit.summary("coef"), fitted().summary("coef"), atol=1e-4)
    with pytest.raises(LongirtError, match="different rows or responses"):
        longirt.compare({"points": fitted(), "thousands": fit})


def test_the_observed_total_prorates_only_items_with_a_range():
    fit, data = fitted(), trial()
    rated = data[["q1", "q2", "q3"]].sum(axis=1) * np.where(data["q3"].isna(), 7 / 4, 1)
    np.testing.assert_allclose(fit.outcome.row_totals(fit.design.rows), rated + data["q4"] + data["q5"])


def test_continuous_items_alone_are_maximum_likelihood_factor_analysis(shared):
    items = [f"wemwbs_{number}" for number in range(1, 8)]
    data = pd.read_csv(shared / "data" / "openplay_promis.csv").query("wave == 1")[items].dropna()
    sample = data.cov(ddof=0).to_numpy()

    def discrepancy(values):
        covariance = np.outer(values[:7], values[:7]) + np.diag(values[7:] ** 2)
        return np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, sample))

    best = optimize.minimize(discrepancy, np.full(14, 0.7), tol=1e-9)
    fit = longirt.fit("wemwbs_1:wemwbs_7 ~ 1", data, item_types="continuous", method="ml")
    found = estimates(fit)
    assert fit.loglik == pytest.approx(-len(data) / 2 * (best.fun + 7 * np.log(2 * np.pi)), abs=1e-3)
    np.testing.assert_allclose(np.r_[found["discrimination"], found["residual_sd"]], best.x, atol=1e-4)
    np.testing.assert_allclose(found["item_intercept"], data.mean(), atol=1e-4)


def test_fixed_guessing_agrees_with_mirt(shared):
    case = extended_case(shared, "guessing")
    data = pd.read_csv(shared / "data" / case["data"]).query(case["query"])
    fit = longirt.fit(case["formula"], data, method="ml", **case["options"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.002)
    np.testing.assert_allclose(estimates(fit)["discrimination"], case["discrimination"], atol=0.005)


def test_estimated_guessing_leaves_its_prior_for_the_truth():
    truth = {
        "discrimination": 2.5,
        "threshold": [[1.5], [2.5], [0.0], [-1.0], [1.0]],
        "guessing": [0.4, 0.08, 0.2, 0.2, 0.2],
    }
    data = longirt.simulate("q1:q5 ~ 1", pd.DataFrame({"row": range(20_000)}), **truth)
    found = longirt.fit("q1:q5 ~ 1", data, guessing=True, method="ml").summary("guessing")
    assert (abs(found["estimate"] - truth["guessing"]) < 3 * found["se"]).all()
    assert (found["se"][:2] < 0.03).all()


def test_a_key_scores_options_as_the_user_would(tmp_path):
    key = ["B", "A", "C", "A", "B"]
    right = longirt.simulate("q1:q5 ~ 1", pd.DataFrame({"q1": range(400)}), discrimination=1.5, threshold=0.0)
    wrong = np.random.default_rng(0).choice(["D", "E"], right.shape)
    chosen = pd.DataFrame(np.where(right, key, wrong), columns=right.columns).mask(right.cumsum() == 9)
    keyed = longirt.fit("q1:q5 ~ 1", chosen, key=key, guessing=0.2, method="ml")
    by_hand = longirt.fit("q1:q5 ~ 1", right.mask(chosen.isna()), guessing=0.2, method="ml")
    assert keyed.loglik == pytest.approx(by_hand.loglik)
    keyed.save(tmp_path / "fit.nc")
    again = longirt.simulate(longirt.load(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(again.astype(str) == key, longirt.simulate(by_hand))
    bank = Bank.from_fit(keyed)
    assert [bank.category(0, answer) for answer in ("B", "D", "right")] == [1, 0, 1]


@pytest.mark.parametrize(
    ("options", "changed", "message"),
    [
        ({"item_types": {"q4": "normal"}}, {}, "'continuous' or 'count'"),
        ({"item_types": {"q9": "count"}}, {}, "item_types= names 'q9'"),
        ({"item_types": {"q4": "count", "q5": "count"}}, {}, "whole numbers from 0"),
        ({"model": "irem"}, {}, "item_types= does not apply"),
        ({"reverse": "q4"}, {}, "no categories to declare or reverse"),
        ({"missing": [9]}, {}, "lies among the real values of 'q5'"),
        ({}, {"q5": lambda rows: rows["q5"].mask(rows.index % 29 == 0, 999)}, "999"),
        ({}, {"q4": 1.5}, "only one observed value"),
        ({"guessing": 1.0}, {}, "from 0 to under 1"),
        ({"guessing": {"q2": 0.2}}, {}, "'q2' is not one"),
        ({"discrimination_effects": dict.fromkeys(["q1", "q2", "q3", "q4", "q5"], "week")}, {}, "no anchor item"),
        ({"discrimination_effects": {"q9": "week"}}, {}, "discrimination_effects names 'q9'"),
    ],
)
def test_refusals(options, changed, message):
    with pytest.raises(LongirtError, match=message):
        longirt.build(FORMULA, trial().assign(**changed), **{"item_types": TYPES} | options)
