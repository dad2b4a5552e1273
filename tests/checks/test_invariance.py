import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import longirt
from longirt import LongirtError
from longirt.checks import invariance
from longirt.checks.estimated import rebuilt
from longirt.checks.tally import sum_by
from longirt.integration.posterior.given_the_rest import OWN, given_the_rest
from longirt.integration.posterior.likelihood import by_person_route
from tests import simulated
from tests.checks import faults

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=simulated.every([False, True], study=[True]), ids=["even", "heterogeneity"])
def shifted(request):
    data = faults.trial(0, shift=1.5, leave=True)
    return [faults.fit(data, heterogeneity=request.param, item_effects=freed) for freed in (None, {"q3": "week"})]


def test_the_screen_agrees_with_fitting_the_effect(shifted):
    fit, freed = shifted
    found, fitted = fit.invariance("week"), freed.summary("item_coef").iloc[0]
    assert found.items.query("flagged")["item"].tolist() == ["q3"]
    assert found.item_effects == {"q3": "week"}
    step = found.effects.set_index("item").loc["q3"]
    assert abs(step["estimate"] - fitted["estimate"]) < fitted["se"]
    assert step["se"] == pytest.approx(fitted["se"], rel=0.25)
    by_hand = [one.contrast("arm", at={"week": [12]})["estimate"].item() for one in shifted]
    np.testing.assert_allclose(found.contrast[["original", "estimate"]].iloc[0], by_hand, atol=0.005)


def test_the_intervals_take_a_level(shifted):
    usual, narrow = (shifted[0].invariance("week", confidence=level) for level in (0.95, 0.8))
    assert narrow.items.equals(usual.items)
    for name in ("effects", "contrast"):
        table = getattr(narrow, name)
        np.testing.assert_allclose((table["upper"] - table["estimate"]) / table["se"], norm.ppf(0.9), rtol=0.02)


def test_variables_screened_together_are_judged_as_each_is_alone(shifted):
    together = invariance.invariances(shifted[0], ["week", "arm"], refit=False, confidence=0.95)
    for name, found in together.items():
        alone = shifted[0].invariance(name, refit=False)
        pd.testing.assert_frame_equal(found.items, alone.items, rtol=1e-6)
        pd.testing.assert_frame_equal(found.effects, alone.effects, rtol=1e-6)


def test_heterogeneity_does_not_hide_a_shift():
    data = faults.trial(0, shift=1.5, leave=True)
    uneven, even = (faults.fit(data, heterogeneity=way).invariance("week", refit=False) for way in (True, False))
    assert uneven.items["flagged"].tolist() == even.items["flagged"].tolist() == [item == "q3" for item in faults.ITEMS]
    assert ((uneven.effects["estimate"] - even.effects["estimate"]).abs() < even.effects["se"]).all()


def test_without_arms_the_shift_is_split_from_the_change_in_the_trait():
    found = faults.fit(faults.trial(0, shift=3.0, leave=True), arm=None).invariance("week").contrast.iloc[0]
    assert (found["reference"], found["level"]) == (0, 12)
    # Three logits are about one point on an item whose thresholds lie 1.5 apart.
    assert 0.6 < found["estimate"] - found["trait_only"] < 1.5


def test_an_effect_that_is_in_the_fit_is_not_tested_again(shifted):
    items = shifted[1].invariance("week").items.set_index("item")
    assert items["p"].isna().tolist() == [False, False, True, False, False, False]
    assert not items["flagged"].any()


def test_a_large_difference_between_arms_spares_the_other_items():
    found = faults.fit(faults.trial(0, gap=2.5, leave=True)).invariance("arm", refit=False)
    assert found.items.query("flagged")["item"].tolist() == ["q3"]
    assert found.contrast is None


def test_habits_widen_the_intervals_of_item_effects():
    data = faults.trial(0, 40, habit=1.5, weeks=np.arange(18))
    fit = faults.fit(data, item_effects={"q3": "arm"}, heterogeneity=False)
    naive = float(fit.posterior["item_coef"].sel(item="q3").std())
    assert fit.summary("item_coef")["se"].item() > 2 * naive
    assert faults.fit(data, heterogeneity=False).invariance("arm", refit=False).effects["se"][2] > 2 * naive


def test_liu_hedeker_compares_each_items_own_trend_with_the_others():
    fit = simulated.fitted("liu-hedeker")
    found, trends = fit.invariance("week"), fit.summary("item_coef")["estimate"].xs("week", level=1)
    assert not found.items["flagged"].any()
    # Pooling the other items weights them by precision, which differs little between them here.
    np.testing.assert_allclose(found.effects["estimate"], (trends - trends.mean()) * 5 / 4, atol=0.015)
    with pytest.raises(LongirtError, match="only those can be compared"):
        fit.invariance("C(week)")


