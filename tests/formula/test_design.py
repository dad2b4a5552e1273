from dataclasses import astuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longirt import LongirtError, LongirtWarning
from longirt.formula.design import Design, build_design
from longirt.formula.recipe import Recipe

ITEMS = ["q1", "q2", "q3", "q4"]
GROWTH = "week * arm + (1 + week | id)"


def build(terms, data, responses="ordered", **options):
    return build_design(f"q1:q4 ~ {terms}", data, responses=responses, **options)


def assert_same(rows, expected):
    for ours, theirs in zip(astuple(rows), astuple(expected), strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_the_arrays_of_a_trial(trial):
    design = build(GROWTH, trial)
    recipe, rows = design.recipe, design.rows
    drug = trial.arm == "drug"
    assert recipe.fixed_names == ("Intercept", "week", "arm[T.drug]", "week:arm[T.drug]")
    assert_array_equal(rows.fixed.T, [np.ones(160), trial.week, drug, trial.week * drug])
    assert_array_equal(rows.person_design, rows.fixed[:, :2])
    assert_array_equal(rows.codes, trial[ITEMS])
    assert_array_equal(design.person_ids[rows.person], trial.id)
    assert (recipe.person, recipe.time, recipe.baseline, recipe.variables) == ("id", "week", 0, ("week", "arm"))
    assert recipe.levels == {"arm": ("control", "drug")}
    assert list(design.frame) == ["id", "week", "arm", *ITEMS]
    assert np.isnan(rows.score).all()
    assert design.left_out.empty
    assert design.constraints.shape == (0, 4)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(id=table.id.map("{:05}".format)),
        lambda table: table.assign(id=pd.Categorical(table.id, range(200, 0, -1))),
        lambda table: table.astype({"id": float, "week": "Int64", "arm": "string"}),
        lambda table: table.astype(object),
        lambda table: table.assign(arm=pd.Categorical(table.arm, ["unused", "control", "drug"])),
        lambda table: table.set_axis(["same"] * len(table)),
        lambda table: table.set_index(["id", "week"], drop=False),
        lambda table: table[table.columns[::-1]],
        pl.from_pandas,
    ],
)
def test_storage_changes_nothing(trial, change):
    data = change(trial)
    design, expected = build(GROWTH, data, time="week"), build(GROWTH, trial)
    assert design.recipe.fixed_names == expected.recipe.fixed_names
    assert_same(design.rows, expected.rows)
    assert isinstance(data, pl.DataFrame) or design.frame.index.equals(data.index)


def test_row_order_changes_nothing_and_the_input_is_untouched(trial):
    terms = "visit * arm + poly(age, 2) + (1 | site/id)"
    shuffled = trial.sample(frac=1, random_state=0)
    before = shuffled.copy()
    assert_same(build(terms, shuffled).rows, build(terms, trial).rows.take(shuffled.index))
    pd.testing.assert_frame_equal(shuffled, before)


def test_leading_zeros_and_case_tell_persons_apart(trial):
    ids = trial.id.astype(str).replace({"101": "007", "102": "7", "103": "ab", "104": "AB"})
    design = build(GROWTH, trial.assign(id=ids))
    assert len(design.person_ids) == 40
    assert design.person_ids[design.rows.person].tolist() == ids.tolist()


