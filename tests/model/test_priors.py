import jax
import numpy as np
import pytest
from scipy import integrate, stats

import longirt
from longirt.model.shared_scale import LogSphericalT, SharedExponential, SphericalT
from tests.model.prior_bias import CASES, bias, simulated
from tests.simulated import ITEM_MODELS


def drawn(prior):
    """Draws, and their log densities."""
    with jax.enable_x64(True):
        draws = np.asarray(prior.sample(jax.random.key(0), (2000,)))
        return draws, np.asarray(prior.log_prob(draws))


@pytest.mark.parametrize(("size", "mean_scale"), [(12, 0.0), (12, 3.0), (1, 3.0)])
def test_the_spherical_t_is_scipys_multivariate_t(size, mean_scale):
    draws, log_prob = drawn(SphericalT(4.0, 0.5, mean_scale, size=size))
    shape = np.eye(size) / 4 + mean_scale**2
    np.testing.assert_allclose(log_prob, stats.multivariate_t(shape=shape, df=4).logpdf(draws))
    assert stats.kstest((draws @ np.linalg.inv(shape) * draws).mean(1), stats.f(size, 4).cdf).pvalue > 0.001


def test_the_log_spherical_t_has_the_density_of_its_draws():
    prior = LogSphericalT(4.0, 0.6, 0.8, size=1)
    assert stats.kstest(np.log(drawn(prior)[0][:, 0]), stats.t(4).cdf).pvalue > 0.001
    values = np.linspace(1, 3, 201)
    mass = integrate.simpson(np.exp(prior.log_prob(values[:, None])), x=values)
    assert mass == pytest.approx(stats.t(4).cdf(np.log(3)) - 0.5, rel=1e-4)


def test_the_shared_exponential_integrates_its_rate_out():
    scale = np.array([0.5, 2.0, 2.0])
    draws, log_prob = drawn(SharedExponential(4.0, scale))
    rate = np.linspace(1e-9, 8, 2001)
    joint = stats.expon.pdf(draws[:10, None], scale=scale / rate[:, None]).prod(2) * stats.gamma(4, scale=1 / 4).pdf(
        rate
    )
    np.testing.assert_allclose(log_prob[:10], np.log(integrate.simpson(joint, x=rate)), atol=1e-5)
    assert stats.kstest((draws / scale).mean(1), stats.f(6, 8).cdf).pvalue > 0.001


@pytest.mark.parametrize("model", ITEM_MODELS)
def test_one_rule_serves_any_number_of_items(model):
    data = simulated(CASES["fifty-items"], 0)[0]

    def priors_for(n_items):
        key = [2] * n_items if model == "nested-logit" else None
        return longirt.build(f"q1:q{n_items} ~ 1", data, model=model, key=key).describe_priors()

    described = [priors_for(n_items) for n_items in (3, 10, 11, 49)]
    assert all(priors == described[0] for priors in described)


@pytest.mark.study
@pytest.mark.parametrize("name", CASES)
def test_discriminations_are_within_five_percent_of_the_truth_but_for_monte_carlo_error(name):
    percent, error, _ = bias(CASES[name])
    assert abs(percent) < 5 + 2 * error
