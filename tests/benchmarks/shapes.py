"""Awkward shapes of simulated data: seconds for a first fit and its results.

python tests/benchmarks/shapes.py [SHAPE ...] [--method ml] [--plain]
"""

import argparse
import os
import time
import warnings

import numpy as np

import longirt

GROWTH = "week * arm + (1 + week | id)"


def study(persons=300, visits=4, items=8, right=GROWTH, frame=None, **truth):
    frame = longirt.schedule(persons, np.linspace(0, 12, visits)) if frame is None else frame
    formula = f"q1:q{items} ~ {right}"
    usual = {"coef": {"week": -0.05}, "person_sd": [0.8, 0.05], "visit_sd": 0.5, "threshold": [-1.5, 0.0, 1.5]}
    return formula, longirt.simulate(formula, frame, **usual | {"discrimination": np.linspace(1, 2, items)} | truth)


def own_times(rng):
    frame = longirt.schedule(300, (0, 4, 8, 12))
    return study(frame=frame.assign(week=frame["week"] + rng.uniform(0, 3, len(frame)) * (frame["week"] > 0)))


def mostly_empty(rng):
    formula, data = study(1000, items=30)
    items = data.filter(regex="^q")
    return formula, data.assign(**items.mask(rng.random(items.shape) < 0.9))


def one_long_series(rng):
    frame = longirt.schedule(300, np.linspace(0, 12, 200))
    return study(frame=frame[(frame["id"] == 1) | (frame.index % 50 == 0)])


def many_sites(rng):
    frame = longirt.schedule(1000, (0, 6, 12))
    return study(frame=frame.assign(site=frame["id"] // 2 % 200), right=f"{GROWTH} + (1 | site)", group_sd=0.4)


SHAPES = {
    "usual": lambda rng: study(),
    "10-persons-500-visits": lambda rng: study(10, 500),
    "200-items": lambda rng: study(300, 3, 200),
    "2-to-41-categories": lambda rng: study(
        threshold=[np.linspace(-3, 3, n + 1)[1:-1] for n in (2, 3, 4, 5, 7, 11, 21, 41)]
    ),
    "more-parameters-than-persons": lambda rng: study(30, 8, 20),
    "own-times": own_times,
    "90%-empty": mostly_empty,
    "one-long-series": one_long_series,
    "three-effects": lambda rng: study(
        visits=5, right="week * arm + (1 + week + I(week**2) | id)", person_sd=[0.8, 0.1, 0.01]
    ),
    "200-sites": many_sites,
}


def seconds(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def measure(name, **options):
    formula, data = SHAPES[name](np.random.default_rng(1))
    try:
        fit, cost = seconds(lambda: longirt.fit(formula, data, arm="arm", progress=False, **options))
    except longirt.LongirtError as error:
        return f"refused: {error}"
    calls = {"traits": fit.traits, "contrast": lambda: fit.contrast("arm", at={"week": [12]}), "check": fit.check}
    results = ", ".join(f"{label} {seconds(call)[1]:.1f}" for label, call in calls.items())
    return f"{fit.sizes.responses:8,} responses, fit {cost:6.1f}, {results}" + ", not converged" * (
        not fit.diagnostics.converged
    )


if __name__ == "__main__":
    os.environ["LONGIRT_CACHE"] = "off"  # compilation counts, however often this is run
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", nargs="*", default=list(SHAPES))
    parser.add_argument("--method", default="ml")
    parser.add_argument("--plain", action="store_true", help="fit with heterogeneity=False")
    arguments = parser.parse_args()
    options = {"method": arguments.method} | ({"heterogeneity": False} if arguments.plain else {})
    warnings.simplefilter("ignore", longirt.LongirtWarning)
    for shape in arguments.shape:
        print(f"{shape:30} {measure(shape, **options)}", flush=True)
