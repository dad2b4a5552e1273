"""Coverage of an analysis plan's contrasts in the simulated worlds of `worlds.py`, which share no code with longirt.

    python -m tests.validation.analysis_plan FOLDER --reference REFERENCE

Those who leave the drug arm truly jump to the reference: at week 12 they answer as they would have on control.
"""

import argparse
import time
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from tests.validation.study import markdown, records
from tests.validation.trials import accuracy
from tests.validation.worlds import FORMULA, LAST, NUMBERS, quiet_fit, simulator

PERSONS, MANY = 300, 400_000
FALL = 5  # points
JUMP = "jump-to-reference"
CASES = ["plain, leavers", "everything, leavers", "everything, subgroups", "everything, responders"]


def simulated(folder, case, number):
    """Subgroup A is from the case's world. In B the drug does nothing."""
    trial, rng = simulator(folder)["trial"], np.random.default_rng([20, CASES.index(case), number])
    world, question = case.split(", ")
    if question != "subgroups":
        return trial(world, rng, PERSONS)
    first, second = trial(world, rng, PERSONS // 2), trial("nothing", rng, PERSONS // 2)
    return pd.concat([first.assign(group="A"), second.assign(group="B", id=second["id"] + PERSONS)], ignore_index=True)


@cache
def truths(folder, world):
    """From everyone's totals under both arms, which the same random numbers give."""
    source = simulator(folder)
    drug, control = (
        source["_responses"](world, np.random.default_rng(1), np.full(MANY, arm)).sum(-1) for arm in (1, 0)
    )
    stayed = source["trial"](world, np.random.default_rng(1), MANY).query("week == 12 and arm == 'drug'")["id"]
    effect = (drug - control)[:, -1]
    shares = [(totals[:, 0] - totals[:, -1] >= FALL).mean() for totals in (drug, control)]
    return {
        "at random": effect.mean(),
        JUMP: effect[stayed].sum() / (MANY / 2),
        "subgroup A": effect.mean(),
        "subgroup B": 0.0,
        "risk difference": shares[0] - shares[1],
        "share on drug": shares[0],
        "share on control": shares[1],
    }


def replicate(folder, case, number):
    data, question = simulated(folder, case, number), case.split(", ")[1]
    habits = " + (1 | id:item)" * (question == "responders")  # the term that the contrast would add in a refit
    groups = " + week * arm * group" * (question == "subgroups")  # likewise, as is the heterogeneity between them
    uneven = ("arm", "group") if groups else None
    start = time.process_time()
    fit = quiet_fit(FORMULA + habits + groups, data, method="ml", control="control", heterogeneity=uneven)
    seconds = {"fit_seconds": time.process_time() - start}
    if question == "leavers":
        start = time.process_time()
        jump = fit.contrast("arm", LAST, leavers=JUMP)
        seconds["contrast_seconds"] = time.process_time() - start
        tables = {JUMP: jump, "at random": fit.contrast("arm", LAST)}
    elif question == "subgroups":
        tables = {f"subgroup {name}": rows for name, rows in fit.contrast("arm", LAST, by="group").groupby("group")}
    else:
        tables = {"risk difference": fit.contrast("arm", LAST, fall_points=FALL)}
    note = "NOT CONVERGED" * (not fit.diagnostics.converged)
    kept = [*NUMBERS, "level_mean", "reference_mean"]
    return [{"analysis": name, **rows[kept].iloc[0], "note": note, **seconds} for name, rows in tables.items()]


def table(folder, found):
    rows = []
    for (case, analysis), runs in pd.DataFrame(found).groupby(["case", "analysis"], sort=False):
        truth = truths(folder, case.split(", ")[0])
        rows.append({"World": case.split(", ")[0], "Contrast": analysis, **accuracy(runs, truth[analysis])})
        if analysis == "risk difference":
            for name, column in (("share on drug", "level_mean"), ("share on control", "reference_mean")):
                bias = f"{runs[column].mean() - truth[name]:.3f} ({runs[column].sem():.3f})"
                rows.append({"World": rows[-1]["World"], "Contrast": name, "Truth": f"{truth[name]:.2f}", "Bias": bias})
    return pd.DataFrame(rows).drop(columns=["RMSE", "Rejects, %"]).astype({"Trials": "Int64", "Failed": "Int64"})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps finished replications; use a new one after changing the code")
    parser.add_argument("--reference", type=Path, required=True, help="the folder with worlds.py")
    parser.add_argument("--trials", type=int, default=400, help="for each case")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    asked = parser.parse_args(arguments)
    asked.folder.mkdir(parents=True, exist_ok=True)
    wanted = [(case, number) for number, case in product(range(asked.trials), asked.cases)]
    found = records(asked.folder / "analysis_plan.jsonl", partial(replicate, asked.reference), wanted)
    print(markdown(table(asked.reference, found).astype(object).fillna("")))


if __name__ == "__main__":
    main()
