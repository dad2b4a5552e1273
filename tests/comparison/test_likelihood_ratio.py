import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import longirt
from longirt import LongirtError
from longirt.comparison.nesting import added_variances, is_nested
from tests.reference_cases import reference_fit
from tests.simulated import FORMULA, fitted, trial

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The model's standard errors look too small")]


def score(right, data=None, method="ml", **options):
    return longirt.fit(f"q1:q5 ~ {right}", trial() if data is None else data, model="score", method=method, **options)


def test_equal_discriminations_on_ndss(shared):
    fits = {"free": reference_fit(shared, "ndss")[1], "equal": reference_fit(shared, "ndss-equal")[1]}
    row = longirt.compare(fits).loc["free"]
    assert (row["against"], row["df"], row["test"]) == ("equal", 9, "chi-square")
    assert row["chi_square"] == pytest.approx(184.9, abs=0.05)


def test_sleepstudy_agrees_with_lme4s_anova(shared):
    data = pd.read_csv(shared / "data" / "sleepstudy.csv")
    terms = {"correlated": "(Days | Subject)", "intercept": "(1 | Subject)", "independent": "(Days || Subject)"}
    fits = {name: longirt.fit(f"Reaction ~ Days + {t}", data, model="score", method="ml") for name, t in terms.items()}
    table = longirt.compare(fits)
    # lme4: anova() of the three lmer fits with REML = FALSE. It makes no boundary correction.
    assert list(table.index) == ["intercept", "independent", "correlated"]
    np.testing.assert_allclose(table["aic"], [1802.08, 1762.00, 1763.94], atol=0.01)
    np.testing.assert_allclose(table["chi_square"][1:], [42.0754, 0.0639], atol=0.001)
    np.testing.assert_allclose(table["p_value"][1:], [8.782e-11 / 2, 0.8004], rtol=0.002)
    np.testing.assert_allclose(table["bic"] - table["aic"], (np.log(18) - 2) * np.array([4, 5, 6]))


def test_a_correlated_slope_gets_the_mixture_of_one_and_two_degrees_of_freedom():
    row = longirt.compare(score("week + (1 + week | id)"), score("week + (1 | id)")).iloc[1]
    assert row["test"] == "boundary mixture"
    assert row["p_value"] == pytest.approx(chi2.sf(row["chi_square"], [1, 2]).mean())


def test_a_variance_estimated_at_zero_has_a_p_value_of_one():
    noise = np.random.default_rng(0).normal(size=(40, 2))
    data = pd.DataFrame({"id": np.repeat(range(40), 2), "y": (noise - 0.9 * noise.mean(1, keepdims=True)).ravel()})
    table = longirt.compare([longirt.fit(f"y ~ {r}", data, model="score", method="ml") for r in ("1", "(1 | id)")])
    assert table["p_value"].iloc[1] == 1
    assert table["bic"].diff().iloc[1] == pytest.approx(np.log(40), abs=1e-4)


def test_models_that_are_not_nested_get_no_test():
    table = longirt.compare(score("arm + (1 | id)"), score("C(week) + (1 | id)"))
    assert table["p_value"].isna().all()
    assert table["test"].iloc[1] == "none: not nested"


