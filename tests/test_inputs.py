"""Data as it really comes, all the way through a fit. The tables keep one shape, so that they share compiled code."""

from functools import cache

import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import longirt
from tests.simulated import CUTS, FORMULA, RUNS, TRUTH, every, sampled, trial

ITEMS = [f"q{k}" for k in range(1, 6)]
NUMBERS = ["estimate", "se"]


def fit(data, formula=FORMULA, method="ml", **options):
    return longirt.fit(formula, data, method=method, arm="arm", progress=False, **options)


@cache
def fitted(model="graded", method="ml"):
    return fit(trial(), method=method, model=model)


def in_layout(data, layout):
    if layout == "long":
        long = data.melt(["id", "arm", "week"], var_name="item")
        return longirt.from_long(long, person="id", visit="week", item="item", response="value")
    if layout == "wide":
        times = {f"v{n}": week for n, week in enumerate(sorted(data.week.unique()))}
        wide = data.assign(week=data.week.map({week: name for name, week in times.items()}))
        wide = wide.pivot(index=["id", "arm"], columns="week")
        wide = wide.set_axis(wide.columns.map("_".join), axis=1).reset_index()
        return longirt.from_wide(wide, person="id", pattern="{item}_{visit}", visit="week", visits=times)
    if layout == "polars":
        return polars.from_pandas(data).cast({"arm": polars.Enum(["placebo", "drug"])})
    return data


@pytest.mark.parametrize("model", ["graded", "score"])
@settings(max_examples=10, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**32 - 1),
    ids=st.sampled_from(["{}", "{:05d}", "person {}"]),
    offset=st.integers(-3, 5),
    dtype=st.sampled_from(["int8", "float64", "Int64", "str"]),
    unit=st.sampled_from([1 / 52, 7, 604_800]),
    layout=st.sampled_from(["rows", "long", "wide", "polars"]),
)
def test_order_labels_codes_units_and_layout_change_nothing(model, seed, ids, offset, dtype, unit, layout):
    rng, clean = np.random.default_rng(seed), fitted(model)
    names = {old: ids.format(new) for old, new in zip(range(1, 121), rng.permutation(120), strict=True)}
    data = trial().assign(id=trial().id.map(names), week=trial().week * unit, **(trial()[ITEMS] + offset).astype(dtype))
    data = data.iloc[rng.permutation(len(data)), rng.permutation(data.shape[1])]
    found = fit(in_layout(data.set_axis(rng.integers(9, size=len(data))), layout), model=model)
    assert found.loglik == pytest.approx(clean.loglik, abs=1e-4)
    slopes = ["week", "week:arm[T.drug]"]
    assert_allclose(
        found.summary("coef").loc[slopes, NUMBERS] * unit, clean.summary("coef").loc[slopes, NUMBERS], atol=1e-4
    )


@pytest.mark.parametrize("run", RUNS)
def test_a_posterior_does_not_depend_on_the_unit_of_time(run):
    found = sampled(FORMULA, trial().assign(week=trial().week * 1e6), arm="arm", **run)
    clean = fitted("graded", "nuts")
    scaled = found.summary("coef")[NUMBERS].mul([1e6, 1, 1e6], axis=0)
    expected = clean.summary("coef")
    assert clean.diagnostics.ess_bulk > 0.25 * clean.n_draws
    error = expected["se"] * np.sqrt(1 / found.diagnostics.ess_bulk + 1 / clean.diagnostics.ess_bulk)
    assert (scaled - expected[NUMBERS]).abs().le(4 * error, axis=0).all(axis=None)


def test_age_as_time():
    found, clean = fit(trial().assign(week=40 + trial().week / 52)), fitted()
    assert found.loglik == pytest.approx(clean.loglik, abs=1e-4)
    assert_allclose(found.summary("discrimination"), clean.summary("discrimination"), atol=1e-3)


