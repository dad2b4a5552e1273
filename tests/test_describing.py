import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import longirt
from tests.sites import site_trial

FORMULA = "q1:q6 ~ week * arm + age + (1 + week | id)"


def test_counts_made_by_hand():
    rows = [
        *[("a", "x", 0, 0, 0), ("a", "x", 1, 1, None), ("a", "x", 2, 2, 2)],
        *[("b", "x", 0, 1, 2), ("b", "x", 1, 9, 9), ("b", "x", 2, 0, 1)],
        *[("c", "x", 0, 0, 0), ("d", "y", 0, 2, 1), ("d", "y", 1, 2, 2)],
    ]
    data = pd.DataFrame(rows, columns=["id", "arm", "t", "q1", "q2"], index=[0] * 9)
    found = longirt.describe(data, items=["q1", "q2"], person="id", time="t", arm="arm", missing=9)
    assert found.persons.to_numpy().tolist() == [[3, 6, 2], [1, 2, 2]]
    expected = [[3, 0, 0], [1, 1, 1], [2, 0, 1], [1, 0, 0], [1, 0, 0], [0, 0, 1]]
    assert found.visits[["persons", "missed", "dropped_out"]].to_numpy().tolist() == expected
    assert_allclose(
        found.visits.loc["x", ["mean_total", "floor", "ceiling"]], [[1, 2 / 3, 0], [2, 0, 0], [2.5, 0, 0.5]]
    )
    assert_allclose(found.items[["answered", "skipped", "floor"]], [[8, 0, 3 / 8], [7, 1, 2 / 7]])
    assert found.categories.to_numpy().tolist() == [[3, 2, 3], [2, 2, 3]]
    assert not found.refusals


def test_item_rest_correlations_and_an_opposed_item():
    data = site_trial().assign(q2=lambda data: 3 - data.q2)
    found, items = longirt.describe(FORMULA, data), data.filter(like="q")
    assert_allclose(found.items["item_rest"], [items[q].corr(items.drop(columns=q).sum(axis=1)) for q in items])
    assert "'q2'" in found.notes[-1] and "mean_total" not in found.visits and not found.refusals
    assert "reverse=['q2']" in longirt.describe(FORMULA, data, model="liu-hedeker").refusals[0]


def test_several_faults_are_listed_at_once_and_the_first_is_fits():
    data = site_trial().astype({"week": "str"})
    data.loc[0, "q3"], data.loc[1, "arm"], data.loc[2, "week"], data.loc[3, "age"] = 99, "Drug", "six", 999
    found = longirt.describe(FORMULA, data, arm="arm")
    with pytest.raises(longirt.LongirtError) as refusal:
        longirt.fit(FORMULA, data, arm="arm")
    assert found.refusals[0] == str(refusal.value)
    assert [word in text for word, text in zip(["six", "Drug", "999", "q3"], found.refusals, strict=True)] == [True] * 4
    assert found.categories.loc["q3", "99"] == 1 and "item_rest" not in found.items
    assert repr(found).count("fit would refuse:") == 4


@pytest.mark.parametrize(
    ("formula", "change", "refusal"),
    [
        ("q1:q6 ~ wek + (1 | id)", {}, "nearest"),
        ("q1:q6 ~ week + (1 | ID)", {}, "nearest"),
        ("q1:q6 ~ (1 | id) + ar1(wek | id)", {}, "nearest"),
        ("q1 + q2 ~ 1", {}, "Two items"),
        (FORMULA, {"q1": np.nan}, "no responses"),
        (FORMULA, {"id": np.nan}, "No row is complete"),
        (FORMULA, {"week": np.nan}, "No row is complete"),
        (FORMULA, {"q1": lambda data: data.index / 7}, "different values"),
        (FORMULA, {"week": lambda data: pd.to_datetime(data.week * 10**15)}, "dates"),
    ],
)
def test_faulty_tables_are_still_described(formula, change, refusal):
    found = longirt.describe(formula, site_trial().assign(**change))
    assert refusal in found.refusals[0] and "q2" in repr(found)


def test_gaps_own_times_and_a_measured_score():
    data = site_trial().assign(
        week=lambda data: data.week + data.id / 200, total=lambda data: data.total + data.age / 7
    )
    data.loc[0, "id"] = np.nan
    found = longirt.describe("total ~ week + (1 | id)", data, model="score", method="reml")
    assert found.visits["persons"].tolist() == [(data.id.value_counts() >= n).sum() for n in (1, 2, 3, 4)]
    assert any("Left out 1 row" in note for note in found.notes) and not found.refusals


def test_a_gap_in_a_covariate_does_not_hide_the_time():
    formula = "q1:q6 ~ week + age + (1 | id)"
    gapped = site_trial().assign(age=lambda data: data.age.mask(data.index == 1))
    pd.testing.assert_frame_equal(*(longirt.describe(formula, data).visits for data in (gapped, site_trial())))


def test_visits_in_no_known_order_show_no_dropout():
    data = site_trial().assign(week=lambda data: data.week.map({0: "start", 2: "early", 6: "mid", 12: "end"}))
    assert "dropped_out" not in longirt.describe(data, items="q1:q6", person="id", time="week").visits


def test_traits_that_do_not_go_together():
    data = site_trial().assign(half=lambda data: data.week > 2)
    arguments = "a(q1:q3) + b(q4:q6) ~ week + (1 | id/half)", data
    with pytest.raises(longirt.LongirtError) as refusal:
        longirt.build(*arguments, person="id")
    assert longirt.describe(*arguments, person="id").refusals == (str(refusal.value),)


def test_reversing_an_item_of_one_trait_leaves_the_other_trait_checked():
    data = site_trial().assign(q2=lambda data: 3 - data.q2, q5=lambda data: 3 - data.q5)
    arguments = "a(q1:q3) + b(q4:q6) ~ week + (1 | id)", data
    assert "reverse=['q5']" in longirt.describe(*arguments, model="score", reverse=["q2"]).refusals[0]
    assert not longirt.describe(*arguments, model="score", reverse=["q2", "q5"]).refusals
    assert not longirt.describe(*arguments, model="score", reverse={"a": ["q2"], "b": []}).refusals


def test_an_item_that_was_reversed_twice_is_named():
    data = site_trial()
    assert any(
        "After reverse=" in note and "'q2'" in note for note in longirt.describe(FORMULA, data, reverse="q2").notes
    )
    assert not any(
        "reverse=" in note for note in longirt.describe(FORMULA, data.assign(q2=3 - data.q2), reverse="q2").notes
    )


def test_the_examples_of_the_manual(shared):
    answers = longirt.read(shared / "data/qsph.xpt")
    data = longirt.from_long(answers, person="USUBJID", visit="VISIT", item="QSTESTCD", response="QSSTRESN")
    found = longirt.describe("PHQ0101:PHQ0109 ~ QSDY + (1 | USUBJID)", data)
    assert not found.refusals and found.persons["persons"].item() == answers["USUBJID"].nunique()
    data = longirt.read(shared / "data/redcap_longitudinal_demo.csv", fill=["age", "sex"])
    data["event"] = data.groupby("study_id").cumcount()
    found = longirt.describe("pmq1:pmq4 ~ event + (1 | study_id)", data, categories=range(5))
    assert not found.refusals and found.items["answered"].tolist() == data.filter(like="pmq").count().tolist()
