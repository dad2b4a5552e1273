"""Item models with sites: the likelihood with their effects integrated out, and the sampler's coordinates."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import longirt
from longirt.engines.optimize import nested_linear
from longirt.engines.optimize.coordinates import locate
from longirt.engines.optimize.groups import over_groups
from longirt.engines.optimize.mode import posterior_mode
from longirt.integration.posterior.likelihood import marginal_for
from longirt.integration.routes.groups import marginal as groups
from longirt.model.build import build_model
from longirt.model.parameters import flatten, unflatten
from longirt.results.core.entries import entries
from longirt.runtime import compiled
from tests.sites import classes, site_trial

pytestmark = pytest.mark.slow

SLOPES = "q1:q3 ~ time + (1 | id) + (1 + time | site)"
CROSSED = "q1:q6 ~ week * arm + (1 + week | id) + (1 | site) + (1 | rater)"


@pytest.fixture(scope="module")
def by_ml():
    return longirt.fit(SLOPES, classes(), method="ml")


@pytest.fixture(scope="module")
def crossed():
    return longirt.fit(CROSSED, site_trial(), method="ml", arm="arm")


def model_of(fit):
    return build_model(fit.design, fit.options, bayesian=False)


def without_effects(fit):
    return fit.estimate.point._replace(group_effect=fit.estimate.point.group_effect[:0])


def test_the_likelihood_is_that_of_quadrature_over_each_class(by_ml):
    model, point = model_of(by_ml), by_ml.estimate.point
    route = marginal_for(by_ml.structure, model.data)
    site = model.data.group_level[np.unique(model.data.person, return_index=True)[1], 0]
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    width, terms = np.array([0.13, 0.07]), []  # about the effects' SDs given the answers
    for first in range(7):
        for second in range(7):
            normals = nodes[[first, second]]
            effects = point.group_effect + width * normals
            standard = np.linalg.solve(point.group_factor, effects.T)
            log_weight = np.log(weights[first] * weights[second] * width.prod() / (2 * np.pi)) + normals @ normals / 2
            log_prior = -(standard**2).sum(0) / 2 - np.linalg.slogdet(point.group_factor)[1]
            terms.append(
                np.bincount(site, route.logliks(point._replace(group_effect=effects), 2)) + log_prior + log_weight
            )
    assert by_ml.loglik == pytest.approx(logsumexp(terms, axis=0).sum(), abs=0.02)


def test_a_score_has_the_closed_form_with_crossed_terms_and_slopes():
    formula = "total ~ week * arm + (1 + week | id) + (1 + week | site) + (1 | rater)"
    exact = longirt.fit(formula, site_trial(), model="score", method="ml")
    likelihood = over_groups(model_of(exact))
    found = likelihood.expansion(without_effects(exact), 0, tolerance=1e-3)
    assert found.loglik.sum() == pytest.approx(exact.loglik, abs=1e-3)
    assert np.abs(found.scores.sum(0)[likelihood.is_free]).max() < 0.02
    np.testing.assert_allclose(
        found.law.mean, exact.estimate.point.group_effect.ravel()[likelihood.effects.places], atol=1e-4
    )


def test_the_quick_curvature_gives_the_errors_of_the_full_one(by_ml, monkeypatch):
    monkeypatch.setattr(groups, "_MOST_DIFFERENCES", 0)
    quick = longirt.fit(SLOPES, classes(), method="ml")
    np.testing.assert_allclose(quick.summary()["se"], by_ml.summary()["se"], rtol=0.02)


def test_the_gradient_and_curvature_are_those_of_the_values(by_ml):
    likelihood, point = over_groups(model_of(by_ml)), without_effects(by_ml)
    flat = flatten(point) + 0.01 * likelihood.is_free
    step = 0.01 * np.random.default_rng(0).normal(size=len(flat)) * likelihood.is_free
    below, here, above = (
        likelihood.expansion(unflatten(flat + sign * step, likelihood.shapes), 2, tolerance=1e-4) for sign in (-1, 0, 1)
    )
    values = [found.loglik.sum() for found in (below, here, above)]
    assert here.scores.sum(0) @ step == pytest.approx((values[2] - values[0]) / 2, rel=0.02)
    assert step @ likelihood.curvature(here.parameters, 2).total @ step == pytest.approx(
        np.diff(values, 2)[0], rel=0.02
    )


def test_classes_are_sampled_well_and_agree_with_the_maximum(by_ml):
    sampled = longirt.fit(SLOPES, classes(), draws=500, progress=False)
    assert min(sampled.diagnostics.ess_bulk, sampled.diagnostics.ess_tail) > 400
    assert sampled.diagnostics.problems == ()
    ours, theirs = (fit.summary().filter(regex="^(coef|thr|disc|person|visit)", axis=0) for fit in (by_ml, sampled))
    assert ((ours["estimate"] - theirs["estimate"]).abs() < theirs["se"] / 4).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.15)
    ours, theirs = (fit.summary("group_effect") for fit in (by_ml, sampled))
    assert ((ours["estimate"] - theirs["estimate"]).abs() < theirs["se"] / 4).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.2)


def test_the_funnel_and_the_stretch_have_the_jacobians_that_they_claim():
    model = longirt.build(SLOPES, classes())
    mode, _ = posterior_mode(model, marginal_for(model.specification.structure, model.data))
    funnel = mode.coordinates.groups.funnel
    free = (mode.free + mode.root @ np.random.default_rng(0).normal(size=len(mode.free)))[: len(funnel.about)]
    for change in (funnel, mode.coordinates.stretch):
        columns = [(change(free + step)[0] - change(free - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(free))]
        assert change(free)[1] == pytest.approx(np.linalg.slogdet(columns)[1], abs=1e-6)
    located = compiled(locate)(mode.coordinates, mode.free)[0]
    np.testing.assert_allclose(located.group_effect, mode.parameters.group_effect, atol=1e-6)


def test_a_trend_between_classes_has_their_degrees_of_freedom(by_ml):
    assert by_ml.contrast("time", levels=[0, 2])["df"].item() == pytest.approx(29, abs=3)


def test_errors_clustered_by_class_or_by_person_are_near_those_of_a_true_model(by_ml):
    for keywords, within in (({"cluster": "site"}, 0.25), ({"se": "robust"}, 0.1)):
        robust = longirt.fit(SLOPES, classes(), method="ml", **keywords)
        np.testing.assert_allclose(robust.summary()["se"], by_ml.summary()["se"], rtol=within)


def test_results_and_saving_work_after_crossed_terms(crossed, tmp_path):
    assert crossed.diagnostics.converged
    truth = [0.5, 0.4] / np.linalg.norm([1, 0.47, 0.5, 0.4])
    sds = crossed.summary("group_sd")
    assert ((sds["lower"] < truth) & (truth < sds["upper"])).all()
    crossed.save(tmp_path / "fit.nc")
    loaded = longirt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.contrast("arm", {"week": 12}), crossed.contrast("arm", {"week": 12}))
    assert np.corrcoef(crossed.traits()["estimate"], site_trial()["total"])[0, 1] > 0.9


def test_a_variance_of_zero_gives_the_fit_without_sites():
    data = classes(30).assign(block=lambda data: data["id"] % 20)
    first_block = data[data["block"] == 0]  # every block gets the same persons' answers
    data[["q1", "q2", "q3"]] = (
        first_block[["q1", "q2", "q3"]].to_numpy().reshape(30, 1, 3, 3).repeat(20, 1).reshape(-1, 3)
    )
    with_blocks = longirt.fit("q1:q3 ~ time + (1 | id) + (1 + time | block)", data, method="ml")
    plain = longirt.fit("q1:q3 ~ time + (1 | id)", data, method="ml")
    assert with_blocks.diagnostics.converged and with_blocks.diagnostics.boundary
    assert with_blocks.loglik == pytest.approx(plain.loglik, abs=0.02)
    np.testing.assert_allclose(with_blocks.summary("coef")["estimate"], plain.summary("coef")["estimate"], atol=1e-3)
    assert longirt.compare(plain, with_blocks)["p_value"].iloc[1] > 0.5


@pytest.mark.parametrize(
    ("terms", "keywords"),
    [
        ("(1 | id) + (1 + time | site)", {"method": "reml"}),
        ("(1 | id) + (1 + time | site)", {"method": "ml", "se": "robust"}),
        ("(1 + time | id) + (1 | site) + (1 | school)", {"method": "reml", "cluster": "school"}),
        ("(0 + C(time) | id) + (1 | site)", {"method": "reml"}),
        ("(1 + time | id) + (1 | site)", {"method": "ml", "arm": "treated", "heterogeneity": True}),
        ("(1 | site)", {"method": "ml", "person": "id"}),
    ],
)
def test_a_score_with_many_sites_has_the_fit_of_dense_algebra(terms, keywords, monkeypatch):
    data = classes(60, 2 + np.arange(60) % 13).eval("y = q1 + q2 + q3 + site // 3 % 4").eval("school = site // 3")
    data["y"] += data["time"] * (data["id"] % 3 - 1)
    data = data[data.index % 11 > 0]
    quick = longirt.fit(f"y ~ time * treated + {terms}", data, model="score", **keywords)
    assert nested_linear.many_sets(model_of(quick))
    monkeypatch.setattr(nested_linear, "_MANY_EFFECTS", 10**6)
    dense = longirt.fit(f"y ~ time * treated + {terms}", data, model="score", **keywords)
    assert quick.loglik == pytest.approx(dense.loglik, abs=1e-5)
    ours, theirs = (entries(fit).query("name == 'coef'") for fit in (quick, dense))
    columns = ["estimate", "se", "df", "robust_ratio"]
    np.testing.assert_allclose(ours[columns], theirs[columns], rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(quick.summary()["se"], dense.summary()["se"], rtol=0.1)
    ours, theirs = (fit.summary("group_effect") for fit in (quick, dense))
    np.testing.assert_allclose(ours["estimate"], theirs["estimate"], atol=2e-3)


def test_many_classes_have_lme4s_fit():
    """lme4 2.0.6: lmer(y ~ time * treated + (1 | id) + (1 + time | site))."""
    data = classes(200).eval("y = q1 + q2 + q3")
    fit = longirt.fit("y ~ time * treated + (1 | id) + (1 + time | site)", data, model="score", method="reml")
    assert fit.loglik == pytest.approx(-27354.99639, abs=1e-4)
    np.testing.assert_allclose(fit.summary("coef").iloc[-1][["estimate", "se"]], [-0.11825, 0.1321818], rtol=1e-4)


@pytest.mark.study
@pytest.mark.parametrize("discrimination", [0.8, 3.5])
@pytest.mark.parametrize("terms", ["1", "1 + time"])
@pytest.mark.parametrize(("n_classes", "size"), [(10, 20), (45, 20), (200, 3), (200, 20)])
def test_variants_of_classes_are_sampled_well(n_classes, size, terms, discrimination):
    data = classes(n_classes, size, trend_sd=0.28 * ("time" in terms), discrimination=discrimination)
    formula = f"q1:q3 ~ time + (1 | id) + ({terms} | site)"
    sampled = longirt.fit(formula, data, draws=500, progress=False)
    assert min(sampled.diagnostics.ess_bulk, sampled.diagnostics.ess_tail) > 400
    assert sampled.diagnostics.prior_decides == ()
    ours, theirs = longirt.fit(formula, data, method="ml").summary("coef"), sampled.summary("coef")
    assert ((ours["estimate"] - theirs["estimate"]).abs() < theirs["se"] / 4).all()
