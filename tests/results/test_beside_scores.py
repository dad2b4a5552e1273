"""Numbers from R are nlme 3.1-170's and lme4 2.0.6's on `site_trial()`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import longirt
from tests.reference_cases import extended_case, reference_case
from tests.simulated import fitted, trial
from tests.sites import site_trial

GROWTH = "week * arm + age + (1 + week | id)"
NUMBERS = ["estimate", "se"]


def score_fit(terms=GROWTH, data=None, method="reml", **options):
    data = site_trial() if data is None else data
    return longirt.fit(f"q1:q6 ~ {terms}", data, model="score", method=method, arm="arm", **options)


@cache
def at_week_12():
    return score_fit().compare_with_scores("arm", at={"week": 12})


def row(table, analysis):
    return table.set_index("analysis").loc[analysis]


@pytest.mark.parametrize(
    ("randomized", "expected"),
    [
        (False, [[1.6183637, 0.6750938], [1.1284383, 0.7399384], [1.4112340, 0.7875852], [-0.6639212, 0.9166183]]),
        (True, [[0, 0], [0.0510193, 0.5877581], [0.3216185, 0.6432968], [-1.6300228, 0.8235035]]),
    ],
)
def test_the_mmrm_is_gls_with_an_unstructured_covariance(randomized, expected):
    """gls(total ~ visit + <drug at each visit> + age, corSymm(~ visit | id), varIdent(~ 1 | visit))."""
    table = score_fit(randomized=randomized).compare_with_scores("arm", analyses="MMRM")
    assert table["week"].tolist() == [0, 2, 6, 12]
    assert_allclose(table[NUMBERS], expected, atol=2e-4)
    assert randomized or table.results["MMRM"].loglik == pytest.approx(-1317.5762, abs=1e-3)


def test_the_mmrm_of_complete_data_is_a_t_test_at_each_visit():
    totals = trial().assign(total=lambda data: data.filter(like="q").sum(axis=1)).query("week == 8")
    test = stats.ttest_ind(*(totals.query("arm == @arm")["total"] for arm in ("drug", "placebo")))
    found = fitted().compare_with_scores("arm", at={"week": 8}, analyses="mmrm").iloc[0]
    assert_allclose(found[["lower", "upper", "p"]].tolist(), [*test.confidence_interval(), test.pvalue], rtol=1e-3)


@pytest.mark.parametrize(
    ("random", "reml", "ml", "estimate", "se"),
    [
        ("(1 + week | id) + (1 | site)", -1321.3014, -1314.6905, -0.3277564, 0.8678451),
        ("(1 | site/id)", -1329.1564, -1322.2284, -0.3147394, 0.7456298),
        ("(1 + week | id) + (1 | rater) + (1 | site)", -1247.0605, -1240.5473, -0.4399232, 0.7785745),
        ("(1 | id) + (1 + week | site)", -1329.1175, -1322.1900, -0.3091380, 0.7455862),
        ("(1 + week || id)", -1325.7723, -1318.7639, -0.3931055, 0.9021285),
    ],
)
@pytest.mark.filterwarnings("ignore:The model's standard errors look too small")
def test_nested_and_crossed_sites_agree_with_lme4(random, reml, ml, estimate, se):
    fit = score_fit(f"week * arm + age + {random}", method="ml")
    table = fit.compare_with_scores("arm", at={"week": 12})
    assert (fit.loglik, table.results["mixed"].loglik) == pytest.approx((ml, reml), abs=1e-3)
    assert row(table, "mixed")[NUMBERS].tolist() == pytest.approx([estimate, se], abs=2e-4)
    assert len(table.results["MMRM"].recipe.groups) == len(fit.recipe.groups)
    if fit.recipe.groups:
        assert "'site'" in row(table, "GEE")["note"] and np.isnan(row(table, "MixedLM")["estimate"])
    else:
        assert table.results["MixedLM"].llf == pytest.approx(reml, abs=1e-3)


def test_rows_are_what_statsmodels_gives_by_hand():
    data, table = site_trial().assign(late=lambda data: data.week - 12), at_week_12()
    formula = "total ~ late * arm + age"
    ends = data.query("week == 12").merge(data.query("week == 0")[["id", "total"]], on="id", suffixes=("", "0"))
    by_hand = {
        "MixedLM": smf.mixedlm(formula, data, groups="id", re_formula="week").fit(method="powell"),
        "GEE": smf.gee(formula, "id", data, cov_struct=sm.cov_struct.Exchangeable()).fit(),
        "ANCOVA": smf.ols("total ~ total0 + arm + age", ends).fit(),
    }
    for name, result in by_hand.items():
        expected = [result.params["arm[T.drug]"], *result.conf_int().loc["arm[T.drug]"]]
        assert row(table, name)[["estimate", "lower", "upper"]].tolist() == pytest.approx(expected, abs=3e-3)
    later = data.query("week > 0").groupby("id").size()
    assert table["persons"].tolist() == [150, 150, 150, len(later), len(ends), 150]
    assert table["rows"].tolist() == [len(data)] * 3 + [later.sum() + len(later), 2 * len(ends), len(data)]
    assert table.results["ANCOVA"][12].params["baseline"] == pytest.approx(by_hand["ANCOVA"].params["total0"])


def test_units_names_and_columns_that_follow_time_change_nothing():
    data = site_trial().assign(week=lambda data: data.week * 7e3, age=lambda data: data.age * 1e6)
    data = data.rename(columns={"age": "baseline", "week": "the time", "id": "total_"})
    fit = score_fit("`the time` * arm + I(baseline + 1) + (1 + `the time` | total_)", data)
    table = fit.compare_with_scores("arm", at={"the time": 84e3})
    assert_allclose(table[NUMBERS], at_week_12()[NUMBERS], atol=1e-3)
    fit = score_fit("root * arm + age + (1 + root | id)", site_trial().eval("root = week ** 0.5"), time="week")
    table = fit.compare_with_scores("arm", at={"week": 12}, analyses=["MMRM", "ANCOVA"])
    assert_allclose(table[NUMBERS], at_week_12()[NUMBERS].loc[[2, 4]], atol=1e-3)


def test_randomized_arms_and_change():
    table = score_fit(randomized=True).compare_with_scores("arm", at={"week": [0, 12]})
    assert (table.query("week == 0 and analysis not in ('ANCOVA', 'MMRM-change')")["estimate"] == 0).all()
    final = table.query("week == 12")
    assert row(final, "MixedLM")["estimate"] == pytest.approx(row(final, "mixed")["estimate"], abs=1e-4)
    change = score_fit().compare_with_scores("arm", at={"week": 12}, change=True, reference="drug")
    assert row(change, "MMRM")["estimate"] == pytest.approx(0.6639212 + 1.6183637, abs=2e-4)
    assert row(change, "ANCOVA")["estimate"] == pytest.approx(-row(at_week_12(), "ANCOVA")["estimate"])


@pytest.mark.parametrize(
    ("terms", "change", "at", "answered"),
    [
        ("arm", lambda data: data.query("week == 6"), None, ["mixed"]),
        (GROWTH, lambda data: data, {"week": 5}, ["mixed", "MixedLM", "GEE"]),
        (GROWTH, lambda data: data.eval("week = week * (1 + id / 999)"), {"week": 12.5}, ["mixed", "MixedLM", "GEE"]),
        (GROWTH, lambda data: data.query("week < 6"), {"week": 2}, ["mixed", "MMRM", "ANCOVA", "GEE"]),
    ],
)
def test_what_does_not_apply_gives_its_reason(terms, change, at, answered):
    table = score_fit(terms, change(site_trial())).compare_with_scores("arm", at)
    assert (
        table.dropna(subset="estimate")["analysis"].tolist() == answered == table["analysis"][table.note == ""].tolist()
    )


def test_the_mmrm_names_the_sparse_visits_that_it_leaves_out():
    extra = site_trial().query("week == 2").head(4).assign(week=[3, 3, 4, 4])
    data = pd.concat([site_trial(), extra])
    assert "visits=" in score_fit(data=data).compare_with_scores("arm", {"week": 12}, analyses="MMRM")["note"].item()
    fit = score_fit(data=data, visits=[0, 2, 3, 4, 6, 12])
    assert fit.compare_with_scores("week", analyses="MMRM").dropna()["level"].tolist() == [2, 6, 12]
    table = fit.compare_with_scores("arm", at={"week": 12})
    assert row(table, "MMRM")[NUMBERS].tolist() == pytest.approx([-0.6639212, 0.9166183], abs=2e-4)
    assert "week 3, 4" in row(table, "MMRM")["note"] and row(table, "mixed")["rows"] == row(table, "MMRM")["rows"] + 4


def test_the_mmrm_of_change_is_an_ancova_at_each_visit_of_complete_data():
    table = fitted("score").compare_with_scores("arm", analyses=["MMRM-change", "ANCOVA"]).set_index("analysis")
    numbers = [*NUMBERS, "df", "p"]
    assert_allclose(table.loc["MMRM-change", numbers], table.loc["ANCOVA", numbers], rtol=1e-3)
    assert table["note"].tolist() == ["The baseline is its covariate.", "", ""] * 2


def test_the_mmrm_of_change_matches_the_reference_in_both_layouts(shared):
    case = extended_case(shared, "mmrm")
    data, expected = pd.read_csv(shared / "data" / case["data"]), case["drug_minus_placebo_at_visit_7"]
    stacked = pd.concat([data, data.drop_duplicates("PATIENT").eval("HAMDTL17 = BASVAL").assign(VISIT=3)])
    for fit in (
        longirt.fit(case["formula"], data, **case["options"]),
        longirt.fit("HAMDTL17 ~ VISIT * THERAPY + (1 + VISIT | PATIENT)", stacked, **case["options"] | {"baseline": 3}),
    ):
        found = fit.compare_with_scores("THERAPY", {"VISIT": 7}, analyses="MMRM-change").iloc[0]
        assert found[NUMBERS].tolist() == pytest.approx([expected["estimate"], expected["kenward_roger_se"]], abs=2e-4)
        assert found["df"] == pytest.approx(expected["df"], abs=0.1)


def test_the_mmrm_of_change_falls_back_where_two_visits_share_nobody():
    data = site_trial().query("not (week == 2 and id % 4 < 2) and not (week == 6 and id % 4 >= 2)")
    table = score_fit(data=data, visits=[0, 2, 6, 12]).compare_with_scores("arm", {"week": 12}, analyses="MMRM-change")
    start = data.query("week == 0").set_index("id")["total"]
    later = data.query("week > 0").assign(start=lambda rows: rows["id"].map(start))
    peer = smf.mixedlm("total ~ C(week, Treatment(12)) * (arm + start) + age", later, groups="id").fit()
    assert table["estimate"].item() == pytest.approx(peer.params["arm[T.drug]"], abs=1e-3)
    assert "compound symmetry" in table["note"].item()


def test_a_wrong_question_is_refused():
    for arguments, message in [({"variable": "amr"}, "not a covariate"), ({"analyses": "GLM"}, "Choose from")]:
        with pytest.raises(longirt.LongirtError, match=message):
            fitted("score").compare_with_scores(**{"variable": "arm"} | arguments)


def test_an_item_fit_leads_with_its_own_contrast():
    table, own = fitted().compare_with_scores("arm"), fitted().contrast("arm")
    assert_allclose(row(table, "items")[NUMBERS], own[NUMBERS])
    assert_allclose(row(table, "mixed")["estimate"], fitted("score").contrast("arm")["estimate"], atol=1e-6)


def test_statsmodels_reaches_lme4s_maximum_where_its_own_start_does_not(shared):
    case, data = reference_case(shared, "ndss-score")
    fit = longirt.fit(case["formula"], data, **case["options"])
    table = fit.compare_with_scores("time", levels=[0, 1], analyses="MixedLM")
    assert table.results["MixedLM"].llf == pytest.approx(case["loglik"], abs=1e-3)
    assert table["estimate"].item() == pytest.approx(case["coef"]["time"], abs=1e-4)


def test_trends_of_liu_hedeker_are_its_summary():
    fit = fitted("liu-hedeker")
    table, own = fit.item_trends(), fit.summary("item_coef").xs("week", level="item_term")
    assert_allclose(table[["week", "week_se"]][:5], own[NUMBERS])
    means = trial("liu-hedeker").assign(mean=lambda data: data.filter(like="q").mean(axis=1))
    # With complete, balanced data a mixed model's coefficients are those of least squares.
    assert table.loc["mean score", "week"] == pytest.approx(smf.ols("mean ~ week * arm", means).fit().params["week"])


@pytest.mark.parametrize("model", ["graded", "irem"])
def test_otherwise_a_trend_is_the_traits_times_the_discrimination(model):
    fit = fitted(model)
    table, slope = fit.item_trends()[:5], fit.summary("discrimination")["estimate"]
    pd.testing.assert_series_equal(table["week"], slope * fit.summary("coef").estimate["week"], check_names=False)
    assert_allclose(table["Intercept"], -fit.summary("threshold")["estimate"].xs("0|1", level="cut"))
