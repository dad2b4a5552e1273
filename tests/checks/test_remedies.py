"""Each misfit comes with a call, and the call mends it. Data are simulated."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import longirt
from longirt.checks.advice import advice
from longirt.checks.remedies import Remedies
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import occasions
from tests import simulated
from tests.checks import faults

OPENINGS = {
    "totals": "Totals differ",
    "items": "Items are off",
    "persons": "gave unlikely answers",
    "item_pairs": "Items agree",
    "item_over_time": "Answers resemble",
}


def advised(checks, misfit, formula):
    """The formula and the keywords of the call on that misfit's line."""
    (line,) = (line for line in checks.statement.splitlines() if OPENINGS[misfit] in line)
    stub = SimpleNamespace(fit=lambda first, *_, **keywords: (formula if first is ... else first, keywords))
    return eval(re.search(r"longirt\.fit\(.*\)", line)[0], {"longirt": stub})


ITEM_FAULTS = {
    "items": ({"shift": 2.5}, r"item_effects=\{'q3': '(C\(week\)|week)'\}"),
    "item_pairs": ({"second": 2.0}, r"testlets=\[\['q1', 'q2'\]"),
    "totals": ({"bend": 0.8}, r"'q1:q6 ~ C\(week\) \* arm \+ \(1 \+ week \| id\)'"),
    "item_over_time": ({"habit": 1.5}, r" \+ \(1 \| id:item\)'"),
}


@pytest.mark.parametrize("refit", [False, pytest.param(True, marks=pytest.mark.study)])
@pytest.mark.parametrize("misfit", ITEM_FAULTS)
def test_a_fault_in_the_items_gets_its_term(misfit, refit):
    fault, call = ITEM_FAULTS[misfit]
    data = faults.trial(0, leave=True, **fault)
    checks = faults.fit(data, heterogeneity=False).check()
    assert re.search(call, checks.statement)
    formula, keywords = advised(checks, misfit, faults.FORMULA)
    assert not refit or misfit not in faults.fit(data, formula, heterogeneity=False, **keywords).check().misfits


def scores(fault):
    rng = np.random.default_rng(0)
    data = longirt.schedule(200, range(5))
    person, week = data["id"].to_numpy(), data["week"].to_numpy()
    own = rng.normal(size=201)[person]
    noise = rng.normal(size=len(data))
    added = {
        "a bend": 1.5 * (week == 2),
        "slopes": own * week,
        "steadiness": noise * np.expm1(own),
        "an arm's effect": 0.7 * week * (data["arm"] == "drug"),
    }
    return data.assign(y=rng.normal(size=201)[person] + noise + added[fault])


@pytest.mark.parametrize(
    ("fault", "terms", "expected"),
    [
        ("a bend", "week * arm", "y ~ C(week) * arm + (1 | id)"),
        ("slopes", "C(week) * arm", "y ~ C(week) * arm + (1 + week | id)"),
        ("an arm's effect", "C(week)", "y ~ C(week) + (1 | id) + C(week) * arm"),
    ],
)
def test_the_call_mends_a_scores_totals(fault, terms, expected):
    data, formula = scores(fault), f"y ~ {terms} + (1 | id)"
    assert advised(faults.fit(data, formula, model="score").check(), "totals", formula) == (expected, {})
    assert "totals" not in faults.fit(data, expected, model="score").check().misfits


def test_a_remedy_that_reml_cannot_take_changes_the_method():
    formula = "y ~ week * arm + (1 | id)"
    checks = faults.fit(scores("steadiness"), formula, model="score", method="reml").check()
    assert advised(checks, "persons", formula)[1] == {"visit_scale": "~ (1 | id)", "method": "ml"}


def test_a_remedy_that_the_model_refuses_is_passed_over():
    fit = simulated.fitted()
    anchored = replace(fit, options=replace(fit.options, anchors={"q1": (1.2, simulated.CUTS[0] / 1.2)}))
    first, second = (advice(one, Remedies(one, one, occasions(one)).for_persons()) for one in (fit, anchored))
    assert first.endswith("longirt.fit(..., model='irem').")
    assert second == "No option mends that."


@pytest.mark.parametrize(
    ("item", "formula"),
    [
        ("q4", "mood(q1:q3) + worry(q4:q6) ~ week + (1 | id) + (1 | id:item)"),
        ("(total)", "q4:q6 ~ week + (1 | id) + ar1(week | id)"),
    ],
)
def test_a_subscales_remedy_keeps_the_other_traits_unless_they_forbid_it(item, formula):
    model = longirt.build("mood(q1:q3) + worry(q4:q6) ~ week + (1 | id)", faults.trial(0))
    whole = unfitted(model, {name: unfitted(part) for name, part in model.parts.items()})
    part = whole.subscales["worry"]
    text = advice(
        whole, Remedies(part, whole, occasions(part)).for_time(pd.DataFrame({"item": [item], "flagged": True}))
    )
    assert text.endswith(f"longirt.fit({formula!r}, ...).")
    assert ("alone" in text) == (item == "(total)")


def unfitted(model, subscales=None):
    """Advice needs no estimates."""
    estimate = SimpleNamespace(method="nuts", n_parameters=model.n_parameters)
    return Fitted(
        model.specification, estimate, model.options, model.design, (), None, {}, (), subscales=subscales or {}
    )
