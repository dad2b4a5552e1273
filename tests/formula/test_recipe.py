import json
from dataclasses import astuple

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longirt import LongirtError
from longirt.formula.design import Design, build_design
from longirt.formula.recipe import Recipe

TERMS = [
    "week * arm + age",
    "0 + site:arm + age:site",
    "bs(week, df=3) * arm",
    "bs(age, knots=[40, 50], degree=2, include_intercept=True)",
    "cr(age, df=3, constraints='center')",
    "poly(age, 3) + poly(week, 2, raw=True)",
    "center(age):scale(stress) + I(center(week)**2)",
    "C(week) + C(site, contr.sum) + C(arm, Treatment('drug'))",
    "C(site, contr.helmert, levels=['west', 'east', 'south', 'north'])",
    "np.sqrt(week) + log(age) + np.minimum(week, 8) + {(arm == 'drug') * week}",
]


def reloaded(recipe):
    return Recipe.from_dict(json.loads(json.dumps(recipe.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("terms", TERMS)
def test_columns_are_formulaics_before_and_after_saving(trial, terms):
    expected = formulaic.model_matrix(terms, trial, context={})
    design = build_design(f"q1:q4 ~ {terms}", trial, responses="score")
    assert design.recipe.fixed_names == tuple(expected.columns)
    assert_allclose(design.rows.fixed, expected, atol=1e-12)
    one_row = reloaded(design.recipe).predictors(trial.iloc[[6]].drop(columns=["id", "q1"]))
    assert_allclose(one_row.fixed, expected.iloc[[6]], atol=1e-12)


@pytest.mark.parametrize("spline", ["cr", "cs", "cc"])
def test_cubic_splines_lose_the_column_that_the_intercept_holds(trial, spline):
    ours = build_design(f"q1:q4 ~ {spline}(age, df=4) * arm", trial, responses="ordered").rows.fixed
    theirs = formulaic.model_matrix(f"0 + {spline}(age, df=4):arm", trial, context={})
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == np.linalg.matrix_rank(np.hstack([ours, theirs])) == 8


def test_odd_column_names_and_names_of_functions(trial):
    odd = trial.rename(columns={"week": "week no.", "age": "âge", "stress": "x", "arm": "C", "id": "my id"})
    terms = "sqrt(`week no.`) + I(âge^2) + exp(`x`) + C(C, Sum) + (1 | `my id`)"
    design = build_design(f"q1:q4 ~ {terms}", odd, responses="ordered")
    expected = [trial.week**0.5, trial.age**2, np.exp(trial.stress), np.where(trial.arm == "drug", -1, 1)]
    assert_allclose(design.rows.fixed[:, 1:].T, expected)


@pytest.fixture
def full(trial):
    return build_design(
        "q1:q4 ~ bs(week, df=3) * arm + (1 + week | id) + (1 | site)",
        trial.assign(id="patient " + trial.id.astype(str)),
        responses="ordered",
        arm="arm",
        randomized=True,
        item_effects={"q2": "C(week)"},
        person_scale="~ scale(age)",
    )


def test_a_saved_recipe_rebuilds_the_design_and_names_nobody(full):
    assert "patient" not in json.dumps(full.recipe.to_dict())
    again = Design.from_recipe(reloaded(full.recipe), full.frame)
    assert again.recipe == full.recipe
    assert again.person_ids.equals(full.person_ids)
    assert_array_equal(again.constraints, full.constraints)
    for ours, theirs in zip(astuple(again.rows), astuple(full.rows), strict=True):
        assert_array_equal(ours, theirs)


def test_new_data_may_be_one_visit_at_a_new_site(full):
    new = Design.from_recipe(full.recipe, full.frame.iloc[[5]].assign(id="new", site="harbour"))
    assert (new.rows.group.tolist(), new.person_ids.tolist()) == ([[-1]], ["new"])
    assert_allclose(new.rows.fixed, full.rows.fixed[[5]])
    assert_array_equal(new.rows.codes, full.rows.codes[[5]])


def test_a_grid_needs_no_items_or_ids(full):
    grid = pd.DataFrame({"week": [0, 4, 8], "arm": "drug", "age": 40})
    rows = full.recipe.predictors(grid)
    assert (rows.person.tolist(), rows.group.ravel().tolist()) == ([0, 1, 2], [-1, -1, -1])
    assert rows.codes.tolist() == [[-1] * 4] * 3
    assert np.isnan(rows.score).all()
    rows = full.recipe.predictors(grid.assign(id=["b", "a", "b"], site="north"))
    assert rows.person.tolist() == [1, 0, 1]
    assert set(full.group_levels[0][rows.group[:, 0]]) == {"north"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arm": "placebo"}, "'placebo' in 2 rows.*not seen.*'control', 'drug'"),
        ({"week": 5}, r"C\(week\).*not seen.*is 5"),
        ({"week": 20}, "no finite value.*is 20"),
        ({"age": "old"}, "'age' held numbers.*'old'"),
    ],
)
def test_new_values_that_the_fit_cannot_place(full, change, message):
    new = full.frame.head(2).assign(**change)
    with pytest.raises(LongirtError, match=message):
        full.recipe.predictors(new)
    with pytest.raises(LongirtError, match=message):
        Design.from_recipe(full.recipe, new)


def test_a_grid_may_have_no_gaps(full):
    with pytest.raises(LongirtError, match="'age' has a gap in 1 row"):
        full.recipe.predictors(full.frame.head(2).assign(age=[30, None]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "q1:q4 ~ print(week)"}, "do not allow"),
        ({"person_scale": "I(age.real)"}, "do not allow"),
        ({"item_effects": {"q1": "print(week)"}}, "do not allow"),
        ({"groups": 3}, "damaged"),
        ({"formula": "q1 ~ week", "item_effects": {}}, "saved items"),
    ],
)
def test_loading_checks_the_formula_again(full, change, message):
    with pytest.raises(LongirtError, match=message):
        Recipe.from_dict(full.recipe.to_dict() | change)


def test_lost_knots_are_not_learnt_from_new_data(full):
    with pytest.raises(LongirtError, match="cannot be computed"):
        Recipe.from_dict(full.recipe.to_dict() | {"state": {}}).predictors(full.frame)
