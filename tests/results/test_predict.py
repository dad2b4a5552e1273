import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import longirt
from longirt import LongirtError
from tests.results.sampled import sample, weighted_quantiles
from tests.simulated import FORMULA, ITEM_MODELS, LIKE_GRADED, every, fitted, trial


@pytest.mark.parametrize("model", ITEM_MODELS)
def test_the_populations_category_probabilities(model):
    found = fitted(model).predict(at={"week": 4, "arm": "drug"}, of="categories")
    chances = sample(fitted(model), model, "drug", [4]).chances
    np.testing.assert_allclose(found["estimate"], np.concatenate([p[0].mean(0) for p in chances.values()]), atol=3e-4)
    assert list(found["item"]) == [item for item, p in chances.items() for _ in range(p.shape[-1])]


def test_the_population_defaults_to_arms_by_visits():
    fit = fitted()
    found, compared = fit.predict(level="population"), fit.contrast("arm")
    assert list(found.columns) == ["week", "arm", "estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(found["estimate"], compared[["reference_mean", "level_mean"]].stack(), atol=1e-4)
    both_arms = fit.predict(pd.DataFrame({"week": [8, 0, 8]}, index=list("abc")))["estimate"]
    by_week = found.groupby("week")["estimate"].mean()
    pd.testing.assert_series_equal(both_arms, by_week[[8, 0, 8]].set_axis(list("abc")), atol=0.002)


@pytest.mark.parametrize("model", every(ITEM_MODELS, study=["irem", *LIKE_GRADED]))
def test_a_known_persons_totals_at_past_and_future_visits(model):
    fit, rows = fitted(model), trial(model).query("id == 2")
    persons = sample(fit, model, "drug", (0, 4, 8, 12), size=2**17)
    totals, weight = persons.items(fit).sum(0), persons.posterior(rows)
    found = fit.predict(pd.DataFrame({"id": 2, "week": [0, 4, 8, 12]}))
    np.testing.assert_allclose(found["estimate"], totals @ weight, atol=0.03)
    limits = np.array([weighted_quantiles(visit, weight) for visit in totals])
    # The sampled persons leave out the parameters' uncertainty.
    assert (abs(found[["lower", "upper"]] - limits).max(axis=1) < 0.4 * found["se"]).all()
    for same in (fit.predict().loc[rows.index], fit.predict(rows)):
        np.testing.assert_allclose(same["estimate"], found["estimate"][:3], atol=0.002)


def test_categories_items_and_totals_of_persons_add_up():
    fit, rows = fitted(), trial().query("id <= 3")
    categories, items = (fit.predict(rows, of=of) for of in ("categories", "items"))
    points = (categories["estimate"] * categories["category"].astype(float)).to_numpy().reshape(-1, 4).sum(1)
    np.testing.assert_allclose(points, items["estimate"])
    np.testing.assert_allclose(items["estimate"].groupby(level=0).sum(), fit.predict(rows)["estimate"])
    assert categories.eval("0 <= lower <= estimate <= upper <= 1").all()


def test_a_new_persons_interval_covers_how_persons_differ():
    fit = fitted()
    found = fit.predict(at={"week": 8, "arm": "drug"}, level="new").iloc[0]
    totals = sample(fit, "graded", "drug", [8]).items(fit).sum(0)[0]
    assert found["estimate"] == pytest.approx(totals.mean(), abs=0.002)
    assert found["se"] == pytest.approx(totals.std(), rel=0.03)
    np.testing.assert_allclose(found[["lower", "upper"]].astype(float), np.quantile(totals, [0.025, 0.975]), atol=0.3)


def test_mean_scores_and_the_users_codes():
    items = [f"q{n}" for n in range(1, 6)]
    fit = longirt.fit(
        FORMULA, trial().assign(**(trial()[items] + 1)), method="ml", score="mean", arm="arm", heterogeneity=False
    )
    for level in ("population", "person"):
        found, summed = fit.predict(level=level), fitted().predict(level=level)
        np.testing.assert_allclose(found[["estimate", "lower"]], summed[["estimate", "lower"]] / 5 + 1, atol=0.002)


def test_sites_count_for_known_persons_and_average_out_for_the_population():
    data = trial().assign(site=trial()["id"] % 6)
    data["y"] = data.filter(like="q").sum(axis=1) + 3.0 * data["site"]
    fit = longirt.fit("y ~ week + (1 | site) + (1 | id)", data, model="score", method="reml")
    coef, sites = fit.summary("coef")["estimate"], fit.summary("group_effect")["estimate"].to_numpy()
    assert fit.predict(at={"week": 0})["estimate"].item() == pytest.approx(coef["Intercept"])
    new = fit.predict(pd.DataFrame({"week": 0, "site": [5, 99]}), level="new")
    np.testing.assert_allclose(new["estimate"], coef["Intercept"] + np.array([sites[5], 0]))
    assert new["se"].is_monotonic_increasing
    own = fit.person_effects().set_index("id").loc[5]
    assert own["estimate"] == pytest.approx(coef["Intercept"] + sites[5] + own["deviation"])
    future = fit.predict(pd.DataFrame({"id": [5], "week": [20]}))["estimate"].item()
    assert future == pytest.approx(own["estimate"] + 20 * coef["week"])


def test_without_random_effects_the_intervals_are_those_of_least_squares():
    data = trial().query("week == 8").assign(y=lambda rows: rows.filter(like="q").sum(axis=1))
    found = longirt.fit("y ~ arm", data, model="score", method="reml").predict()
    peer = smf.ols("y ~ arm", data).fit().get_prediction().conf_int()
    np.testing.assert_allclose(found[["lower", "upper"]], peer, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"new": pd.DataFrame({"id": [999], "week": 1})}, "has not seen 999"),
        ({"new": pd.DataFrame({"id": [1]})}, "'week' is not in the data"),
        ({"new": pd.DataFrame({"Week": [1]})}, "'week' is not in the data"),
        ({"at": {"week": 1}, "level": "person"}, "'id' is not in the data"),
        ({"at": {"week": 1}, "level": "new"}, "'arm' is not in the data"),
        ({"at": {"week": 1}, "new": pd.DataFrame({"week": [1]})}, "not both"),
        ({"level": "everyone"}, "level='everyone' is not known"),
        ({"of": "categories"}, "no categories"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(LongirtError, match=message):
        fitted("score").predict(**arguments)
