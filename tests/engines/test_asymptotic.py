import numpy as np
import pandas as pd
import pytest
from scipy.stats import f, ttest_ind

import longirt


@pytest.mark.parametrize("excess", [-1e-4, 0.0, 1e-4])
def test_a_variance_estimated_at_just_zero_keeps_a_sensible_interval(excess):
    """The between-person mean square equals the within-person one, so the curvature in the SD vanishes."""
    rng, persons, visits = np.random.default_rng(0), 60, 4
    within, between = rng.normal(size=(persons, visits)), rng.normal(size=(persons, 1))
    within -= within.mean(1, keepdims=True)
    within /= np.sqrt((within**2).sum() / (persons * (visits - 1)))
    between *= np.sqrt((1 + excess) / visits) / between.std(ddof=1)
    data = pd.DataFrame({"id": np.repeat(range(persons), visits), "y": (within + between).ravel()})
    row = longirt.fit("y ~ 1 + (1 | id)", data, model="score", method="reml").summary("person_sd").iloc[0]
    exact_upper = np.sqrt((f.ppf(0.975, persons * (visits - 1), persons - 1) - 1) / visits)
    assert row["estimate"] < 0.03
    assert 0.7 * exact_upper < row["upper"] < 2 * exact_upper


@pytest.mark.parametrize(("formula", "visits"), [("y ~ arm", 1), ("y ~ arm + (1 | id)", 3)])
def test_maximum_likelihood_gives_the_two_sample_t_interval(formula, visits):
    rng, data = np.random.default_rng(0), longirt.schedule(12, range(visits))
    data["y"] = 3 * rng.normal(size=12).repeat(visits) + rng.normal(size=len(data))
    means = data.groupby(["arm", "id"])["y"].mean()
    exact, fit = ttest_ind(means["drug"], means["placebo"]), longirt.fit(formula, data, model="score", method="ml")
    (row,) = fit.contrast("arm").itertuples()
    half_width = np.ptp(exact.confidence_interval()) / 2
    assert row.se == pytest.approx(row.estimate / exact.statistic * np.sqrt(10 / 12), rel=1e-3)  # as lme4's
    assert (row.upper - row.estimate, row.p) == pytest.approx((half_width, exact.pvalue), rel=1e-3)
