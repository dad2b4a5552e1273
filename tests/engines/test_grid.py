import jax
import numpy as np
import pandas as pd
import pytest

from longirt.engines.optimize.coordinates import Coordinates, free_values, locate
from longirt.engines.optimize.mode import posterior_mode
from longirt.engines.sample.grid_target import grid_target
from longirt.integration.routes.grid.marginal import GridMarginal
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.build import build_model, checked_design
from longirt.model.options import Options
from longirt.model.parameters import flatten, unflatten
from longirt.runtime import compiled
from tests.simulated import ITEM_MODELS, every, options, trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", every(ITEM_MODELS, study=["graded", "liu-hedeker", "partial-credit", "nested-logit"]))
@pytest.mark.parametrize("batch", [2**22, 2**11], ids=["whole", "in batches"])
def test_the_shared_grid_agrees_with_adaptive_quadrature(name, batch, monkeypatch):
    monkeypatch.setattr("longirt.integration.routes.grid.marginal._BATCH", batch)
    data, stated = trial(name).query("week == 0"), Options(model=name, key=options(name).get("key"))
    data = data.assign(q2=data["q2"].mask(data["id"] % 5 == 0))
    model = build_model(checked_design("q1:q5 ~ 1", data, stated), stated, bayesian=False)
    parameters = locate(Coordinates(model.layout), free_values(model.layout, model.start))[0]
    grid, adaptive = (kind(model.specification.structure, model.data) for kind in (GridMarginal, Marginal))
    ours, (loglik, scores) = grid.gradient(parameters, 3), adaptive.scores(parameters, 3)
    free = model.layout.weight.any(1)
    np.testing.assert_allclose(ours.loglik, loglik, atol=1e-3)
    np.testing.assert_allclose(ours.scores()[:, free], scores[:, free], atol=0.01)
    np.testing.assert_allclose(ours.total, ours.scores().sum(0), atol=1e-8)
    hessians = [marginal.curvature(parameters, 3).total[np.ix_(free, free)] for marginal in (grid, adaptive)]
    assert np.linalg.norm(hessians[0] - hessians[1]) < 0.005 * np.linalg.norm(hessians[1])


def test_the_samplers_thinned_grid_agrees_with_adaptive_quadrature():
    rng = np.random.default_rng(0)
    trait, log_epsilon = rng.normal(size=(2, 800, 1))
    logits = 1.7 * (trait - rng.normal(size=20)) / np.hypot(np.exp(log_epsilon), rng.lognormal(0, 0.6, 20))
    data = pd.DataFrame(1 * (logits > rng.logistic(size=logits.shape)), columns=[f"q{n + 1}" for n in range(20)])
    stated = Options(model="irem")
    model = build_model(checked_design("q1:q20 ~ 1", data, stated), stated, bayesian=True)
    grid, adaptive = (kind(model.specification.structure, model.data) for kind in (GridMarginal, Marginal))
    mode, _ = posterior_mode(model, grid)
    root = mode.jacobian @ mode.root
    target = grid_target(grid, mode.parameters, root)
    assert not np.isin(target.nodes.trait, np.hstack([grid.nodes(n).trait for n in range(3)])).all()  # it is thinned

    def at(z):
        return unflatten(flatten(mode.parameters) + root @ z, model.layout.shapes)

    density = compiled(lambda z: jax.value_and_grad(lambda z: target.log_likelihood(at(z), None))(z))
    points = rng.normal(size=(8, root.shape[1]))
    assert np.std([float(density(z)[0]) - adaptive.logliks(at(z), 3).sum() for z in points]) < 0.05
    z, step = points[0], 0.05 * np.eye(root.shape[1])
    differences = [(float(density(z + move)[0]) - float(density(z - move)[0])) / 0.1 for move in step]
    np.testing.assert_allclose(density(z)[1], differences, atol=0.02)
