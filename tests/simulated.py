"""The list of models, and a small simulated data set for each, which tests share so that they share compiled code."""

import warnings
from functools import cache

import numpy as np
import pytest

import longirt
from longirt.model import named

# Every battery runs over one of these, so a new model is tested everywhere once it has a truth below.
MODELS = list(named.MODELS)
ITEM_MODELS = [name for name in MODELS if not named.MODELS[name].family.is_normal]
LIKE_GRADED = ("partial-credit", "nominal", "nested-logit")  # the same predictor, with another family

FORMULA = "q1:q5 ~ week * arm + (1 + week | id)"
GROWTH = {"coef": {"week": -0.08, "week:arm[T.drug]": -0.06}, "person_sd": [0.8, 0.08], "person_corr": -0.2}
SLOPES = [1.2, 1.6, 2.0, 1.4, 1.8]
CUTS = np.add.outer([-0.5, 0.0, 0.4, -0.2, 0.3], [-1.6, 0.0, 1.5])
OPTIONS = {"option_slope": [[-0.9, -0.3, 0.0, 1.2]] * 3 + [[1.1, -0.2, -0.9]] * 2, "key": [3, 3, 3, 0, 0]}
TRUTH = {
    "graded": {**GROWTH, "visit_sd": 0.5, "discrimination": SLOPES, "threshold": CUTS},
    "partial-credit": {**GROWTH, "visit_sd": 0.5, "discrimination": np.multiply(SLOPES, 0.6), "threshold": CUTS / 2},
    "irem": {
        **GROWTH,
        "visit_sd": 0.5,
        "item_scale": [0.6, 0.5, 0.9, 0.7, 0.8],
        "difficulty": CUTS / 1.6,
        "scale_coef": {"Intercept": -0.3},
        "scale_sd": 0.7,
    },
    "liu-hedeker": {
        **GROWTH,
        "person_sd": [1.4, 0.12],
        "item_coef": {"Intercept": [2.0, 1.5, 1.1, 1.8, 1.3], "week": [0.0, -0.05, 0.03, 0.0, -0.04]},
        "discrimination": [0.8, 1.1, 1.4, 0.9, 1.2],
        "threshold": [0.0, 1.6, 3.1],
    },
    "nominal": {**GROWTH, "visit_sd": 0.5, **OPTIONS},
    "nested-logit": {**GROWTH, "visit_sd": 0.5, "discrimination": SLOPES, **OPTIONS},
}


def every(cases, *, study=()):
    """All `cases` as a test's parameters. Those in `study` take long, and others in CI run the same code."""
    assert set(study) < set(cases)
    return [pytest.param(case, marks=[pytest.mark.study] * (case in study)) for case in cases]


@cache
def trial(model="graded", persons=120, seed=1):
    """Two arms at weeks 0, 4 and 8, with 5 items. Scores are the totals of the graded items. Do not modify it."""
    source = "graded" if model == "score" else model
    return longirt.simulate(FORMULA, longirt.schedule(persons, (0, 4, 8)), model=source, seed=seed, **TRUTH[source])


def options(model):
    """For the formula alone, which the brute-force checks follow. Heterogeneity has tests of its own."""
    return {"model": model, "arm": "arm", "heterogeneity": False} | (
        {"key": OPTIONS["key"]} if "key" in TRUTH.get(model, {}) else {}
    )


@cache
def fitted(model="graded", method="ml"):
    """The fit to `trial(model)`, made once per process."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", longirt.LongirtWarning)  # the tests of diagnostics judge those
        return longirt.fit(FORMULA, trial(model), method=method, progress=False, **options(model))


# A sampler's runs, as keywords of `fit`: a short one for CI, and the default, which goes on until it has converged.
RUNS = [pytest.param({"draws": 150}, id="short"), pytest.param({}, id="default", marks=pytest.mark.study)]


def sampled(formula, data, **keywords):
    """A posterior whose chains agree. A short run is not asked for the default's effective sample size."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "NOT CONVERGED")
        fit = longirt.fit(formula, data, progress=False, **keywords)
    assert fit.diagnostics.rhat < 1.1 if "draws" in keywords else fit.diagnostics.converged
    return fit