@pytest.mark.parametrize("unused", [0, 1, 3])
def test_a_category_that_nobody_chose(unused):
    data = trial().replace({"q2": {unused: {0: 1, 1: 2, 3: 2}[unused]}})
    found = fit(data)
    assert found.diagnostics.converged and found.diagnostics.unused_categories == (f"{unused} on q2",)
    edges = np.r_[-np.inf, found.summary("threshold").loc["q2", "estimate"][["0|1", "1|2", "2|3"]], np.inf]
    assert edges[unused] == pytest.approx(edges[unused + 1])
    renumbered = data.assign(q2=data.q2.rank(method="dense") - 1)
    assert found.loglik == pytest.approx(fit(renumbered, categories={"q2": range(3)}).loglik, abs=1e-3)


def test_an_item_keyed_against_the_rest():
    data, slopes = trial().assign(q2=3 - trial().q2), fitted().summary("discrimination")["estimate"]
    signed = fit(data)
    assert_allclose(signed.summary("discrimination")["estimate"], slopes * [1, -1, 1, 1, 1], atol=1e-3)
    assert "'q2'" in repr(signed)
    with pytest.raises(longirt.LongirtError, match=r"reverse=\['q2'\]"):
        signed.contrast("arm")
    for options in ({"discrimination": "equal"}, {"model": "liu-hedeker"}, {"model": "irem"}, {"model": "score"}):
        with pytest.raises(longirt.LongirtError, match=r"reverse=\['q2'\]"):
            fit(data, **options)
    pd.testing.assert_frame_equal(fit(data, reverse=["q2"]).contrast("arm"), fitted().contrast("arm"), atol=1e-4)


@pytest.mark.parametrize("model", ["graded", "score"])
def test_a_variance_of_zero_is_a_boundary_and_no_failure(model):
    """Everyone's last visit repeats their first, so nobody has a slope of their own."""
    data = trial().copy()
    data.loc[data.week == 8, ITEMS] = data.loc[data.week == 0, ITEMS].to_numpy()
    found = fit(data, model=model)
    assert found.diagnostics.converged and "week by id is zero" in found.diagnostics.boundary[0]


@pytest.mark.parametrize(
    ("method", "run"),
    [("ml", {}), ("nuts", {"chains": 1, "draws": 40}), pytest.param("nuts", {}, marks=pytest.mark.study)],
)
def test_separation(method, run):
    message = "prior decides.*arm" if method == "nuts" else "no finite estimate.*arm"
    data = trial().assign(**trial()[ITEMS].mul(trial().arm == "placebo", axis=0))
    with pytest.warns(longirt.LongirtWarning) as caught:
        found = fit(data, method=method, **run)
    assert pd.Series([str(warning.message) for warning in caught]).str.contains(message).any()
    assert np.isfinite(found.summary("coef").loc["arm[T.drug]", "se"]) == (method == "nuts")


def test_floors_gaps_and_empty_rows():
    data = trial().astype(dict.fromkeys(ITEMS, float))
    data.loc[data.id == 1, ITEMS], data.loc[data.id == 2, ITEMS] = 0, 3
    data.loc[(data.id == 3) & (data.week > 0), ITEMS] = data.loc[data.week == 4, "q5"] = np.nan
    found = fit(data)
    assert (found.sizes.persons, found.sizes.responses) == (120, data[ITEMS].count().sum())
    assert found.loglik == fit(data.dropna(subset=ITEMS, how="all")).loglik
    traits = found.traits()
    assert np.isfinite(traits[["lower", "upper"]]).all(axis=None)
    means = traits.groupby("id")[NUMBERS].mean()
    assert (means["estimate"].idxmin(), means["estimate"].idxmax()) == (1, 2)
    assert (means["se"][[1, 2, 3]] > 1.2 * means["se"].median()).all()


def test_a_gap_in_a_covariate_is_counted_and_listed():
    data = trial().assign(week=trial().week.mask(trial().index.isin([4, 9])))
    with pytest.warns(longirt.LongirtWarning, match="Left out 2 rows") as caught:
        found = fit(data, model="score")
    assert len(caught) == 1 and found.diagnostics.left_out["row"].tolist() == [4, 9]


