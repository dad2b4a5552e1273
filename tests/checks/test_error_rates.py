"""How often the checks fire, with a fault and without. Run with `-s` to see the counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, chi2

import longirt
from tests import simulated
from tests.checks import faults

pytestmark = pytest.mark.study
TABLES = ["totals", "items", "item_pairs", "item_over_time"]


def counts(label, outcomes):
    table = pd.DataFrame(outcomes)
    print(f"\n{label}, of {len(table)}: {table.sum().round(2).to_dict()}", flush=True)
    return table.sum()


def alarms(fit):
    found = fit.check()
    at_five = {f"{name} at 5%": getattr(found, name)["p_adjusted"].min() < 0.05 for name in TABLES}
    failed = {name: name in found.misfits for name in [*TABLES, "persons"]}
    return {"any": bool(found.misfits), **failed, **at_five, "share of persons": found.persons["flagged"].mean()}


def at_most(n, rate=0.05):
    return binom.ppf(0.995, n, rate)


@pytest.mark.parametrize("leave", [True, False])
def test_checks_are_quiet_on_clean_data(leave):
    found = counts(
        f"clean, leave={leave}", [alarms(faults.fit(faults.trial(seed, leave=leave))) for seed in range(100)]
    )
    assert found["any"] <= at_most(100)


@pytest.mark.parametrize(
    ("fault", "size", "table"),
    [
        ("shift", 1.5, "items"),
        ("second", 1.2, "item_pairs"),
        ("echo", 0.6, "item_over_time"),
        ("erratic", 0.15, "persons"),
        ("bend", 0.4, "totals"),
    ],
)
def test_each_check_fires_on_its_fault(fault, size, table):
    samples = (faults.trial(seed, leave=fault != "erratic", **{fault: size}) for seed in range(15))
    assert counts(f"{fault}={size}", [alarms(faults.fit(data)) for data in samples])[table] > 7


@pytest.mark.parametrize(
    ("n", "design"),
    [(400, {"habit": 1.0, "leave": True}), (100, {"habit": 1.0, "persons": 24, "weeks": np.arange(30)})],
    ids=["trial", "few long series"],
)
def test_invariance_keeps_its_error_rate_with_habits(n, design):
    def flags(fit):
        return {name: fit.invariance(name, refit=False).items["flagged"].any() for name in ("week", "arm")}

    fits = (faults.fit(faults.trial(seed, **design), heterogeneity=False, draws=100) for seed in range(n))
    assert counts(f"habits {list(design)}", map(flags, fits)).max() <= at_most(n)


def test_the_ladder_keeps_its_error_rate_with_habits():
    def rejections(fit):
        found = {}
        for name in "week", "arm":
            screen = fit.invariance(name, refit=False)
            tests = screen.ladder.set_index("model").loc[["metric", "scalar"]]
            found |= {f"{name} {model}": p < 0.05 for model, p in tests["p"].items()}
            found[f"{name} points"] = (screen.points["lower"] * screen.points["upper"] > 0).mean()
            unscaled = chi2.sf(tests["chi2"]["scalar"], tests["df"]["scalar"]) < 0.05
            found[f"unscaled {name}"] = unscaled
        return found

    fits = (
        faults.fit(faults.trial(seed, habit=1.0, leave=True), heterogeneity=False, draws=100) for seed in range(100)
    )
    assert counts("ladder", map(rejections, fits)).filter(regex="^(week|arm)").max() <= at_most(100)


@pytest.mark.parametrize("shift", [1.0, 3.0])
def test_invariance_finds_the_shifted_item_and_spares_the_rest(shift):
    samples = (faults.trial(seed, shift=shift, leave=True) for seed in range(40))
    flags = (faults.fit(data).invariance("week", refit=False).items["flagged"] for data in samples)
    found = counts(f"shift={shift}", [{"q3": flagged[2], "others": flagged.drop(2).any()} for flagged in flags])
    assert found["q3"] > 20
    assert found["others"] <= at_most(40)


@pytest.mark.parametrize(("fault", "least"), [({"last_slope": 0.7}, 9), ({"last_cut": 1.2}, 5)])
def test_invariance_finds_a_changed_slope_or_threshold(fault, least):
    samples = (faults.trial(seed, **fault) for seed in range(10))
    fits = (faults.fit(data, heterogeneity=False) for data in samples)
    flags = (fit.invariance("week", refit=False).items["flagged"] for fit in fits)
    found = counts(str(fault), [{"q3": flagged[2], "others": flagged.drop(2).any()} for flagged in flags])
    assert found["q3"] >= least
    assert found["others"] <= at_most(10)


def test_intervals_of_item_effects_cover_with_habits():
    samples = (faults.trial(seed, 40, habit=1.0, weeks=np.arange(18)) for seed in range(60))
    rows = (faults.fit(data, item_effects={"q3": "arm"}).summary("item_coef").iloc[0] for data in samples)
    assert counts("item_coef", [{"missed": row["lower"] * row["upper"] > 0} for row in rows])["missed"] <= at_most(60)


@pytest.mark.parametrize("model", simulated.MODELS)
def test_checks_are_quiet_under_every_model(model):
    source = simulated.fitted(model)
    formula = simulated.FORMULA.replace("q1:q5", "score") if model == "score" else simulated.FORMULA
    samples = (longirt.simulate(source, seed=seed) for seed in range(20))
    found = counts(model, [alarms(faults.fit(data, formula, **simulated.options(model))) for data in samples])
    assert found["any"] <= at_most(20)