@pytest.mark.parametrize(
    ("labels", "baseline"),
    [
        (["WEEK 0", "WEEK 4", "WEEK 8", "WEEK 16"], "WEEK 0"),
        (["Baseline", "3 months", "6 months", "12 months"], "Baseline"),
        (["Day -7", "Day -1", "Day 2.5", "Day 10"], None),
        (["Month 3", "Month 12", "Week 1", "Week 2"], None),
        (["end", "middle", "post", "pre"], None),
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_visits_as_text(trial, labels, baseline, dtype):
    recipe = build("visit + (1 | id)", trial.assign(visit=pd.Series(labels * 40, dtype=dtype))).recipe
    assert (recipe.levels["visit"], recipe.baseline) == (tuple(labels), baseline)


def test_age_as_time_has_no_baseline(trial):
    recipe = build("age + I(age**2) + (age | id)", trial.assign(age=trial.age + trial.week / 52)).recipe
    with pytest.raises(LongirtError, match="'age' has no responses at a time 0"):
        recipe.require("baseline")


@pytest.mark.parametrize(
    ("terms", "person", "time"),
    [
        ("week + stress + (week | id)", "id", "week"),
        ("week * age + (1 | site) + (1 | id)", "id", "week"),
        ("week + (0 + arm || id)", "id", "week"),
        ("week + stress + (1 | id)", "id", None),
        ("week + (week + stress | id)", "id", None),
        ("week", None, None),
    ],
)
def test_roles(trial, terms, person, time):
    recipe = build(terms, trial).recipe
    assert (recipe.person, recipe.time) == (person, time)
    if time is None:
        with pytest.raises(LongirtError, match="time="):
            recipe.require("time")


@pytest.mark.parametrize(
    ("terms", "blocks"),
    [
        ("(week || id)", ((0,), (1,))),
        ("(1 | id) + (0 + week | id)", ((0,), (1,))),
        ("(week | id) + (0 + stress | id)", ((0, 1), (2,))),
        ("(0 + visit | id)", ((0, 1, 2, 3),)),
        ("(1 | id) + (0 + visit || id)", ((0,), (1,), (2,), (3,), (4,))),
    ],
)
def test_blocks(trial, terms, blocks):
    assert build(terms, trial).recipe.person_blocks == blocks


def test_ids_that_start_again_at_each_site(trial):
    trial = trial.assign(id=(trial.id - 101) % 10)
    nested = build("week + (1 | site/id)", trial)
    assert nested.person_ids[nested.rows.person].tolist() == list(zip(trial.site, trial.id, strict=True))
    assert (nested.recipe.person, len(nested.person_ids)) == ("id", 40)
    assert_array_equal(nested.group_levels[0][nested.rows.group[:, 0]], trial.site)
    crossed = build("week + (1 | site) + (1 | id)", trial)
    assert len(crossed.person_ids) == 10
    assert "(1 | site/id)" in crossed.notes[-1]


def test_groups_without_person_effects(trial):
    design = build("week + (week || site) + (1 | visit)", trial, person="id")
    assert (design.recipe.person_names, len(design.person_ids)) == ((), 40)
    assert [(group.name, group.columns, group.blocks) for group in design.recipe.groups] == [
        ("site", (0, 1), ((0,), (1,))),
        ("visit", (2,), ((2,),)),
    ]
    assert_array_equal(design.rows.group_design.T, [np.ones(160), trial.week, np.ones(160)])


def test_gaps_leave_rows_out_with_one_warning(trial):
    gapped = trial.astype({"id": "Int64"})
    gapped.loc[[3, 9], "age"] = np.nan
    gapped.loc[20, "arm"] = " "
    gapped.loc[30, "id"] = pd.NA
    gapped.loc[[9, 50], ITEMS] = np.nan
    terms = "bs(age, df=4) + arm + (1 | id)"
    with pytest.warns(LongirtWarning, match="3 rows with responses") as caught:
        design = build(terms, gapped)
    assert len(caught) == 1
    assert dict(design.left_out.to_numpy().tolist()) == {
        3: "gap in 'age'",
        9: "gap in 'age'",
        20: "gap in 'arm'",
        30: "gap in 'id'",
        50: "no responses",
    }
    assert (len(design.frame), design.position[~design.answered].tolist()) == (160, [50])
    assert_same(design.used, build(terms, trial.drop([3, 9, 20, 30, 50])).rows)


@pytest.mark.parametrize("time", ["visit", "C(week)", "bs(week, df=3)"])
def test_a_visit_that_nobody_answered_changes_nothing(trial, time):
    empty = trial[trial.week == 0].assign(week=24, visit="WEEK 24", **dict.fromkeys(ITEMS, np.nan))
    design = build(f"{time} + (1 | id)", pd.concat([trial, empty]))
    assert_same(design.rows, build(f"{time} + (1 | id)", trial).rows)
    assert "40 rows" in design.notes[-1]
    assert_array_equal(Design.from_recipe(design.recipe, design.frame).position, design.position)


def test_item_models_keep_their_intercept(trial):
    design = build("0 + arm", trial)
    assert design.recipe.fixed_names == ("Intercept", "arm[T.drug]")
    assert "intercept was kept" in design.notes[0]
    assert build("0 + arm", trial, "score").recipe.fixed_names == ("arm[control]", "arm[drug]")


def test_scores_are_prorated(trial):
    trial.loc[0, ITEMS] = [3, 2, np.nan, np.nan]
    trial.loc[1, ITEMS] = [3, np.nan, np.nan, np.nan]
    design = build(GROWTH, trial, "score")
    assert_allclose(design.rows.score, [10, np.nan, *trial[ITEMS].sum(axis=1)[2:]])
    assert design.left_out.to_numpy().tolist() == [[1, "too few items for a score"]]


@pytest.mark.parametrize("terms", [GROWTH, "week + stress + (1 | id)", "week"])
def test_an_item_absent_from_a_visit_stops_only_a_score(trial, terms):
    trial["q2"] = trial.q2.mask(trial.week == 8)
    assert build(terms, trial).answered.all()
    with pytest.raises(LongirtError, match="'q2'"):
        build(terms, trial, "score")


def test_scores_of_one_column_and_of_fractions(trial):
    trial.loc[0, "stress"] = -99
    single = build_design("stress ~ week", trial, responses="score", missing=-99)
    fractional = build("week", trial.assign(q1=trial.q1.replace(1, 1.5)), "score", score="mean")
    assert_allclose(single.rows.score, [np.nan, *trial.stress[1:]])
    assert_allclose(fractional.rows.score, fractional.frame[ITEMS].mean(axis=1))
    for design in (single, fractional):
        assert (design.recipe.coding, design.rows.codes.shape) == (None, (160, 0))
        again = Design.from_recipe(Recipe.from_dict(design.recipe.to_dict()), design.frame.head(1))
        assert_same(again.rows, design.rows.take([0]))


def test_item_effects_and_person_scale(trial):
    design = build(GROWTH, trial, item_effects={"q3": "week + arm", "q1": "~ 0 + arm"}, person_scale="~ age")
    assert design.recipe.item_terms == ("arm[T.drug]", "week")
    assert design.recipe.item_mask == ((True, False), (False, False), (True, True), (False, False))
    assert_array_equal(design.rows.item_design.T, [trial.arm == "drug", trial.week])
    assert design.recipe.scale_names == ("age",)
    assert_array_equal(design.rows.scale_design[:, 0], trial.age)


def test_a_repeated_time_is_refused_unless_the_formula_separates_it(trial):
    twice = pd.concat([trial, trial.iloc[[5]].assign(stress=9)])
    for options in ({"time": "week"}, {}):
        with pytest.raises(LongirtError, match="id=102 week=4"):
            build(GROWTH, twice, **options)
    assert len(build(GROWTH + " + stress", twice, time="week").rows) == 161


@pytest.mark.parametrize("form", [lambda dates: dates, lambda dates: dates.dt.date, lambda dates: dates.astype(str)])
def test_dates_are_refused_with_a_line_that_works(trial, form):
    data = trial.assign(date=form(pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * trial.week + trial.id, unit="D")))
    with pytest.raises(LongirtError, match="elapsed time") as refusal:
        build("date + (1 | id)", data)
    exec(str(refusal.value).split("place: ")[1], {"data": data, "pandas": pd})
    assert_array_equal(data["days"], 7 * trial.week)


def test_real_values_are_not_taken_for_missing_codes(trial):
    old = trial.assign(age=trial.age.mask(trial.id == 101, 99), change=(10 * trial.stress).round().replace(1, -9))
    assert build("age + change", old, missing=-9).rows.fixed[0, 1] == 99
    assert build("age", old, missing={"q1": 99}).rows.fixed[0, 1] == 99
    assert build(GROWTH, trial[trial.week.isin([0, 4, 8])], missing=[8, 9]).rows.fixed[:, 1].max() == 8
    assert "C(sex)[T.99]" in build("C(sex)", trial.assign(sex=[1, 2] * 79 + [99, 99])).recipe.fixed_names


def test_large_units_and_two_visits_are_not_refused(trial):
    data = trial.assign(year=2015 + trial.week / 4, income=trial.age * 1e7)
    assert len(build("year + I(year**2) + income + (year + I(year**2) | id)", data).recipe.person_names) == 3
    assert len(build(GROWTH, trial[trial.week < 8]).recipe.person_names) == 2


@pytest.mark.parametrize(
    ("terms", "columns", "options", "message"),
    [
        ("wek", {}, {}, "'wek'.*nearest.*'week'"),
        ("week + (1 | ID)", {}, {}, "'ID'.*nearest.*'id'"),
        ("week", {}, {"arm": "group"}, "arm column 'group'"),
        ("arm", {"arm": ["Drug", "drug", "drug ", "control"] * 40}, {}, "'Drug' / 'drug' / 'drug '"),
        ("arm", {"arm": ["médic", "me\u0301dic", "médic.", "control"] * 40}, {}, "spells 1 value"),
        ("week + age", {"week": ["weeks", *"048" * 53], "age": lambda t: t.age.mask(t.index == 0)}, {}, "'weeks'"),
        ("week * arm", {"arm": lambda t: t.arm.mask(t.index == 1, "contorl")}, {}, "only one row has 'contorl'"),
        ("(1 | id)", {"id": [7, "7", 8, 9] * 40}, {}, "7 / '7'"),
        ("age", {"age": lambda t: t.age.astype(str).mask(t.id == 101, "?")}, {}, r"numbers as text, beside '\?'"),
        ("week", {"week": lambda t: t.week.astype(str).mask(t.index == 5, "four")}, {}, "beside 'four' in 1 row"),
        ("sex", {"sex": ["0", "1"] * 79 + ["?", "x"]}, {}, "beside '.', 'x' in 2 rows"),
        ("C(week)", {"week": lambda t: t.week.astype(str).mask(t.index == 5, "#DIV/0!")}, {}, "spreadsheet error"),
        ("arm", {"arm": lambda t: t.arm.mask(t.id == 101, "#REF!")}, {}, "'#REF!' in 4 rows"),
        ("age", {"age": lambda t: t.age.mask(t.id == 101, 999)}, {}, "'age' has 999 in 4 rows.*missing code"),
        ("age", {"age": lambda t: t.age.mask(t.id < 120, -9)}, {}, "'age' has -9 in 76 rows"),
        ("age", {"age": lambda t: t.age.mask(t.id == 101, 99)}, {"missing": [99]}, "'age' has 99.*by item"),
        ("sex", {"sex": [1, 2] * 79 + [9, 9]}, {"missing": "9"}, "'sex' has 9 in 2 rows"),
        ("age", {"age": lambda t: t.age.mask(t.id == 101, np.inf)}, {}, "infinite in 4 rows"),
        ("age", {"age": np.nan}, {}, "No row is complete.*'age'"),
        ("age", {"age": [[1]] * 160}, {}, "one value per cell"),
        ("week", {"week": lambda t: pd.to_timedelta(t.week, unit="D")}, {}, "Timedelta"),
        ("log(week)", {}, {}, "no finite value in 40 rows.*is 0"),
        ("log(arm)", {}, {}, "needs numbers"),
        ("poly(week, 4)", {}, {}, "4 distinct values"),
        ("bs(age, df=1000000000)", {}, {}, "limit"),
        ("C(stress):C(age)", {}, {}, "6,.*limit"),
        ("(C(stress) | id)", {}, {}, "limit is 40"),
        ("C(arm, Treatment('sham'))", {}, {}, "sham"),
        ("week + days + age", {"days": lambda t: 7 * t.week}, {}, "'days' is collinear with 'week',"),
        ("age", {"age": 3e6}, {}, "'age' is the same in every row"),
        ("arm", {"arm": "drug"}, {}, "only the level 'drug'"),
        ("(week + days | id)", {"days": lambda t: 7 * t.week}, {}, r"In \(week \+ days \| id\), 'days' is collinear"),
        ("(week + I(week**2) | id)", {"week": [0, 1, 0, 1] * 40}, {}, "collinear"),
        ("(arm | id)", {}, {}, r"cannot identify.*\(arm \| id\)"),
        ("(1 | id) + (week | id)", {}, {}, "each have 'Intercept'"),
        ("(1 | id) + (1 | site)", {"site": "north"}, {}, "'site' has only one level"),
        ("(1 | id) + (1 | twin)", {"twin": lambda t: -t.id}, {}, "person="),
        ("(1 | id) + (1 | id:week)", {}, {"person": "id"}, "within the person"),
        ("id + (1 | id)", {}, {}, "marks persons"),
        ("q1", {}, {}, "both a response and a covariate"),
        ("week", {}, {"item_effects": {"q7": "week"}}, "'q7'"),
        ("week", {}, {"item_effects": dict.fromkeys(ITEMS, "week")}, "'week' on every item.*anchor"),
        ("week", {}, {"item_effects": dict.fromkeys(ITEMS, "week") | {"q1": "visit"}}, "anchor"),
        ("week", {"q1": lambda t: t.q1.where(t.week == 4)}, {"item_effects": {"q1": "week"}}, "'q1'.*the same"),
        ("week", {}, {"item_effects": {"q1": "week"}, "responses": "score"}, "item model"),
        ("(1 | id)", {}, {"person_scale": "~ week"}, "'week' changes within 40 persons"),
        ("week", {"q1": lambda t: 3 - t.q1}, {"responses": "score"}, "reverse="),
        ("week", {"DTYPE": ["", "", "", "LOCF"] * 40}, {}, "imputed"),
    ],
)
def test_refusals(trial, terms, columns, options, message):
    with pytest.raises(LongirtError, match=message):
        build(terms, trial.assign(**columns), **options)


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("q1", {"responses": "score"}),
        ("q1:q3", {"responses": "score"}),
        ("q1:q3", {"responses": "ordered", "item_types": {"q1": "count"}}),
    ],
)
def test_a_value_label_in_missing_stands_for_its_code(left, options):
    blank = pd.DataFrame({f"q{step}": np.arange(60) // step % 4 for step in (1, 2, 3)}, dtype=float)
    blank.loc[:4, "q1"] = np.nan
    coded = blank.fillna(4)
    coded.attrs["value_labels"] = {"q1": {4: "Too ill"}}
    expected = build_design(f"{left} ~ 1", blank, **options)
    found = build_design(f"{left} ~ 1", coded, missing=["too ill"], **options)
    for design in (found, Design.from_recipe(found.recipe, blank.fillna(4))):
        np.testing.assert_array_equal(design.rows.score, expected.rows.score)
        counts = design.recipe.outcome.count_responses(design.frame)
        np.testing.assert_array_equal(counts, blank[list(design.recipe.items)].count(axis=1))


def test_accents_that_look_alike_are_shown_apart_and_the_advice_joins_them(trial):
    data = trial.assign(town=np.resize(["Z\u00fcrich", "Zu\u0308rich", "Bern"], len(trial)))
    with pytest.raises(LongirtError, match=r"Z.xfcrich' / 'Zu.u0308rich") as refusal:
        build("town", data)
    exec(str(refusal.value).split("as in ")[1].split(", or rename")[0], {"data": data})
    assert build("town", data).recipe.levels["town"] == ("bern", "z\u00fcrich")