GROWTH, SCORE = "week * arm + (1 + week | id)", {"model": "score"}
EQUAL, COMMON = {"discrimination": "equal"}, {"thresholds": "common"}
ANCHORS = {"anchors": {"q1": (1.2, [-1.5, -0.4, 0.8])}}
TWO_ANCHORS = {"anchors": ANCHORS["anchors"] | {"q2": (1.6, [-1.0, 0.0, 0.9])}}
RANDOMIZED = {"randomized": True, "arm": "arm", "heterogeneity": False}
NESTINGS = [  # the small model, the large one, and the variances added or None if they are not nested
    ("week + (1 | id)", {}, "C(week) + (1 | id)", {}, 0),
    ("I(week / 52) + (1 | id)", {}, GROWTH, {}, 1),
    ("arm + (1 | id)", {}, "C(week) + (1 | id)", {}, None),
    ("week", {}, GROWTH, {}, 2),
    (GROWTH, RANDOMIZED, GROWTH, {}, 0),
    ("week * arm + (1 | id)", {}, GROWTH, RANDOMIZED, None),
    ("week + (week || id)", {}, "C(week) + (I(week - 4) || id)", {}, None),
    ("week + (1 | id)", SCORE, "week + (1 | site) + (1 | id)", SCORE, 1),
    ("week + (1 | site) + (1 | id)", SCORE, GROWTH, SCORE, None),
    (GROWTH, SCORE, "week * arm + (0 + C(week) | id)", SCORE, 0),
    ("week + (1 | id)", SCORE, "week + (0 + C(week) || id)", SCORE, None),
    (GROWTH, EQUAL, GROWTH, {}, 0),
    (GROWTH, EQUAL, GROWTH, COMMON, None),
    ("week + (1 | id)", COMMON, GROWTH, EQUAL, None),
    (GROWTH, {}, GROWTH, {"item_effects": {"q2": "week"}}, 0),
    (GROWTH, {"item_effects": {"q1": "week"}}, GROWTH, {"item_effects": {"q2": "week + arm"}}, None),
    (GROWTH, COMMON, GROWTH, {"model": "liu-hedeker"}, None),
    (GROWTH, COMMON | EQUAL, GROWTH, {"model": "liu-hedeker"}, 0),
    (GROWTH, {"model": "partial-credit"}, GROWTH, {"model": "nominal"}, 0),
    (GROWTH, {}, GROWTH, {"model": "nominal"}, None),
    (GROWTH, {}, GROWTH, {"model": "irem"}, None),
    (GROWTH, {"model": "irem"}, GROWTH, {"model": "irem", "person_scale": "~ arm"}, 0),
    (GROWTH, ANCHORS, GROWTH, {}, 0),
    (GROWTH, TWO_ANCHORS, GROWTH, ANCHORS, 0),
    ("week + (1 | id)", {}, GROWTH, ANCHORS, None),
]


@pytest.mark.parametrize(("small", "small_options", "large", "large_options", "variances"), NESTINGS)
def test_nesting(small, small_options, large, large_options, variances):
    data = trial().assign(site=lambda table: table["id"] % 7)
    small = longirt.build(f"q1:q5 ~ {small}", data, **small_options)
    large = longirt.build(f"q1:q5 ~ {large}", data, **large_options)
    assert (added_variances(small, large) if is_nested(small, large) else None) == variances
    assert not is_nested(large, small)


def test_reversing_an_item_or_reordering_items_leaves_the_data_the_same():
    other = longirt.fit(FORMULA.replace("q1:q5", "q5 + q1:q4"), trial(), method="ml", reverse=["q2"])
    assert longirt.compare(fitted(), other)["loglik"].diff().iloc[1] == pytest.approx(0, abs=0.01)


def test_reml_compares_variances_only():
    small, large = (score(right, method="reml") for right in ("week + arm + (1 | id)", "arm + week + (week | id)"))
    assert longirt.compare(small, large)["df"].iloc[1] == 2
    for right in ("week + (1 | id)", "I(week / 52) + arm + (1 | id)"):
        with pytest.raises(LongirtError, match="different fixed effects"):
            longirt.compare(small, score(right, method="reml"))


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: score(GROWTH, trial().iloc[1:]), {}, "different rows, 360 and 359"),
        (lambda: score(GROWTH, trial(seed=2)), {}, "different rows or responses"),
        (lambda: score(GROWTH, method="reml"), {}, "different methods"),
        (lambda: score(GROWTH, score="mean"), {}, "sum and their mean"),
        (fitted, {"by": "person"}, "likelihoods of different data"),
        (lambda: score(GROWTH), {"by": "response"}, "needs posteriors"),
        (lambda: score(GROWTH), {"by": "visit"}, "by='visit' is not known"),
        (lambda: score(GROWTH), {"folds": 1}, "at least 2"),
        (trial, {}, "two or more results"),
    ],
)
def test_refusals(other, options, message):
    with pytest.raises(LongirtError, match=message):
        longirt.compare(fitted("score"), other(), **options)


def test_item_fits_to_other_responses_are_refused():
    with pytest.raises(LongirtError, match="different rows or responses"):
        longirt.compare(fitted(), longirt.fit(FORMULA, trial(seed=2), method="ml"))
