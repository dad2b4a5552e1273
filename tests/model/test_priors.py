import jax
import numpy as np
from scipy import stats

from longirt.model.priors import SphericalT


def test_the_spherical_t_is_scipys_multivariate_t():
    with jax.enable_x64(True):
        prior = SphericalT(4.0, 0.5, 12)
        draws = np.asarray(prior.sample(jax.random.key(0), (2000,)))
        np.testing.assert_allclose(
            prior.log_prob(draws), stats.multivariate_t(shape=np.eye(12) / 4, df=4).logpdf(draws)
        )
    assert stats.kstest((draws**2).mean(1) * 4, stats.f(12, 4).cdf).pvalue > 0.001