def test_two_visits_and_a_visit_factor_as_slope_are_one_model():
    data = trial().query("week != 4")
    slope, factor = fit(data, model="score"), fit(data, "q1:q5 ~ week * arm + (0 + C(week) | id)", model="score")
    assert slope.loglik == pytest.approx(factor.loglik, abs=1e-4) and "span the visits" in repr(slope)


@pytest.mark.parametrize("most", every([11, 41], study=[41]))
def test_items_with_two_and_many_categories(most):
    cuts = [np.linspace(-4, 4, most - 1), [0.0], *CUTS[2:]]
    data = longirt.simulate(FORMULA, longirt.schedule(120, (0, 4, 8)), **TRUTH["graded"] | {"threshold": cuts})
    found = fit(data)
    slopes = found.summary("discrimination")
    assert found.diagnostics.converged and found.recipe.coding.n_categories == (most, 2, 4, 4, 4)
    assert (abs(slopes["estimate"] - TRUTH["graded"]["discrimination"]) < 3 * slopes["se"]).all()


def test_an_unseen_level_in_a_prediction():
    with pytest.raises(longirt.LongirtError, match=r"'sham'.*has not seen"):
        fitted().predict(pd.DataFrame({"id": [1], "week": [0], "arm": ["sham"]}))


def test_a_missing_code_in_a_score():
    data = trial().assign(y=trial()[ITEMS].sum(axis=1))
    coded, empty = (data.assign(y=data.y.mask(data.index % 29 == 0, code)) for code in (999, np.nan))
    with pytest.raises(longirt.LongirtError, match=r"missing=\[999\]"):
        fit(coded, "y ~ week * arm + (1 | id)", model="score")
    fits = [fit(table, "y ~ week * arm + (1 | id)", model="score", missing=999) for table in (coded, empty)]
    assert fits[0].loglik == fits[1].loglik


@pytest.mark.parametrize("term", ["smoker", "C(smoker)"])
def test_a_covariate_labelled_as_no_answer(tmp_path, term):
    formula = f"q1:q5 ~ week * arm + {term} + (1 | id)"
    data = trial().assign(smoker=trial().id % 3)
    labels = {"smoker": {0: "No", 1: "Yes", 2: "Refused"}}
    pyreadstat.write_sav(data, tmp_path / "a.sav", variable_value_labels=labels)
    with pytest.raises(longirt.LongirtError, match=r"'smoker' has 2 in 120 rows.*na=\['Refused'\]"):
        fit(longirt.read(tmp_path / "a.sav"), formula, model="score")
    with pytest.warns(longirt.LongirtWarning, match="Left out 120 rows"):
        found = fit(longirt.read(tmp_path / "a.sav", na=["Refused"]), formula, model="score")
    assert found.loglik == pytest.approx(fit(data.query("smoker < 2"), formula, model="score").loglik)


def test_numbers_written_like_ids_are_a_slope_or_a_factor_only_on_request(tmp_path):
    trial().assign(week=trial().week.map("{:02.0f}".format)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(longirt.LongirtError, match=r"'00', '04', '08'.*numbers=\['week'\].*C\(week\)"):
        fit(longirt.read(tmp_path / "a.csv"), model="score")
    found = fit(longirt.read(tmp_path / "a.csv", numbers="week"), model="score")
    assert found.loglik == pytest.approx(fitted("score").loglik)


def test_rounded_ids_that_came_as_text():
    with pytest.raises(longirt.LongirtError, match="rounds a long id"):
        fit(trial().assign(id=(123_456_000_000 + 400_000 * trial().id).map("{:.5E}".format)), model="score")


@pytest.mark.parametrize(("positive", "negative"), [("{}", "({})"), ("{}", "{}-"), ("${}", "-${}"), ("{}%", "-{}%")])
def test_numbers_with_symbols_do_not_become_levels(positive, negative):
    balance = [(negative if number < 0 else positive).format(abs(number)) for number in trial().id % 30 - 20]
    with pytest.raises(longirt.LongirtError, match=r"'balance' holds.*numbers as text"):
        fit(trial().assign(balance=balance), "q1:q5 ~ week * arm + balance + (1 | id)", model="score")
