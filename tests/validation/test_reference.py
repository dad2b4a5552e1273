"""Published fits and independent integrations, listed in ../shared/reference.json."""

import numpy as np
import pytest

from tests.reference_cases import reference_fit

pytestmark = pytest.mark.slow

CASES = [
    *("trial", "openplay", "ndss", "ndss-equal", "ndss-score", "sleepstudy", "wine", "lsat6", "lsat7"),
    *("nimh-intercept", "nimh-slope", "nimh-uncorrelated", "science-graded", "science-partial-credit"),
    *("science-nominal", "sat12-nominal", "sat12-nested"),
]


def estimates(fit):
    """The fit under the reference file's names."""

    def values(name):
        return fit.summary(name)["estimate"]

    def variances():
        sd = values("person_sd").to_numpy()
        return [sd[0] ** 2, values("person_corr").item() * sd[0] * sd[1], sd[1] ** 2]

    return {
        "coef": lambda: values("coef"),
        "se": lambda: fit.summary("coef")["se"],
        "discrimination": lambda: values("discrimination"),
        "item_intercept": lambda: values("item_coef").xs("Intercept", level=1),
        "item_time": lambda: values("item_coef").xs("time", level=1),
        "thresholds": lambda: values("threshold")["q1"],
        "var_cov_var": variances,
        "var_var_residual": lambda: np.r_[values("person_sd"), values("residual_sd")] ** 2,
    }


@pytest.mark.parametrize("name", CASES)
def test_reference_case(shared, name):
    case, fit = reference_fit(shared, name)
    assert fit.diagnostics.converged
    if "loglik" in case:
        assert fit.loglik == pytest.approx(case["loglik"], abs=0.02)
    else:
        assert fit.loglik >= case["loglik_at_least"]
    for key, ours in estimates(fit).items():
        if isinstance(case.get(key), dict):
            np.testing.assert_allclose(ours()[list(case[key])], list(case[key].values()), atol=0.01, err_msg=key)
        elif key in case:
            assert np.abs(np.asarray(ours()) - case[key]).max() < 0.01, key
