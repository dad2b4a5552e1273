import json
import runpy
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import Predictive

import longirt
from longirt.engines.optimize.mode import posterior_mode
from longirt.engines.sample.joint_target import joint_target
from longirt.engines.sample.nuts import Sampler
from longirt.integration.posterior.likelihood import marginal_for
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.parameters import flatten, unflatten
from longirt.runtime import compiled
from tests.engines.plain_nuts import (
    CASES,
    IN_CI,
    RECORDED,
    built,
    by_entry,
    case,
    log_density_at_a_point,
    plain_nuts,
    statistics,
    summarised,
    varying,
)
from tests.simulated import FORMULA, RUNS, every, sampled, trial

pytestmark = pytest.mark.slow

RECORDS = json.loads(RECORDED.read_text())


def assert_same_posterior(name, plain):
    """Means and spreads of every parameter, in Monte Carlo standard errors of the difference."""
    formula, data, keywords = case(name)
    fast, errors = longirt.fit(formula, data, progress=False, **keywords).posterior, []
    for variable in fast:
        draws = by_entry(fast[variable].values)
        theirs = plain.get(variable, {"entries": []})
        assert varying(draws) == theirs["entries"]
        if theirs["entries"]:
            ours = statistics(draws[..., theirs["entries"]], centre=theirs["mean"][0])
            for statistic, (value, mcse) in ours.items():
                errors += list(np.subtract(value, theirs[statistic][0]) / np.hypot(mcse, theirs[statistic][1]))
    assert np.abs(errors).max() < 4.5
    assert np.sqrt(np.mean(np.square(errors))) < 1.6


@pytest.mark.parametrize("name", IN_CI)
def test_fast_sampler_agrees_with_recorded_plain_nuts(name):
    stale = f"The case or the NumPyro model has changed. Run `python -m tests.engines.plain_nuts {name}`."
    assert log_density_at_a_point(built(name)) == pytest.approx(RECORDS[name]["log_density"], abs=1e-6), stale
    assert_same_posterior(name, RECORDS[name]["posterior"])


def test_the_tree_for_slow_chains_gives_the_same_posterior(monkeypatch):
    monkeypatch.setattr(Sampler, "start_at", lambda sampler, _: setattr(sampler, "reach", 2))
    assert_same_posterior("score", RECORDS["score"]["posterior"])


@pytest.mark.study
@pytest.mark.parametrize("name", CASES)
def test_fast_sampler_agrees_with_plain_nuts(name):
    assert_same_posterior(name, summarised(plain_nuts(built(name))))


@pytest.mark.parametrize("name", ["few-long-series", "many-items"])
def test_the_stretch_has_the_jacobian_that_it_claims(name):
    model = built(name)
    mode, _ = posterior_mode(model, marginal_for(model.specification.structure, model.data))
    stretch, free = (
        mode.coordinates.stretch,
        mode.free + mode.root @ np.random.default_rng(0).normal(size=len(mode.free)),
    )
    columns = [(stretch(free + step)[0] - stretch(free - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(free))]
    assert stretch(free)[1] == pytest.approx(np.linalg.slogdet(columns)[1], abs=1e-6)


def test_numpyro_model_simulates_from_its_prior_in_single_precision():
    model = longirt.build(FORMULA, trial(), priors={"week": dist.Normal(3.0, 0.5)})
    draws = jax.jit(partial(Predictive(model.numpyro_model, num_samples=400), observed=False))(jax.random.key(0))
    assert draws["y"].shape == (400, 360, 5)
    assert set(np.unique(draws["y"])) == {0, 1, 2, 3}
    assert float(draws["coef"][:, 0].mean()) == pytest.approx(3.0, abs=4 * 0.5 / 20)


def hard_case(shared, name):
    if name == "openplay":
        return "promis_1:promis_8 ~ wave + (1 + wave | id)", pd.read_csv(shared / "data" / "openplay_promis.csv")
    if name == "long-series":
        data = pd.read_csv(shared / "data" / "fried2021_ema.csv")
        return " + ".join(data.columns[6:]) + " ~ day + (1 + day | id)", data
    seed, *size = {"no-slope-variance": (1,), "30-persons": (2, 30), "two-visits": (2, 300, 2)}[name]
    workload = runpy.run_path(str(shared / "workloads.py"))["trial"]
    return "q1:q9 ~ time * arm + (1 + time | id)", workload(np.random.default_rng(seed), *size)[0]


LONG_RUNS = ["30-persons", "no-slope-variance", "openplay", "long-series"]


@pytest.mark.parametrize("name", every(["two-visits", *LONG_RUNS], study=LONG_RUNS))
def test_default_settings_converge(shared, name):
    diagnostics = longirt.fit(*hard_case(shared, name), progress=False).diagnostics
    assert diagnostics.converged
    assert diagnostics.divergences == 0
    assert diagnostics.rhat < 1.01
    assert min(diagnostics.ess_bulk, diagnostics.ess_tail) > 400


def test_too_few_draws_are_reported_loudly():
    with pytest.warns(longirt.LongirtWarning, match="NOT CONVERGED"):
        fit = longirt.fit(FORMULA, trial("graded", 40), draws=30, chains=2, progress=False)
    assert fit.posterior.sizes["draw"] == 30
    assert not fit.diagnostics.converged
    assert "NOT CONVERGED" in str(fit)
    assert "NOT CONVERGED" in fit.summary("coef").to_string()


@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
@pytest.mark.parametrize("method", ["nuts", "ml"])
def test_a_refit_to_similar_data_compiles_nothing_and_a_seed_repeats(method, caplog):
    def fit(data):
        return longirt.fit(FORMULA, data, method=method, draws=20, progress=False).posterior["coef"]

    first = fit(trial("graded", 40))
    with jax.log_compiles():
        fit(trial("graded", 41, seed=2).iloc[:-2])
        again = fit(trial("graded", 40).sample(frac=1, random_state=0))
    assert not [record.message for record in caplog.records if "Compiling" in record.message]
    np.testing.assert_allclose(first, again, atol=1e-6)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("run", RUNS)
def test_many_items_do_not_inflate_the_discriminations(run):
    """Independent priors put their mean a quarter above maximum likelihood's."""
    data = longirt.simulate("q1:q50 ~ 1", longirt.schedule(100, [0]), discrimination=1.5, threshold=[-1.5, 0, 1.5])
    sizes = sampled("q1:q50 ~ 1", data, **run).posterior["discrimination"].mean("item")
    at_maximum = longirt.fit("q1:q50 ~ 1", data, method="ml").summary("discrimination")["estimate"].mean()
    assert abs(sizes.mean() - at_maximum) < sizes.std()


def test_chunks_of_persons_give_the_density_of_all_at_once(monkeypatch):
    model = built("irem")
    marginal = marginal_for(model.specification.structure, model.data)
    mode, scale_slope = posterior_mode(model, marginal)
    away = unflatten(flatten(mode.parameters) + mode.jacobian @ mode.root[:, 0], model.layout.shapes)
    found = []
    for n_chunks in (1, 3):
        monkeypatch.setattr("longirt.engines.sample.joint_target.count_chunks", lambda _, count=n_chunks: count)
        target, is_real = joint_target(Marginal(marginal.structure, model.data), model.data, mode, scale_slope)
        value, gradient = compiled(jax.value_and_grad(type(target).log_likelihood, 1))(target, away, 0.5 * is_real)
        found.append(np.r_[value, flatten(gradient)])
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-3)
