"""Ranked options, their comparison between fits, and partial-credit scores, on simulated tests."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import longirt
from tests import simulated

FORMULA = "q1:q8 ~ 1"
SLOPES = np.array([[-1.0, -0.3, -0.3, 1.6], [1.5, -1.1, 0.1, -0.5]] * 4)
KEY = ["D", "A"] * 4


def answers(seed, slopes=SLOPES, intercepts=0.0, persons=800):
    """Drawn apart from longirt, as the largest of the logits plus Gumbel noise."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(persons, 1, 1)) * slopes + intercepts + rng.gumbel(size=(persons, *slopes.shape))
    return pd.DataFrame(np.array(list("ABCD"))[logits.argmax(-1)], columns=[f"q{n + 1}" for n in range(len(slopes))])


def fit_to(data, **options):
    return longirt.fit(FORMULA, data, **{"model": "nominal", "method": "ml", "progress": False, **options})


@cache
def keyed():
    return fit_to(answers(0), key=KEY)


def test_table_agrees_with_the_posterior_and_the_data():
    fit = keyed()
    table = fit.rank_options().set_index(["item", "option"])
    summary = fit.summary("option_slope").loc[table.index].drop(columns="p")
    np.testing.assert_allclose(table[summary.columns], summary, atol=1e-9)
    rows = table.loc["q2"]
    assert list(rows.index) == list("ACDB")
    assert list(rows["rank"]) == [1, 2, 3, 4]
    np.testing.assert_allclose(rows["share"], answers(0)["q2"].value_counts(normalize=True)[rows.index])
    assert rows["ranking"].iloc[0] == "A > C > D > B"
    assert list(rows["outranks"]) == ["C, D, B", "D, B", "B", ""]
    first, second = fit.posterior["option_slope"].sel(item="q1", option=table.loc["q1"].index[1:3]).to_numpy()[0].T
    tied = table.loc["q1"].iloc[1]
    assert tied["p_outranks_next"] == pytest.approx(ndtr((first - second).mean() / (first - second).std()), abs=0.03)
    pooled = np.sqrt((first.var() + second.var()) / 2)
    assert tied["hedges_g"] == pytest.approx((first.mean() - second.mean()) / pooled, rel=1e-2)


def test_the_intervals_take_a_level():
    other = fit_to(answers(1), key=KEY)
    for table in (keyed().rank_options(confidence=0.8), keyed().compare_rankings(other, confidence=0.8)):
        np.testing.assert_allclose(ndtr((table["upper"] - table["estimate"]) / table["se"]), 0.9, atol=0.002)


@pytest.mark.parametrize(
    ("rule", "column", "cuts"), [("probability", "p_outranks_next", (0.8, 0.975)), ("hedges", "hedges_g", (0.5, 1.3))]
)
def test_signs_follow_the_stated_cuts(rule, column, cuts):
    for _, rows in keyed().rank_options(rule=rule).groupby("item"):
        assert rows.to_string().encode("cp1252")  # as a Windows console must
        signs = ["=" if value < cuts[0] else ">=" if value < cuts[1] else ">" for value in rows[column].iloc[:-1]]
        assert rows["ranking"].iloc[0].split()[1::2] == signs


@pytest.mark.parametrize("misconception", [0.0, 2.5])
def test_without_a_key_the_right_answer_comes_first(misconception):
    """The lowest option may be far the most popular, as on a concept inventory before teaching."""
    data = answers(1, intercepts=misconception * (SLOPES.min(1, keepdims=True) == SLOPES))
    assert list(fit_to(data).rank_options(by="item")["top"]) == KEY


def test_a_wrong_key_is_flagged():
    items = fit_to(answers(0), key=["B", *KEY[1:]]).rank_options(by="item")
    assert list(items["item"][items["key_flagged"]]) == ["q1"]
    assert items["p_key_outranked"][0] > 0.99


@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_options_of_the_lowest_few_get_wide_intervals_and_no_runaway_slope(method):
    data = answers(2, persons=300)
    lowest = (data == KEY).sum(axis=1).sub(data.eq(["A", "B"] * 4).sum(axis=1)).sort_values().index
    for count in (1, 2, 3):
        data.loc[lowest[:count], f"q{count}"] = "E"
    table = fit_to(data, method=method).rank_options()
    rare = table[table["option"] == "E"]
    assert list(rare["count"]) == [1, 2, 3]
    assert rare["estimate"].abs().max() < 5
    assert (rare["upper"] - rare["lower"]).between(2, 8).all()
    assert list(table.loc[table["rank"] == 1, "option"]) == KEY


