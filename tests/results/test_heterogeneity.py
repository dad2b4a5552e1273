"""Treatment that works unevenly. The trials are simulated here, and from no model that longirt has."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import longirt
from tests.results.sampled import sample
from tests.simulated import FORMULA, ITEM_MODELS, every, options, trial

pytestmark = pytest.mark.slow

WEEKS = np.array([0, 4, 8])
SLOPES, CUTS = np.array([2.6, 2.9, 1.1, 1.3, 1.6]), np.array([-1.8, 0.2, 2.0])
LAST = {"week": 8}


def responses(on_drug, rng, normal):
    """A third of the drug arm responds strongly, and the drug also eases the item q3 in everyone."""
    n, time = len(on_drug), WEEKS / 8
    slope = -0.8 + 0.5 * rng.normal(size=(n, 1))
    slope += on_drug[:, None] * (rng.normal(size=(n, 1)) if normal else -2.4 * (rng.random((n, 1)) < 1 / 3))
    logits = SLOPES * (0.8 * rng.normal(size=(n, 1)) + slope * time + 0.45 * rng.normal(size=(n, 3)))[..., None]
    logits[..., 2] -= 1.3 * on_drug[:, None] * time
    return ((logits + rng.logistic(size=logits.shape))[..., None] > CUTS).sum(-1)


@cache
def uneven(persons=120, normal=False):
    data = longirt.schedule(persons, WEEKS)
    answers = responses(np.arange(persons) % 2, np.random.default_rng(0), normal).reshape(-1, 5)
    return data.join(pd.DataFrame(answers, columns=[f"q{k}" for k in range(1, 6)]))


@cache
def fit_of(persons=120, **more):
    return longirt.fit(FORMULA, uneven(persons), **{"arm": "arm", "randomized": True, "method": "ml", **more})


def observed_difference(values):
    """With no dropout, the difference adjusted for baseline is unbiased, and shares most of a model's noise."""
    by_visit = values.to_numpy().reshape(-1, 3)
    design = np.column_stack([np.arange(len(by_visit)) % 2, np.ones(len(by_visit)), by_visit[:, 0]])
    return np.linalg.lstsq(design, by_visit[:, 2])[0][0]


def test_contrasts_follow_the_observed_ones_where_the_plain_models_do_not():
    items = uneven(3000).filter(like="q")
    total = fit_of(3000).contrast("arm", LAST)
    assert total["estimate"].item() == pytest.approx(observed_difference(items.sum(axis=1)), abs=total["se"].item())
    default, plain = (
        fit.contrast("arm", LAST, of="items") for fit in (fit_of(3000), fit_of(3000, heterogeneity=False))
    )
    observed = items.apply(observed_difference).to_numpy()
    np.testing.assert_array_less(abs(default["estimate"] - observed), default["se"])
    assert (abs(plain["estimate"] - observed) / default["se"]).max() > 4


def test_the_ratio_of_sds_is_recovered():
    """Where the responses to the drug are normal. Strong responders sink below the floor, which hides how far."""
    data = uneven(3000, normal=True)
    fit = longirt.fit(FORMULA, data, arm="arm", randomized=True, method="ml")
    found = fit.summary("change_sd_ratio").loc["drug"]
    assert found["estimate"] == pytest.approx(np.sqrt(1 + 1 / (0.5**2 + 2 * 0.45**2)), abs=3 * found["se"])


def test_the_fit_says_who_varies_more_and_which_item_moved():
    fit = fit_of(3000)
    assert fit.summary("change_sd_ratio").loc["drug", "lower"] > 1
    deviation = fit.summary("item_deviation")["estimate"].xs("week:arm[T.drug]", level=1) * 8
    common = SLOPES * SLOPES[2] / (SLOPES @ SLOPES)
    np.testing.assert_allclose(deviation, -1.3 * (np.eye(5)[2] - common), atol=0.25)
    text = " ".join(repr(fit).split())
    assert "times as much in drug as in placebo" in text
    assert "apart from the common effect: q3 (-1." in text


def test_means_shares_and_persons_match_sampled_persons():
    fit, data = fit_of(), uneven()
    samples = {arm: sample(fit, "graded", arm, WEEKS) for arm in ("placebo", "drug")}
    items = samples["drug"].items(fit).mean(-1) - samples["placebo"].items(fit).mean(-1)
    np.testing.assert_allclose(fit.contrast("arm", of="items")["estimate"], items.T.ravel(), atol=0.003)
    typical = [sample(fit, "graded", arm, WEEKS, typical=True).items(fit).sum(0)[2].mean() for arm in samples]
    assert fit.contrast("arm", LAST, typical=True)["estimate"].item() == pytest.approx(
        np.diff(typical).item(), abs=0.003
    )
    at_floor = np.prod([chances[2, :, 0] for chances in samples["drug"].chances.values()], axis=0).mean()
    assert fit.contrast("arm", LAST, at_most=0)["level_mean"].item() == pytest.approx(at_floor, abs=0.003)
    traits, effects = fit.traits(), fit.person_effects()
    for person, arm in ((1, "placebo"), (2, "drug")):
        weight = samples[arm].posterior(data[data["id"] == person])
        found = effects.loc[effects["id"] == person, "deviation"]
        np.testing.assert_allclose(found * [1, 8], samples[arm].effects @ weight * [1, 8], atol=0.03)
        change = np.diff(traits.loc[data["id"] == person, "estimate"])
        np.testing.assert_allclose(change, np.diff(samples[arm].trait @ weight), atol=0.03)


