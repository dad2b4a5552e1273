"""One battery over every family."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from longirt.model.item_family import stated_family
from longirt.model.named import MODELS
from longirt.model.predictor import Predictor, category_expectations, cell_log_prob, draw_responses
from longirt.model.stated import Stated

SLOPES, INTERCEPTS, CUTS = np.array([-1.0, 0.2, 0.8]), np.array([0.3, -0.5, 0.2]), np.array([-0.7, 0.9])
OFFSET, LOG_SCALE = 0.25, -0.4


class Case(NamedTuple):
    """The first of two items is tested. The second is wider or of another type, so that the first is padded."""

    model: str
    truth: dict
    law: Callable  # from the trait to the answer's distribution, by the textbook's equation
    answers: tuple = (0, 1, 2)


def listed(probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities))


def cumulative(logits):
    return listed(-np.diff(np.r_[1, expit(logits), 0]))


def nested(trait):
    right, others = expit(1.3 * trait + OFFSET - 0.4), softmax((SLOPES * trait + INTERCEPTS)[[0, 2]])
    return listed([(1 - right) * others[0], right, (1 - right) * others[1]])


def negative_binomial(trait, dispersion):
    mean = np.exp(0.8 * trait + OFFSET + 1.0)
    return stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion))


ORDINAL = [CUTS, [-1.0, 0.0, 1.0]]
OPTIONS = {"option_slope": [SLOPES, [0.0] * 4], "option_intercept": [INTERCEPTS, [0.0] * 4]}
GRADED = {"discrimination": 1.3, "threshold": ORDINAL}
COUNT = {"item_types": {"first": "count"}, "discrimination": 0.8, "item_intercept": 1.0, "threshold": CUTS}
CASES = {
    "graded": Case("graded", GRADED, lambda t: cumulative(1.3 * t + OFFSET - CUTS)),
    "irem": Case(
        "irem",
        {"item_scale": 0.6, "difficulty": ORDINAL},
        lambda t: cumulative(1.7 * (t + OFFSET - CUTS) / np.hypot(np.exp(LOG_SCALE), 0.6)),
    ),
    "partial-credit": Case(
        "partial-credit", GRADED, lambda t: listed(softmax(np.r_[0, np.cumsum(1.3 * t + OFFSET - CUTS)]))
    ),
    "nominal": Case("nominal", OPTIONS, lambda t: listed(softmax(SLOPES * (t + OFFSET) + INTERCEPTS))),
    "nested-logit": Case("nested-logit", {**OPTIONS, "discrimination": 1.3, "threshold": 0.4, "key": 1}, nested),
    "guessing": Case(
        "graded",
        {"discrimination": 1.3, "threshold": [CUTS[:1], CUTS], "guessing": 0.2},
        lambda t: stats.bernoulli(0.2 + 0.8 * expit(1.3 * t + OFFSET - CUTS[0])),
        (0, 1),
    ),
    "graded beside guessing": Case(
        "graded",
        {"discrimination": 1.3, "threshold": [CUTS, CUTS[:1]], "guessing": 0.2},
        lambda t: cumulative(1.3 * t + OFFSET - CUTS),
    ),
    "continuous": Case(
        "graded",
        {"item_types": "continuous", "discrimination": 1.3, "item_intercept": 4.0, "residual_sd": 2.0},
        lambda t: stats.norm(4.0 + 1.3 * t + OFFSET, 2.0),
        (-1.5, 0.0, 7.25),
    ),
    "count": Case("graded", {**COUNT, "dispersion": 0.4}, partial(negative_binomial, dispersion=0.4), (0, 1, 30)),
    "nearly Poisson": Case("graded", COUNT, partial(negative_binomial, dispersion=1e-6), (0, 1, 30)),
    "partial credit beside a count": Case(
        "partial-credit",
        {"item_types": {"second": "count"}, "discrimination": 1.3, "threshold": CUTS},
        lambda t: listed(softmax(np.r_[0, np.cumsum(1.3 * t + OFFSET - CUTS)])),
    ),
}
pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def setting(case, trait):
    family, _ = stated_family(case.model, case.truth, ("first", "second"))
    at = Predictor(trait, OFFSET + 0 * trait, LOG_SCALE + 0 * trait if MODELS[case.model].has_scale else None)
    return family, family.table(Stated(case.truth), 2)[0], np.zeros((len(trait), 0)), at


@partial(jax.jit, static_argnums=0)
def of_answers(family, item, answers, at):
    return jax.vmap(lambda answer: cell_log_prob(family, item, item[:0], answer, at))(answers)


def log_probs(case, trait):
    """[answer, row] for the first item."""
    family, table, _, at = setting(case, trait)
    return of_answers(family, table[0], np.array(case.answers), at)


def is_continuous(law):
    return hasattr(law, "pdf")


def test_probabilities_follow_the_equation(case):
    laws = [case.law(trait) for trait in np.linspace(-3, 3, 7)]
    expected = [(law.pdf if is_continuous(law) else law.pmf)(case.answers) for law in laws]
    np.testing.assert_allclose(np.exp(log_probs(case, np.linspace(-3, 3, 7))).T, expected, rtol=1e-8, atol=1e-12)


def test_expectations_are_all_probabilities_or_else_moments(case):
    family, table, item_design, at = setting(case, np.array([0.4]))
    width = min(family.n_categories(table.shape[1]), 4)
    found = jax.jit(category_expectations, static_argnums=(0, 1))(family, width, table, item_design, at)[0, :, 0]
    law = case.law(0.4)
    expected = [law.moment(power) for power in range(4)] if family.is_number(table[0]) else law.pmf(range(width))
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


def test_derivatives_match_finite_differences_even_on_a_threshold(case):
    trait, step = np.array([-2.0, 0.0, (CUTS[0] - OFFSET) / 1.3, CUTS[0] - OFFSET, 1.0, 2.0, 3.0]), 1e-4

    def slope(function):
        return lambda at: jax.jvp(function, (at,), (np.ones(7),))[1]

    function = partial(log_probs, case)
    low, middle, high = (function(trait + shift) for shift in (-step, 0, step))
    curvature = slope(slope(function))(trait)
    np.testing.assert_allclose(slope(function)(trait), (high - low) / (2 * step), atol=1e-6)
    np.testing.assert_allclose(curvature, (high - 2 * middle + low) / step**2, atol=1e-5)


def test_a_family_is_concave_in_the_trait_unless_it_says_that_it_is_not(case):
    """The searches for persons' modes and expectation propagation rely on it."""
    traits = np.linspace(-12, 12, 7 * 70)
    values = np.hstack([log_probs(case, part) for part in traits.reshape(-1, 7)])
    is_concave = np.diff(values, 2).max() < 1e-12
    assert is_concave or not setting(case, traits)[0].is_log_concave
    assert is_concave == (case is not CASES["guessing"])


def test_far_tails_stay_linear_instead_of_underflowing(case):
    """A normal's are quadratic."""
    values = np.asarray(log_probs(case, np.array([-900.0, -600.0, -300.0, 0.0, 300.0, 600.0, 900.0])))
    bend = -((1.3 * 300 / 2.0) ** 2) * is_continuous(case.law(0.0))
    assert values.min() < -500
    for tail in values[:, :3], values[:, 4:]:
        np.testing.assert_allclose(np.diff(tail, 2), bend, atol=1e-9 + 1e-15 * np.abs(tail).max())


def test_simulation_agrees_with_the_density(case):
    n = 20_000
    family, table, item_design, at = setting(case, np.full(n, 0.4))
    uniform = np.tile((np.arange(n)[:, None] + 0.5) / n, 2)
    responses = np.asarray(jax.jit(draw_responses, static_argnums=0)(family, uniform, table, item_design, at))[:, 0]
    values = np.arange(-3, 30)
    np.testing.assert_allclose((responses[:, None] <= values).mean(0), case.law(0.4).cdf(values), atol=1 / n)
