"""Persons' weights: whole numbers give the fit to repeated persons, and errors are those of the sample."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import longirt
from longirt import LongirtError
from tests.reference_cases import extended_case
from tests.sites import site_trial

pytestmark = pytest.mark.slow

ITEMS = "q1:q6 ~ week * arm + age + (1 + week | id)"
CASES = {
    "nested": (ITEMS, {}),
    "score": (ITEMS, {"model": "score"}),
    "grid": ("q1:q6 ~ 1", {}),
    "general": ("q1:q3 ~ week + (1 | id) + (1 | id:item)", {}),
}


def survey():
    """Older persons and those who start worse stand for more."""
    data = site_trial()
    return data.assign(w=1 + 2 * (data["age"] > 50) + (data.groupby("id")["total"].transform("first") > 10))


def repeated(data):
    copies = data.loc[data.index.repeat(data["w"])]
    return copies.assign(id=10 * copies["id"] + copies.groupby(level=0).cumcount()).reset_index(drop=True)


def both(name):
    formula, keywords = CASES[name]
    data = survey().query("week == 0") if name == "grid" else survey()
    return (
        longirt.fit(formula, data, method="ml", weights="w", **keywords),
        longirt.fit(formula, repeated(data), method="ml", **keywords),
    )


@pytest.fixture(scope="module", params=["nested", "score"])
def pair(request):
    return both(request.param)


def assert_same_fit(weighted, copied, within):
    ours, theirs = weighted.summary(), copied.summary()
    assert ((ours["estimate"] - theirs["estimate"]).abs() <= within * theirs["se"]).all()
    assert weighted.loglik == pytest.approx(copied.loglik, abs=5 * within)
    assert (ours["se"] / theirs["se"]).median() > 1.4  # copies are no new evidence


def test_whole_numbers_give_the_fit_to_repeated_persons(pair):
    assert_same_fit(*pair, within=0.01)


@pytest.mark.parametrize(("name", "within"), [("grid", 0.01), ("general", 0.1)])
def test_so_they_do_on_the_other_routes(name, within):
    assert_same_fit(*both(name), within)


def test_the_errors_are_those_of_repeated_persons_clustered_by_the_original(pair):
    data = repeated(survey()).assign(original=lambda data: data["id"] // 10)
    clustered = longirt.fit(ITEMS, data, method="ml", cluster="original", model=pair[0].options.model)
    np.testing.assert_allclose(pair[0].summary("coef")["se"], clustered.summary("coef")["se"], rtol=0.01)


@pytest.mark.parametrize("keywords", [{}, {"at_least": 8}, {"of": "trait"}, {"standardized": True}])
def test_contrasts_and_shares_are_for_the_weighted_persons(pair, keywords):
    keywords = keywords | {"reference": "control"}
    ours, theirs = (fit_without_refits(fit).contrast("arm", {"week": 12}, **keywords) for fit in pair)
    columns = ours.columns.intersection(["estimate", "level_mean", "reference_mean", "standardized"])
    np.testing.assert_allclose(ours[columns], theirs[columns], rtol=0.004, atol=0.002)


def fit_without_refits(fit):
    return replace(fit, options=replace(fit.options, heterogeneity=False))


def test_checks_show_the_weighted_answers(pair):
    ours, theirs = (fit.check() for fit in pair)
    means = [checks.totals.query("statistic != 'sd'") for checks in (ours, theirs)]
    np.testing.assert_allclose(means[0]["observed"], means[1]["observed"])
    np.testing.assert_allclose(*(checks.categories["observed"].astype(float) for checks in (ours, theirs)))
    np.testing.assert_allclose(*(checks.items["mean_square"].astype(float) for checks in (ours, theirs)), atol=0.002)
    assert means[0]["n"].iloc[0] == 150


def test_describe_weights_means_and_shares():
    ours = longirt.describe(ITEMS, survey(), weights="w", method="ml", arm="arm")
    theirs = longirt.describe(ITEMS, repeated(survey()), arm="arm")
    columns = ["mean", "floor", "ceiling", "item_rest"]
    pd.testing.assert_frame_equal(ours.items[columns], theirs.items[columns])
    pd.testing.assert_frame_equal(*(found.visits[["mean_total", "floor", "ceiling"]] for found in (ours, theirs)))
    np.testing.assert_allclose(
        ours.categories, theirs.categories.div(theirs.categories.sum(axis=1), axis=0).astype(float)
    )
    assert ours.persons["persons"].sum() == 150
    assert list(ours.persons["weight"]) == list(theirs.persons["persons"])
    assert ours.refusals == ()


def score_fit(data, **keywords):
    return longirt.fit("total ~ week * arm + age + (1 | id)", data, model="score", method="ml", **keywords)


def test_the_unit_of_the_weights_changes_only_the_log_likelihood():
    small, large = (score_fit(survey().eval(f"w = w * {unit}"), weights="w") for unit in (1, 5000))
    pd.testing.assert_frame_equal(small.summary(), large.summary(), rtol=1e-5)
    assert large.loglik == pytest.approx(5000 * small.loglik)


def test_a_weight_of_zero_leaves_the_person_out(tmp_path):
    data = survey().eval("w = w * (id % 5 > 0)")
    fit = score_fit(data, weights="w")
    pd.testing.assert_frame_equal(fit.summary(), score_fit(data.query("w > 0"), weights="w").summary())
    assert set(fit.diagnostics.left_out["reason"]) == {"weight of 0"}
    assert fit.traits(data.drop(columns="w"))["estimate"].notna().all()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(longirt.load(tmp_path / "fit.nc").contrast("week"), fit.contrast("week"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("w - 2", "go down to -1"),
        ("w + week", "changes within persons"),
        ("w * (week > 0)", "changes within persons"),
        ("w.where(id > 2)", "no value in 'w' for 3 persons"),
        ("w * 0", "nothing to fit"),
        ("w / 0", "infinite"),
        ("arm", "not numbers"),
    ],
)
def test_faulty_weights_are_refused(values, message):
    with pytest.raises(LongirtError, match=message):
        score_fit(survey().eval(f"w = {values}", engine="python"), weights="w")


def test_what_would_be_wrong_is_refused():
    fit = score_fit(survey(), weights="w", arm="arm")
    calls = {
        "method='ml'": lambda: longirt.fit(ITEMS, survey(), weights="w"),
        "cluster='site'": lambda: longirt.fit(f"{ITEMS} + (1 | site)", survey(), weights="w", method="ml"),
        "likelihood ratios": lambda: longirt.compare(fit, fit),
        "AIC cannot": lambda: fit.aic,
        "leavers= cannot": lambda: fit.contrast("arm", leavers="jump-to-reference"),
        "name of one column": lambda: score_fit(survey(), weights=survey()["w"]),
    }
    for message, call in calls.items():
        with pytest.raises(LongirtError, match=message):
            call()
    assert "weighted by w" in repr(fit)


def test_the_science_items_have_mirts_weighted_fit(shared):
    case = extended_case(shared, "weights")
    data = pd.read_csv(shared / "data" / case["data"])
    weights = np.resize([2, 3, 1], len(data))
    fit = longirt.fit(case["formula"], data.assign(w=weights / weights.mean()), method="ml", **case["options"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.01)
    np.testing.assert_allclose(fit.summary("discrimination")["estimate"], case["discrimination"], atol=0.005)
