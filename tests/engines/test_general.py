"""The general route, against dense algebra and against nested quadrature."""

import runpy

import jax
import numpy as np
import pandas as pd
import pytest

import longirt
from longirt.integration.routes.general.conditional import Pseudo, conditional
from longirt.integration.routes.general.form import Form, Normals
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.nested.marginal import Marginal
from longirt.model.layout import assemble
from longirt.model.parameters import Parameters, flatten
from longirt.model.specification import by_person
from longirt.runtime import compiled, to_host
from tests.simulated import FORMULA, TRUTH, fitted

pytestmark = pytest.mark.slow


@compiled
def gaussian(form, pseudo, standard):
    given = conditional(form, pseudo)
    return given.log_evidence(), given.moments(), given.normals(standard), given.log_jacobian()


@pytest.mark.parametrize(
    ("n_items", "n_visits", "n_effects", "n_states", "has_habits", "is_serial"),
    [
        (5, 3, 2, 1, True, False),
        (3, 5, 1, 1, True, False),
        (3, 2, 0, 1, False, False),
        (13, 14, 2, 1, True, False),
        (7, 3, 2, 2, True, False),
        (3, 6, 1, 3, True, True),
    ],
)
def test_the_gaussian_factor_matches_dense_algebra(n_items, n_visits, n_effects, n_states, has_habits, is_serial):
    rng, shape, n_channels = np.random.default_rng(0), (n_items, n_visits, 1, 1), 2
    mean, linear = rng.normal(size=(2, *shape))
    weight, habit = rng.normal(size=(n_channels, n_items, 1, 1, 1)), rng.normal(size=(n_items, 1, 1, 1))
    effects, state = (rng.normal(size=(n_channels, size, n_visits, 1, 1)) for size in (n_effects, n_states))
    keep = rng.random((n_states, n_visits)) * is_serial * (np.arange(n_visits) > 0)
    keep[-1, 1::2] = is_serial  # as a day's effect is
    fresh = np.sqrt(1 - keep**2)
    carried = [part[..., None, None] for part in (keep, fresh)] * is_serial
    form, precision = (
        Form(mean, weight, effects, state, habit if has_habits else None, *carried),
        rng.exponential(size=shape),
    )
    on_new = np.zeros((n_states, n_visits, n_visits))  # each state as a sum of what was new at each visit
    for visit in range(n_visits):
        on_new[:, visit] = keep[:, [visit]] * on_new[:, visit - 1] + fresh[:, [visit]] * np.eye(n_visits)[visit]
    blocks = [
        np.einsum("ck,cej->kje", weight[..., 0, 0, 0], effects[..., 0, 0]),
        np.einsum("ck,csj,sjn->kjsn", weight[..., 0, 0, 0], state[..., 0, 0], on_new),
        np.repeat(np.diag(habit.ravel())[:, None, : n_items * has_habits], n_visits, axis=1),
    ]
    loading = np.hstack([block.reshape(mean.size, block[0, 0].size) for block in blocks])
    covariance = np.linalg.inv(np.eye(loading.shape[1]) + loading.T * precision.ravel() @ loading)
    pull = loading.T @ (linear - precision * mean).ravel()
    units = np.eye(len(pull), len(pull) + 1)[:, None]  # and the origin
    person, visit, habits = np.split(units, [n_effects, n_effects + n_states * n_visits])
    standard = Normals(person, visit.reshape(n_states, n_visits, 1, -1), habits)

    evidence, moments, normals, log_jacobian = to_host(gaussian(form, Pseudo(linear, precision), standard))
    half_log_determinant = np.linalg.slogdet(covariance)[1] / 2
    at_zero = (mean * (linear - precision * mean / 2)).sum()
    assert evidence == pytest.approx(at_zero + pull @ covariance @ pull / 2 + half_log_determinant)
    assert log_jacobian == pytest.approx(half_log_determinant)
    np.testing.assert_allclose(moments[0].ravel(), mean.ravel() + loading @ covariance @ pull, atol=1e-10)
    np.testing.assert_allclose(moments[1].ravel(), np.diag(loading @ covariance @ loading.T))
    moved = np.concatenate([part.reshape(-1, len(pull) + 1) for part in normals[:3]])
    root = moved[:, :-1] - moved[:, -1:]
    np.testing.assert_allclose(moved[:, -1], covariance @ pull, atol=1e-10)
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-10)