def test_nested_logit_ranks_its_key_among_the_distractors():
    nested = fit_to(answers(0), model="nested-logit", key=KEY)
    assert list(nested.rank_options(by="item")["top"]) == KEY
    slopes = nested.rank_options().set_index(["item", "option"])["estimate"]
    own = nested.summary("option_slope")["estimate"]
    assert slopes["q2", "C"] - slopes["q2", "B"] == pytest.approx(own["q2", "C"] - own["q2", "B"])
    assert not keyed().compare_rankings(nested)["exceeds_error"].any()


def test_items_with_different_options_under_a_growth_formula():
    table = simulated.fitted("nominal").rank_options()
    assert list(table.groupby("item").size()) == [4, 4, 4, 3, 3]
    assert list(table.loc[table["rank"] == 1, "option"]) == list(map(str, simulated.OPTIONS["key"]))


def test_comparison_finds_a_swap_and_ignores_the_unit():
    changed = 1.5 * SLOPES  # a more varied group
    changed[1, [1, 2]] = changed[1, [2, 1]]
    other = fit_to(answers(3, changed), key=KEY)
    pairs = keyed().compare_rankings(other)
    assert set(pairs.loc[pairs["exceeds_error"], "item"]) == {"q2"}
    swap = pairs.set_index(["item", "option", "versus"]).loc["q2", "C", "B"]
    assert swap["swapped"]
    assert swap["estimate"] == pytest.approx(2.4, abs=3 * swap["se"])
    items = keyed().compare_rankings(other, by="item")
    assert list(items.loc[items["swapped_beyond_error"] > 0, "item"]) == ["q2"]
    assert items["other_ranking"][1] == "A > B > D > C"


def test_comparison_turns_an_opposite_trait_round():
    upside_down = fit_to(answers(0), key=["A", "B"] * 4)
    with pytest.warns(longirt.LongirtWarning, match="opposite ways"):
        pairs = keyed().compare_rankings(upside_down)
    np.testing.assert_allclose(pairs["other_gap"], pairs["gap"], atol=0.01)


def test_scores_add_up_the_credits():
    fit, new = keyed(), answers(4, persons=4).set_axis(list("wxyz"))
    new.loc["w"], new.loc["x", "q1"], new.loc["y"] = KEY, None, None
    slopes = fit.summary("option_slope")["estimate"].unstack()
    credit = slopes.sub(slopes.min(axis=1), axis=0).div(np.ptp(slopes.to_numpy(), axis=1), axis=0)
    scores = fit.option_scores(new)
    assert scores.loc["w"].tolist() == pytest.approx([8, 8, 8])
    assert scores.loc["x", "score"] == pytest.approx(sum(credit.loc[cell] for cell in new.loc["x"].dropna().items()))
    assert list(scores["answered"]) == [8, 7, 0, 8]
    assert np.isnan(scores.loc["y", "score"])
    own, trait = fit.option_scores(), fit.traits()["estimate"]
    assert own["score"].corr(trait) > own["correct"].corr(trait)


def test_refusals():
    with pytest.raises(longirt.LongirtError, match="model='nominal'"):
        simulated.fitted("graded").rank_options()
    with pytest.raises(longirt.LongirtError, match="rule='g'"):
        keyed().rank_options(rule="g")
    with pytest.raises(longirt.LongirtError, match="too few options in common"):
        keyed().compare_rankings(simulated.fitted("nominal"))


@pytest.mark.study
def test_comparison_raises_few_false_alarms():
    """The same items, in two groups that differ in size and spread."""
    rows = [
        fit_to(answers(seed), key=KEY).compare_rankings(
            fit_to(answers(1000 + seed, 1.3 * SLOPES, persons=600), key=KEY)
        )
        for seed in range(100)
    ]
    alarms = np.mean([pairs["exceeds_error"].any() for pairs in rows])
    covered = pd.Series([(pairs["lower"] * pairs["upper"] <= 0).mean() for pairs in rows])
    print(f"{alarms=} covered={covered.mean():.3f}")
    assert alarms < 0.05 + 2 * np.sqrt(0.05 * 0.95 / len(rows))
    assert covered.mean() == pytest.approx(0.95, abs=3 * covered.sem())
