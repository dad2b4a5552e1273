"""Population means against direct integration of the models' equations, where they are hardest to get right."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import longirt
from longirt.model.predictor import Predictor
from longirt.results.core.answer_values import expected_totals
from longirt.results.core.grids import population
from longirt.results.population.expected import expectation
from tests.results.sampled import stated_fit
from tests.simulated import CUTS, SLOPES

FORMULA = "q1:q5 ~ week + age + (1 + week | id)"
GROWTH = {"coef": {"week": -0.1, "age": 0.9}, "person_sd": [0.6, 0.05]}
STEEP = np.array([4.4, 3.0, 5.1, 3.8, 4.9])
Z = np.linspace(-7, 7, 281)
WEIGHT = softmax(-(Z**2) / 2)
WEEK = pd.DataFrame({"week": [8]})
EXACT = 0.003  # points


def cohort(persons):
    """Skewed ages, and the oldest drop out."""
    frame = longirt.schedule(persons, (0, 4, 8))
    age = np.random.default_rng(0).gamma(2, 0.7, persons) - 1.4
    frame = frame.assign(age=age[frame["id"] - 1], site=frame["id"] % 7)
    return frame.query("age < 0.5 or week == 0"), age


def graded_total(trait, sd, slopes, cuts):
    """[person]: the expected total about each trait."""
    grid = np.linspace(-9, 12, 2101)
    curve = expit(slopes[:, None] * (grid[:, None] + sd * Z)[..., None, None] - cuts).sum((2, 3)) @ WEIGHT
    return np.interp(trait, grid, curve)


@pytest.mark.parametrize(("typical", "sd"), [(False, np.sqrt(0.6**2 + 0.4**2 + 0.1**2)), (True, 0.1)])
def test_steep_items_and_a_continuous_covariate_on_many_persons(typical, sd):
    (frame, age), cuts = cohort(20_000), CUTS * STEEP[:, None] / 2
    fit = stated_fit(FORMULA, frame, **GROWTH, visit_sd=0.1, discrimination=STEEP, threshold=cuts)
    tracemalloc.start()
    means = expectation(fit, population(fit, WEEK), typical=typical)
    draws = means(fit.estimate.draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * fit.n_draws * fit.sizes.responses / 5
    exact = graded_total(0.9 * age - 0.8, sd, STEEP, cuts).mean()
    assert means(fit.estimate.point.take(None)).item() == pytest.approx(exact, abs=EXACT)
    draw = fit.estimate.draws.take(57)
    sd = np.hypot(np.linalg.norm([1, 8] @ draw.person_factor) * (not typical), draw.visit_sd)
    exact = graded_total(draw.coef[2] * age + 8 * draw.coef[1], sd, draw.item[:, 0], draw.item[:, 1:]).mean()
    assert draws[57].item() == pytest.approx(exact, abs=EXACT)


def test_each_item_has_its_own_offset_under_liu_hedeker():
    (frame, age), own = cohort(400), np.array([-1.5, 0.8, 0.0, 1.2, -0.4])
    truth = {"item_coef": {"age": own}, "discrimination": SLOPES, "threshold": [0.0, 1.6, 3.1]}
    fit = stated_fit(FORMULA, frame, "liu-hedeker", **GROWTH, **truth)
    logits = ((0.9 + own) * age[:, None] - 0.8)[..., None] + np.sqrt(0.52 + np.square(SLOPES))[:, None] * Z
    exact = (expit(logits[..., None] - truth["threshold"]).sum(-1) @ WEIGHT).mean(0)
    found = fit.predict(WEEK, of="items")["estimate"]
    np.testing.assert_allclose(found, exact, atol=EXACT / 5)


def test_item_effects_and_sites():
    (frame, age), own = cohort(400), np.array([0.0, 0.0, 1.0, 0.0, -0.7])
    truth = {"item_coef": {"age": own}, "discrimination": SLOPES, "threshold": CUTS, "group_sd": [0.5]}
    fit = stated_fit(f"{FORMULA} + (1 | site)", frame, **GROWTH, **truth, visit_sd=0.3)
    trait = 0.9 * age[:, None] - 0.8 + np.sqrt(0.52 + 0.25 + 0.09) * Z
    logits = trait[..., None] * SLOPES + own * age[:, None, None]
    exact = (expit(logits[..., None] - CUTS).sum((2, 3)) @ WEIGHT).mean()
    assert fit.predict(WEEK)["estimate"].item() == pytest.approx(exact, abs=EXACT)


def test_a_scale_that_depends_on_a_covariate():
    (frame, age), sigma = cohort(60), np.array([0.05, 0.3, 0.9, 0.2, 0.6])
    truth = {"item_scale": sigma, "difficulty": CUTS / 1.6, "scale_coef": {"Intercept": -0.5, "age": 0.4}}
    fit = stated_fit(FORMULA, frame, "irem", "~ age", **GROWTH, **truth, scale_sd=1.0, visit_sd=0.3)
    trait, epsilon = 0.9 * age[:, None] - 0.8 + np.sqrt(0.61) * Z, np.exp(-0.5 + 0.4 * age[:, None] + Z[::10])
    logits = (
        1.7 * (trait[:, None, :, None, None] - CUTS / 1.6) / np.hypot(epsilon[..., None], sigma)[:, :, None, :, None]
    )
    exact = (expit(logits).sum((3, 4)) @ WEIGHT @ softmax(-(Z[::10] ** 2) / 2)).mean()
    assert fit.predict(WEEK)["estimate"].item() == pytest.approx(exact, abs=EXACT)


def test_shifting_chosen_persons_and_points_at_a_predictor():
    (frame, age), slopes = cohort(400), np.array(SLOPES)
    fit = stated_fit(FORMULA, frame, **GROWTH, visit_sd=0.3, discrimination=SLOPES, threshold=CUTS)
    persons, shift = population(fit, WEEK), 1.5 * (age > 0.5)
    exact = graded_total(0.9 * age - 0.8 + shift, np.sqrt(0.61), slopes, CUTS).mean()
    assert fit.interval(expectation(fit, persons, shift=shift)).estimate.item() == pytest.approx(exact, abs=EXACT)
    points = expected_totals(fit, fit.estimate.point, persons.data, Predictor(age[:, None], None, None))[:, 0]
    np.testing.assert_allclose(points, expit(np.outer(age, slopes)[..., None] - CUTS).sum((1, 2)))