def test_refusals(shifted):
    with pytest.raises(LongirtError, match="not among the formula's fixed terms"):
        shifted[0].invariance("age")
    with pytest.raises(LongirtError, match="no terms that vary"):
        shifted[0].invariance("1")
    with pytest.raises(LongirtError, match="at least three items"):
        simulated.fitted("score").invariance("week")
    with pytest.raises(LongirtError, match="no anchor item"):
        faults.fit(faults.trial(0), item_effects=dict.fromkeys(faults.ITEMS, "week"))


@pytest.mark.parametrize(("fault", "kind"), [({"last_slope": 0.7}, "slope"), ({"last_cut": 1.2}, "thresholds")])
def test_a_changed_slope_or_threshold_is_found_and_only_a_slope_is_freed(fault, kind):
    found = [
        faults.fit(faults.trial(seed, **fault), heterogeneity=False).invariance("week", refit=False)
        for seed in range(4)
    ]
    right = [one for one in found if one.items["differs_in"].tolist() == ["", "", kind, "", "", ""]]
    assert len(right) > len(found) / 2
    assert all(one.discrimination_effects == ({"q3": "week"} if kind == "slope" else {}) for one in right)
    assert all(set(one.item_effects) <= set(one.discrimination_effects) for one in right)


def test_the_moved_contrast_is_that_of_a_fit_with_the_slope_freed():
    data = faults.trial(0, last_slope=0.7)
    found = faults.fit(data, heterogeneity=False).invariance("week")
    remedy = {"item_effects": found.item_effects, "discrimination_effects": found.discrimination_effects}
    freed = faults.fit(data, heterogeneity=False, **remedy)
    assert freed.summary("discrimination_coef").loc[("q3", "week"), "upper"] < 0
    assert found.contrast["estimate"].item() == pytest.approx(freed.contrast("arm", {"week": 12})["estimate"].item())


@pytest.mark.study
def test_a_freed_slope_is_recovered_and_explains_what_was_found():
    data = faults.trial(0, last_slope=0.7).assign(last=lambda rows: 1 * (rows["week"] == 12))
    formula = faults.FORMULA.replace("~", "~ last +")
    plain = faults.fit(data, formula, time="week", heterogeneity=False)
    found = plain.invariance("last")
    remedy = {"item_effects": found.item_effects, "discrimination_effects": found.discrimination_effects}
    freed = faults.fit(data, formula, time="week", heterogeneity=False, **remedy)
    effect = freed.summary("discrimination_coef").loc[("q3", "last")]
    assert abs(effect["estimate"] - (0.7 - 2.0) * np.sqrt(0.64 + 0.0025 * 56 + 0.25)) < 2 * effect["se"]
    assert not freed.invariance("last").items["flagged"].any()
    assert found.contrast["estimate"].item() == pytest.approx(freed.contrast("arm", {"week": 12})["estimate"].item())
    assert longirt.compare({"plain": plain, "freed": freed})["p_value"].min() < 1e-6


def test_a_trait_that_spreads_out_is_no_change_in_the_items():
    found = faults.fit(faults.trial(0, last_spread=1.6), heterogeneity=False).invariance("week")
    assert not found.items["flagged"].any()


def test_items_that_drift_far_apart_are_all_tested():
    truth = simulated.TRUTH["graded"] | {"item_coef": {"week": [-0.6, -0.3, 0.0, 0.3, 0.6]}}
    data = longirt.simulate(simulated.FORMULA, longirt.schedule(120, (0, 4, 8)), **truth)
    found = faults.fit(data, simulated.FORMULA, heterogeneity=False).invariance("week", refit=False)
    assert found.items["p"].notna().all()
    assert found.items["flagged"].any()


def test_nothing_is_freed_when_every_item_shifts(monkeypatch):
    monkeypatch.setattr(invariance.Screen, "p_values", lambda *_: np.array([1e-9, 0.5, 0.5]))
    found = simulated.fitted().invariance("week")
    assert found.items["flagged"].all()
    assert (found.item_effects, found.discrimination_effects, found.contrast) == ({}, {}, None)
    assert "item_effects" not in found.statement


def test_answers_given_the_rest_add_up_to_the_likelihoods_gradient():
    fit = simulated.fitted()
    data, point = rebuilt(fit).data, fit.estimate.point
    chances, moves = given_the_rest(fit.structure, point, data)
    chosen = *np.indices(data.response.shape), data.response
    by_row = (moves[chosen][..., OWN:] / chances[chosen][..., None]).reshape(len(data.person), -1)
    expected = by_person_route(fit.structure, data).scores(point, 1)[1][:, -point.item.size :]
    np.testing.assert_allclose(sum_by(data.person, len(expected), by_row), expected, atol=0.01)
