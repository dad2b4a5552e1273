"""The cases of `reference.json` and `reference_extended.json`, in the folder that the fixture `shared` gives."""

import json
import runpy
import warnings
from functools import cache

import numpy as np
import pandas as pd

import longirt


def reference_case(shared, name):
    """The case's record and its data."""
    (case,) = (case for case in json.loads((shared / "reference.json").read_text())["cases"] if case["name"] == name)
    if "workload" in case:
        workloads = runpy.run_path(str(shared / "workloads.py"))["WORKLOADS"]
        return case, workloads[case["workload"]](np.random.default_rng(2))[0]
    data = pd.read_csv(shared / "data" / case["data"])
    return case, data.query(case["query"]) if "query" in case else data


@cache
def reference_fit(shared, name):
    """The case's record, and its fit, which is made once per process."""
    case, data = reference_case(shared, name)
    with warnings.catch_warnings():
        # Some cases are misspecified on purpose, such as an intercept alone where the data have slopes.
        warnings.filterwarnings("ignore", "The model's standard errors look too small")
        return case, longirt.fit(case["formula"], data, **{"method": "ml", **case["options"]})


def extended_case(shared, name):
    cases = json.loads((shared / "reference_extended.json").read_text())["cases"]
    return {case["name"]: case for case in cases}[name]


def case_and_data(shared, name):
    case = extended_case(shared, name)
    return case, pd.read_csv(shared / "data" / case["data"])
