import warnings

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot

import longirt
from tests import simulated


@pytest.fixture(autouse=True)
def closed_figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def without_key():
    """Options that have no total. Without heterogeneity, the fit shares its compiled code with the keyed one."""
    return longirt.fit(
        simulated.FORMULA, simulated.trial("nominal"), model="nominal", arm="arm", heterogeneity=False, method="ml"
    )


@pytest.fixture(scope="session")
def awkward():
    """The shared trial under labels that HTML or Matplotlib would take for markup, and those labels."""
    items = ["<b>Schlaf & ö</b>", "_cost $1 to $2", "$\\frac$", "fatigué", "q5"]
    answers, arms = ["<never>", "_$a$ & b", "souvent é", "always"], ["_$5 <i>&$6", "<script>é"]
    trial = simulated.trial()
    data = pd.DataFrame({"id": [f"secret{person}" for person in trial["id"]], "$week$": trial["week"]})
    data["arm"] = pd.Categorical.from_codes((trial["arm"] == "drug").astype(int), arms)
    for number, item in enumerate(items, 1):
        data[item] = pd.Categorical.from_codes(trial[f"q{number}"], answers, ordered=True)
    formula = " + ".join(f"`{item}`" for item in items) + " ~ `$week$` * arm + (1 + `$week$` | id)"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", longirt.LongirtWarning)
        return longirt.fit(formula, data, arm="arm", method="ml"), [*items, *answers, *arms, "$week$"]
