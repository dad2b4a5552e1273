"""Forty persons whose items hardly correlate within a visit: one maximum follows q3, and another q5."""

import warnings

import numpy as np
import pytest

import longirt
from longirt.engines.optimize import restarts
from longirt.engines.sample.nuts import Sampler
from tests.engines.plain_nuts import plain_nuts
from tests.simulated import FORMULA, options, trial


def fit(**keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", longirt.LongirtWarning)
        return longirt.fit(FORMULA, trial("liu-hedeker", 40), progress=False, **options("liu-hedeker"), **keywords)


def test_maximum_likelihood_is_the_highest_of_many_more_searches(monkeypatch):
    default = fit(method="ml").loglik
    monkeypatch.setattr(restarts, "_N_STARTS", 30)
    assert default == pytest.approx(fit(method="ml").loglik, abs=0.02)
    monkeypatch.setattr(restarts, "_N_STARTS", 0)
    assert fit(method="ml").loglik < default - 0.2


def follows_q3(slopes):
    """[chain]: the share of draws on the side of that maximum."""
    return (np.asarray(slopes)[..., 2] > np.asarray(slopes)[..., 4]).mean(1)


def test_chains_start_at_both_modes_and_their_verdict_is_honest(monkeypatch):
    starts = []
    start_at = Sampler.start_at
    monkeypatch.setattr(Sampler, "start_at", lambda self, rivals: (starts.extend(rivals), start_at(self, rivals)))
    sampled = fit(draws=250)
    shares = follows_q3(sampled.posterior["discrimination"])
    assert starts
    assert 0.02 < shares.mean() < 0.98
    assert not sampled.diagnostics.converged or np.ptp(shares) < 0.3


@pytest.mark.study
def test_the_sampler_finds_both_modes_or_says_that_it_has_not_converged():
    sampled = fit()
    plain = plain_nuts(longirt.build(FORMULA, trial("liu-hedeker", 40), **options("liu-hedeker")))
    ours, theirs = (follows_q3(draws["discrimination"]).mean() for draws in (sampled.posterior, plain))
    assert 0.02 < ours < 0.98
    assert not sampled.diagnostics.converged or ours == pytest.approx(theirs, abs=0.15)
