"""The IREM on public data, and on the simulation design of its paper."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longirt

pytestmark = pytest.mark.slow

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "irem_simulation.py"))


@pytest.mark.parametrize("method", ["ml", pytest.param("nuts", marks=pytest.mark.study)])
def test_it_converges_on_the_neuroticism_items(shared, method):
    data = pd.read_csv(shared / "data" / "epi_neuroticism.csv")
    fit = longirt.fit(
        " + ".join(data.filter(regex=r"^V\d+$")) + " ~ 1", data, model="irem", method=method, progress=False
    )
    assert len(fit.recipe.items) == 24
    assert fit.diagnostics.converged


@pytest.mark.study
@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_it_converges_on_repeated_promis_items(shared, method):
    data = pd.read_csv(shared / "data" / "openplay_promis.csv")
    fit = longirt.fit("promis_1:promis_8 ~ wave + (1 + wave | id)", data, model="irem", method=method, progress=False)
    assert fit.diagnostics.converged


@pytest.mark.study
def test_fits_to_1000_persons_come_near_the_true_items():
    means = EXAMPLE["study"](10, persons=(1000,)).groupby(["epsilon", "model", "items"])[["rmse", "bias", "r"]].mean()
    irem, best = means.loc["lognormal", "IREM"], means.loc["lognormal", "true items"]
    np.testing.assert_allclose(irem["rmse"], [0.52, 0.46, 0.40], atol=0.03)
    np.testing.assert_allclose(irem[["rmse", "r"]], best[["rmse", "r"]], atol=0.03)
    assert (irem["bias"].abs() < 0.05).all()
    assert (irem["rmse"] < means.loc["lognormal", "2PL"]["rmse"]).all()
    assert (means.loc["constant", "IREM"]["rmse"] < means.loc["constant", "2PL"]["rmse"] + 0.01).all()


def test_the_example_recovers_persons_nearly_as_well_as_the_true_items():
    rows = pd.DataFrame(EXAMPLE["replicate"](1.0, 400, 20, "ml", np.random.default_rng(0))).set_index("model")
    assert rows.loc["IREM", "rmse"] < min(rows.loc["true items", "rmse"] + 0.03, rows.loc["2PL", "rmse"])


@pytest.mark.study
def test_many_items_do_not_inflate_the_traits():
    """Under the unit rule, posterior means cannot vary more than the traits do. Independent priors made it 1.12."""
    items = {"difficulty": np.linspace(-1, 1, 50)[:, None], "item_scale": 0.8, "scale_coef": {"Intercept": -0.5}}
    data = longirt.simulate("q1:q50 ~ 1", longirt.schedule(200, [0]), model="irem", scale_sd=0.6, **items)
    assert longirt.fit("q1:q50 ~ 1", data, model="irem", progress=False).traits()["estimate"].std() < 1
