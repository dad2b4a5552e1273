"""Files that earlier releases saved open whole and give those releases' answers. `saved/make.py` wrote them."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import longirt
from tests.results.saved.answers import answers

pytestmark = pytest.mark.slow

FILES = sorted(Path(__file__).with_name("saved").glob("*/*.nc"))
TOLERANCES = {"summary": 1e-8, "contrast": 0.003, "traits": 0.003}  # the last two integrate, to the manual's accuracy
SAMPLED_TRAITS = 0.03  # the general route's, as in its tests against brute force


@pytest.mark.filterwarnings("ignore:.*NOT CONVERGED:longirt.LongirtWarning")  # the files hold few draws
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_fit_gives_the_recorded_answers(path):
    fit = longirt.load(path)
    recorded = json.loads(path.with_suffix(".json").read_text())
    found = answers(fit, **recorded.pop("asked"))
    assert found["parameters"] == recorded.pop("parameters")
    tolerances = TOLERANCES if fit.structure.is_plain else TOLERANCES | {"traits": SAMPLED_TRAITS}
    for name, numbers in recorded.items():
        np.testing.assert_allclose(found[name], numbers, rtol=0, atol=tolerances[name], err_msg=name)
    xr.testing.assert_allclose(fit.posterior, xr.load_dataset(path))
    assert fit.recipe.formula in repr(fit)