def assert_routes_agree(structure, data, parameters):
    """Within the general route's aims: 0.5 in the log-likelihood, and a tenth of a score's SD."""
    general = GeneralMarginal(structure, data)
    loglik, scores = Marginal(structure, data).scores(parameters, 2)
    found = general.sampled(parameters, lambda found: 3 * np.sqrt(found.variance.sum()) < 0.5)
    assert found.loglik.sum() == pytest.approx(loglik.sum(), abs=0.5)
    np.testing.assert_array_less(abs((found.scores - scores).sum(0)), 0.1 * np.linalg.norm(scores, axis=0) + 1e-8)
    return general, scores


@pytest.mark.parametrize(
    "model",
    [
        "graded",
        "nested-logit",
        *(pytest.param(m, marks=pytest.mark.study) for m in TRUTH if m not in ("graded", "nested-logit")),
    ],
)
def test_every_family_agrees_with_nested_quadrature(model):
    fit = fitted(model)
    data, point = by_person(fit.specification.data(fit.design.rows))[0], fit.estimate.point
    general, scores = assert_routes_agree(fit.structure, data, point)
    sizes = np.linalg.norm(scores, axis=0)
    difference = general.curvature(point, 0).total - Marginal(fit.structure, data).curvature(point, 1).total
    # Above its diagonal the person factor is no parameter, and the general route spends no differences there.
    everything = Parameters(*map(np.ones_like, point))
    sizes *= flatten(everything._replace(person_factor=np.tril(everything.person_factor)))
    scale = np.outer(sizes, sizes)
    np.testing.assert_array_less(abs(difference)[scale > 1e-6], 0.05 * scale[scale > 1e-6])


def test_the_routes_agree_at_a_floor():
    truth = TRUTH["graded"] | {"discrimination": 3.5, "threshold": [2.0, 4.0, 6.0]}
    data = longirt.simulate(FORMULA, longirt.schedule(120, (0, 4, 8)), **truth)
    assert (data.filter(like="q").sum(axis=1) == 0).mean() > 0.5
    model = longirt.build(FORMULA, data, categories=[0, 1, 2, 3])
    assert_routes_agree(model.specification.structure, model.data, assemble(model.layout, model.start)[0])


@pytest.mark.study
@pytest.mark.parametrize("name", ["trial", "openplay"])
def test_the_routes_agree_on_reference_data(shared, name):
    formula, data = "promis_1:promis_8 ~ wave + (1 + wave | id)", pd.read_csv(shared / "data" / "openplay_promis.csv")
    if name == "trial":
        formula = "q1:q9 ~ time * arm + (1 + time | id)"
        data = runpy.run_path(str(shared / "workloads.py"))["trial"](np.random.default_rng(2))[0]
    fit = longirt.fit(formula, data, method="ml")
    assert_routes_agree(fit.structure, by_person(fit.specification.data(fit.design.used))[0], fit.estimate.point)


def test_the_likelihood_ignores_earlier_calls_and_the_persons_order():
    fit = fitted()
    data, point = by_person(fit.specification.data(fit.design.rows))[0], fit.estimate.point
    general = GeneralMarginal(fit.structure, data)
    first = general.logliks(point, 1)
    general.logliks(jax.tree.map(lambda values: 1.5 * values, point), 1)
    np.testing.assert_array_equal(general.logliks(point, 1), first)
    turned = by_person(data._replace(person=data.person.max() - data.person))[0]
    assert GeneralMarginal(fit.structure, turned).logliks(point, 1).sum() == pytest.approx(first.sum(), abs=1e-8)
