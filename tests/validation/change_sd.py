"""The SD of the total's change in the world with habits, in the data and under fits with and without that term.

python -m tests.validation.change_sd REFERENCE
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import longirt
from tests.validation.worlds import FORMULA, quiet_fit, simulator

PERSONS, COPIES = 2000, 25


def change_sd(data):
    """From week 0 to week 12, within the arms."""
    totals = data.assign(total=data.filter(regex="^q").sum(axis=1)).pivot(index=["arm", "id"], columns="week")["total"]
    return np.sqrt((totals[12] - totals[0]).groupby("arm").var().mean())


if __name__ == "__main__":
    source = simulator(Path(sys.argv[1]))
    data = source["trial"]("habits", np.random.default_rng(17), PERSONS)
    # The same random numbers give the same persons' answers had nobody left.
    totals = source["_responses"]("habits", np.random.default_rng(17), np.arange(PERSONS) % 2).sum(-1)
    print(f"The data: {np.sqrt((totals[:, -1] - totals[:, 0]).reshape(-1, 2).var(0, ddof=1).mean()):.2f}")
    persons = pd.DataFrame({"id": np.arange(COPIES * PERSONS), "arm": ["control", "drug"] * (COPIES * PERSONS // 2)})
    visits = persons.merge(pd.DataFrame({"week": [0, 12]}), how="cross")
    for formula in (FORMULA, f"{FORMULA} + (1 | id:item)"):
        print(f"{formula}: {change_sd(longirt.simulate(quiet_fit(formula, data, method='ml'), visits)):.2f}")
