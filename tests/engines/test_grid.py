import numpy as np
import pytest

from longirt.engines.optimize.coordinates import Coordinates, free_values, locate
from longirt.integration.routes.grid import GridMarginal
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.build import build_model, checked_design
from longirt.model.options import Options
from tests.simulated import ITEM_MODELS, every, options, trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", every(ITEM_MODELS, study=["graded", "liu-hedeker", "partial-credit", "nested-logit"]))
@pytest.mark.parametrize("batch", [2**22, 2**11], ids=["whole", "in batches"])
def test_the_shared_grid_agrees_with_adaptive_quadrature(name, batch, monkeypatch):
    monkeypatch.setattr("longirt.integration.routes.grid._BATCH", batch)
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
