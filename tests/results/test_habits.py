"""Persons' lasting habits on items: both engines, and every result against persons sampled in NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import longirt
from longirt.comparison.loo import loo_by_person
from longirt.integration.posterior.habits import by_general_route, habit_scores
from longirt.online import AdaptiveTest
from longirt.results.core.refit import rebuilt
from tests.reference_cases import extended_case
from tests.results.sampled import sample
from tests.simulated import FORMULA, ITEM_MODELS, TRUTH, fitted, options

pytestmark = pytest.mark.slow

WITH_HABITS = f"{FORMULA} + (1 | id:item)"
WEEKS, HABIT_SD = (0, 4, 8), [1.6, 0.8, 1.3, 1.8, 1.1]


@cache
def trial(model="graded"):
    return longirt.simulate(WITH_HABITS, longirt.schedule(120, WEEKS), model=model, habit_sd=HABIT_SD, **TRUTH[model])


@cache
def fit_of(formula=WITH_HABITS, method="ml", model="graded"):
    return longirt.fit(formula, trial(model), method=method, progress=False, **options(model))


@cache
def persons(arm):
    return sample(fit_of(), "graded", arm, WEEKS, size=2**18)


def total_chances(sampled, visit):
    """[person, total]"""
    found = np.ones((sampled.trait.shape[1], 1))
    for chances in sampled.chances.values():
        found = sum(np.pad(found, ((0, 0), (c, 3 - c))) * chances[visit, :, c, None] for c in range(4))
    return found


def test_the_reference_fit(shared):
    case = extended_case(shared, "habits")
    fit = longirt.fit(case["formula"], pd.read_csv(shared / "data" / case["data"]).query(case["query"]), method="ml")
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.5)
    for name in ("discrimination", "habit_sd"):
        found = fit.summary(name)
        np.testing.assert_array_less(abs(found["estimate"] - case[name]), found["se"] / 10)


def test_the_sampler_agrees_with_maximum_likelihood():
    sampled, maximum = fit_of(method="nuts"), fit_of()
    assert sampled.diagnostics.converged
    found, expected = sampled.summary(), maximum.summary()
    np.testing.assert_array_less(abs(found["estimate"] - expected["estimate"]), expected["se"])
    np.testing.assert_array_less(
        abs(maximum.summary("habit_sd")["estimate"] - HABIT_SD), 3 * maximum.summary("habit_sd")["se"]
    )
    loo = loo_by_person(sampled, n_draws=100).sum()
    assert loo["elpd_loo"] == pytest.approx(-maximum.aic / 2, abs=5)


@pytest.mark.study
@pytest.mark.parametrize("model", ITEM_MODELS)
@pytest.mark.filterwarnings("ignore::longirt.LongirtWarning")
def test_every_family_finds_its_habits_by_both_engines(model):
    maximum, sampled = (fit_of(method=method, model=model).summary("habit_sd") for method in ("ml", "nuts"))
    np.testing.assert_array_less(abs(sampled["estimate"] - HABIT_SD), 3.5 * sampled["se"])
    np.testing.assert_array_less(abs(sampled["estimate"] - maximum["estimate"]), 1.5 * sampled["se"])


def test_means_and_shares_of_change():
    fit, drug = fit_of(), persons("drug")
    found = fit.contrast("arm", {"week": 8}, of="items")
    np.testing.assert_allclose(found["level_mean"], drug.items(fit)[:, 2].mean(-1), atol=0.002)
    both = total_chances(drug, 0).T @ total_chances(drug, 2) / drug.trait.shape[1]
    share = fit.contrast("arm", {"week": 8}, fall_points=4)
    assert share["level_mean"].item() == pytest.approx(np.tril(both, -4).sum(), abs=0.005)
    table = fit.score_table()
    assert table["share"] @ table["total"] == pytest.approx(trial().filter(like="q").sum(axis=1).mean(), abs=0.15)


def test_persons_traits_expected_totals_and_changes():
    fit, data = fit_of(), trial()
    traits, totals, changes = fit.traits(), fit.predict(), fit.change(of="total").set_index("id")
    for person, arm in ((1, "placebo"), (2, "drug")):
        rows, sampled = data["id"] == person, persons(arm)
        weight, expected = sampled.posterior(data[rows]), sampled.items(fit).sum(0)
        np.testing.assert_allclose(np.diff(traits.loc[rows, "estimate"]), np.diff(sampled.trait @ weight), atol=0.05)
        np.testing.assert_allclose(totals.loc[rows, "estimate"], expected @ weight, atol=0.15)
        assert changes.loc[person, "estimate"] == pytest.approx((expected[2] - expected[0]) @ weight, abs=0.15)


def test_an_adaptive_test_expects_a_persons_habits():
    fit, sampled = fit_of(), persons("drug")
    history = trial().query("id == 2 and week < 8")
    test = AdaptiveTest(fit, today={"week": 8}, history=history)
    weight = sampled.posterior(history)
    before = test.estimate
    test.record("q4", 3)
    updated = weight * sampled.chances["q4"][2, :, 3]
    assert test.estimate - before == pytest.approx(sampled.trait[2] @ (updated / updated.sum() - weight), abs=0.05)


def test_check_finds_habits_names_the_term_and_passes_with_it():
    found = fit_of(FORMULA).check()
    assert "item_over_time" in found.misfits
    assert f"longirt.fit({WITH_HABITS!r}" in found.statement
    assert fit_of().check().misfits == ()


def test_the_score_for_habits_is_that_of_the_general_route():
    fit = fit_of(FORMULA)
    arguments = fit.structure, fit.estimate.point, rebuilt(fit).data
    nested, general = habit_scores(*arguments)[0], by_general_route(*arguments)[0]
    np.testing.assert_allclose(nested, general, atol=0.05 * general.std())


def test_shares_of_change_add_habits_only_where_the_data_have_them():
    added, stated = (fit.contrast("arm", {"week": 8}, fall_points=4) for fit in (fit_of(FORMULA), fit_of()))
    assert "adds (1 | id:item)" in added["note"].item()
    assert added["level_mean"].item() == pytest.approx(stated["level_mean"].item(), abs=1e-6)
    assert "note" not in fitted().contrast("arm", {"week": 8}, fall_points=4)


def test_power_from_a_pilot_adds_them_too():
    found = longirt.power(fit_of(FORMULA), effect=-2, persons=120, replications=1, analyses="mixed", progress=False)
    assert "(1 | id:item)" in repr(found)


def test_saving_comparing_and_the_scores(tmp_path):
    fit = fit_of()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(longirt.load(tmp_path / "fit.nc").traits(), fit.traits())
    row = longirt.compare({"without": fit_of(FORMULA), "with": fit}).loc["with"]
    assert (row["against"], row["df"], row["test"]) == ("without", 5, "boundary mixture, conservative")
    mixed = [one.compare_with_scores("arm", {"week": 8}, analyses="mixed") for one in (fit, fit_of(FORMULA))]
    pd.testing.assert_frame_equal(*mixed)


@pytest.mark.parametrize(
    ("terms", "rows", "message"),
    [
        ("(1 | id) + (1 + week | id:item)", "week >= 0", "without slopes"),
        ("(1 | id:item)", "week >= 0", "a term of their own"),
        ("(1 | id) + (1 | arm:item)", "week >= 0", "to be the persons"),
        ("(1 | id/item)", "week == 0", "twice"),
    ],
)
def test_refusals(terms, rows, message):
    with pytest.raises(longirt.LongirtError, match=message):
        longirt.build(f"q1:q5 ~ 1 + {terms}", trial().query(rows))
