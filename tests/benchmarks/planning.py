"""`power` from a simulated pilot of 300 persons, with 11 items of up to 31 categories as ADAS-Cog has.

    python tests/benchmarks/planning.py [TRIALS [N_JOBS]]

The seconds for each trial are those of the whole call, with its set-up and compilation.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import longirt

PERSONS = 300
WEEKS = np.array([0, 8, 16, 24])
TOP_CODES = [30, 5, 5, 5, 5, 8, 12, 5, 5, 5, 5]


def pilot(rng):
    level, slope = rng.normal(size=(2, PERSONS, 1))
    trait = level + (0.2 + 0.3 * slope) * WEEKS / 24 + 0.35 * rng.normal(size=(PERSONS, len(WEEKS)))
    table = pd.DataFrame({"id": np.arange(PERSONS).repeat(len(WEEKS)), "week": np.tile(WEEKS, PERSONS)})
    for number, top in enumerate(TOP_CODES, 1):
        cuts = np.linspace(-1, 1, top) * (5.5 if top > 8 else 3.3) + rng.normal(0, 0.5)
        table[f"q{number}"] = np.digitize(rng.uniform(1, 2.2) * trait + rng.logistic(size=trait.shape), cuts).ravel()
    return table


def main(trials=80, n_jobs=None):
    warnings.simplefilter("ignore", longirt.LongirtWarning)
    fit = longirt.fit("q1:q11 ~ week + (1 + week | id)", pilot(np.random.default_rng(3)), method="ml")
    options = {"effect": -2, "persons": PERSONS, "dropout": 0.2, "progress": False} | (
        {"n_jobs": n_jobs} if n_jobs else {}
    )
    start = time.time()
    found = longirt.power(fit, replications=trials, **options)
    print(f"{(time.time() - start) / trials:.2f} s a trial, over {trials}; {len(found.failures)} kinds of failure")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