def test_randomized_arms_are_equal_at_baseline_in_every_respect():
    assert not fit_of().contrast("arm", {"week": 0}, of="items")["estimate"].any()
    assert not fit_of().contrast("arm", {"week": 0}, at_least=10)["estimate"].any()


def test_the_coding_of_time_changes_nothing():
    data = uneven().assign(year=lambda table: 2020 + table["week"] / 52)
    fit = longirt.fit(FORMULA.replace("week", "year"), data, arm="arm", baseline=2020, randomized=True, method="ml")
    found, expected = fit.contrast("arm", {"year": data["year"].max()}), fit_of().contrast("arm", LAST)
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], atol=0.003)


def test_groups_that_were_not_named_get_the_same_contrast():
    unnamed = fit_of(arm=None, randomized=False).contrast("arm", LAST)
    named = fit_of(randomized=False).contrast("arm", LAST)
    np.testing.assert_allclose(unnamed[["estimate", "se"]], named[["estimate", "se"]], atol=1e-6)
    assert "refit" in unnamed["note"].item()


def test_items_that_only_repeat_the_common_effect_say_so():
    plain = fit_of(randomized=False, heterogeneity=False).contrast("arm", LAST, of="items")
    assert plain["note"].str.contains("repeats the common effect").all()
    assert "note" not in fit_of().contrast("arm", LAST, of="items")


def test_a_saved_fit_and_a_simulation_keep_the_unevenness(tmp_path):
    fit = fit_of(3000)
    fit.save(tmp_path / "fit.nc")
    loaded = longirt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.contrast("arm", of="items"), fit.contrast("arm", of="items"))
    assert repr(loaded) == repr(fit)
    means, observed = (
        table.query("week == 8").groupby("arm", observed=True)["q3"].mean()
        for table in (longirt.simulate(fit), uneven(3000))
    )
    np.testing.assert_allclose(means, observed, atol=0.1)


def test_compare_tests_heterogeneity_and_otherwise_the_formulas():
    even, default = fit_of(3000, heterogeneity=False), fit_of(3000)
    row = longirt.compare({"even": even, "uneven": default}).loc["uneven"]
    assert (row["against"], row["df"]) == ("even", 2 + 2 * 4)
    assert row["chi_square"] == pytest.approx(2 * (default.loglik - even.loglik))
    free = longirt.compare({"randomized": fit_of(), "free": fit_of(randomized=False)}).loc["free"]
    assert (free["df"], free["test"]) == (1, "chi-square, of the formulas without heterogeneity")


@pytest.mark.parametrize("persons", every([10, 16, 24], study=[24]))
def test_few_persons_stay_near_the_plain_model(persons):
    fits = [fit_of(persons, heterogeneity=wanted, discrimination="equal") for wanted in (False, True)]
    plain, default = (fit.contrast("arm", LAST) for fit in fits)
    assert all(fit.diagnostics.converged for fit in fits)
    assert default["estimate"].item() == pytest.approx(plain["estimate"].item(), abs=plain["se"].item() / 2)


def test_the_sampler_agrees_with_maximum_likelihood():
    sampled, maximum = fit_of(method="nuts", progress=False), fit_of()
    assert sampled.diagnostics.converged
    found, expected = sampled.contrast("arm", LAST, of="items"), maximum.contrast("arm", LAST, of="items")
    np.testing.assert_array_less(abs(found["estimate"] - expected["estimate"]), expected["se"] / 4)
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.12)


@pytest.mark.study
@pytest.mark.parametrize("method", ["ml", "nuts"])
@pytest.mark.parametrize("model", ITEM_MODELS)
def test_every_family_stays_near_its_plain_fit_where_that_holds(model, method):
    fits = [
        longirt.fit(
            FORMULA, trial(model, 300), method=method, progress=False, **options(model) | {"heterogeneity": wanted}
        )
        for wanted in (False, True)
    ]
    plain, default = (fit.contrast("arm", LAST) for fit in fits)
    assert default["estimate"].item() == pytest.approx(plain["estimate"].item(), abs=plain["se"].item())
    assert fits[1].summary("change_sd_ratio").eval("lower < 1 < upper").all()


def test_derived_intervals_are_clustered_where_the_model_understates_them():
    """Persons differ in slope, and the formula says that they do not."""
    data = longirt.simulate(
        "y ~ week * arm + (1 + week | id)", longirt.schedule(300, range(10)), model="score", person_sd=[1, 0.5]
    )
    keywords = {"model": "score", "method": "reml", "arm": "arm"}
    with pytest.warns(longirt.LongirtWarning, match="look too small"):
        fit = longirt.fit("y ~ week * arm + (1 | id)", data, **keywords)
    slopes = data.groupby(["arm", "id"], observed=True).apply(lambda rows: np.polyfit(rows["week"], rows["y"], 1)[0])
    by_person = 9 * np.linalg.norm(slopes.groupby("arm", observed=True).sem())
    assert fit.contrast("arm", {"week": 9}, change=True)["se"].item() == pytest.approx(by_person, rel=0.01)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"heterogeneity": True}, "which column is the arm"),
        ({"heterogeneity": 1.5}, "True, False or names"),
        ({"heterogeneity": "weeks"}, "heterogeneity"),
        ({"heterogeneity": "week"}, "is not one"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(longirt.LongirtError, match=message):
        longirt.build(FORMULA, uneven(), **keywords)
