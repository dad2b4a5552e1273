"""Errors clustered above the person, against the dense formulas of Bell and McCaffrey."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from scipy.stats import ttest_ind

import longirt
from longirt import LongirtError
from longirt.results.core.entries import entries
from tests.sites import classes

pytestmark = pytest.mark.slow

SIZES = [4, 30, 9, 12, 25, 6, 40, 10, 8, 15, 5, 22]


def pupils():
    return classes(12, SIZES).eval("y = q1 + q2 + q3")


def dense(design, score, cluster, covariance):
    """Generalised least squares with CR2 errors, and their degrees of freedom under the working covariance."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))  # it is block diagonal, so clusters stay apart
    design, score = whitening @ design, whitening @ score
    solver = np.linalg.pinv(design)
    rest = np.eye(len(design)) - design @ solver
    by_cluster = np.array(
        [
            solver[:, rows] @ np.linalg.inv(sqrtm(rest[np.ix_(rows, rows)])) @ rest[rows]
            for rows in np.unique(cluster)[:, None] == cluster
        ]
    )
    products = np.einsum("ctn,dtn->tcd", by_cluster, by_cluster)
    df = np.trace(products, 0, 1, 2) ** 2 / (products**2).sum((1, 2))
    return np.linalg.norm(by_cluster @ score, axis=0), df


@pytest.mark.parametrize("terms", ["", "+ (1 | id)", "+ (1 | id) + (1 | site)"])
def test_a_score_has_the_dense_errors_and_somewhat_fewer_degrees_of_freedom(terms):
    data = pupils()
    fit = longirt.fit(f"y ~ time * treated {terms}", data, model="score", method="reml", cluster="site", person="id")
    sd = fit.summary()["estimate"]
    covariance = sd["residual_sd"] ** 2 * np.eye(len(data))
    for name, label in (("id", "person_sd[Intercept]"), ("site", "group_sd[site: Intercept]")):
        covariance += sd.get(label, 0.0) ** 2 * np.equal.outer(*[data[name].to_numpy()] * 2)
    design = np.column_stack([np.ones(len(data)), data["time"], data["treated"], data["time"] * data["treated"]])
    se, df = dense(design, data["y"].to_numpy(float), data["site"].to_numpy(), covariance)
    np.testing.assert_allclose(fit.summary("coef")["se"], se, rtol=1e-4)
    assert (entries(fit).query("name == 'coef'")["df"] / df).between(0.75, 1).all()  # ours leave out some terms


def test_equal_clusters_give_the_t_test_of_their_means():
    data = classes(20, 10).eval("y = q1 + q2 + q3")
    fit = longirt.fit("y ~ C(time) * treated + (1 | id)", data, model="score", method="ml", cluster="site")
    found = fit.contrast("treated", {"time": 2}).iloc[0]
    means = data.query("time == 2").groupby("site")["y"].mean()
    expected = ttest_ind(means[1::2], means[::2])
    np.testing.assert_allclose(found[["lower", "upper"]].astype(float), expected.confidence_interval(), rtol=1e-4)
    assert found["p"] == pytest.approx(expected.pvalue, rel=1e-3)


def test_an_item_model_has_the_errors_of_leaving_clusters_out(tmp_path):
    data, formula = classes(20, 30), "q1:q3 ~ time * treated + (1 | id)"
    fit = longirt.fit(formula, data, method="ml", cluster="site", heterogeneity=False)

    def effects(fit):
        rows = [fit.contrast("treated", {"time": 2}, **keywords) for keywords in ({}, {"at_least": 8})]
        return pd.concat([*rows, fit.summary("coef")])

    left_out = [
        effects(longirt.fit(formula, data.query(f"site != {site}"), method="ml", heterogeneity=False))["estimate"]
        for site in range(20)
    ]
    jackknife = np.std(left_out, axis=0) * np.sqrt(19) * np.sqrt(18 / 19)  # it corrects once more for leverage
    found = effects(fit)
    np.testing.assert_allclose(found["se"], jackknife, rtol=0.08)
    np.testing.assert_allclose(found["df"].iloc[:2], 18, atol=1.5)
    fit.save(tmp_path / "fit.nc", data=False)
    pd.testing.assert_frame_equal(longirt.load(tmp_path / "fit.nc").summary(), fit.summary())
    assert "errors clustered by site" in repr(fit)


def test_a_scores_variances_have_the_errors_of_leaving_clusters_out():
    data, formula = classes(30, 20).eval("y = q1 + q2 + q3"), "y ~ time + (1 | id)"
    fit = longirt.fit(formula, data, model="score", method="ml", cluster="site")
    left_out = [
        longirt.fit(formula, data.query(f"site != {site}"), model="score", method="ml").summary()["estimate"]
        for site in range(30)
    ]
    np.testing.assert_allclose(fit.summary()["se"], np.std(left_out, axis=0) * np.sqrt(29), rtol=0.05)


@pytest.mark.parametrize(
    ("terms", "cluster", "message"),
    [
        ("time", "time", "changes within persons"),
        ("time + C(site)", "site", "no variation between them"),
        ("time + (1 | treated)", "site", "lie in several clusters"),
        ("time", "school", "school"),
    ],
)
def test_clusters_that_cannot_give_errors_are_refused(terms, cluster, message):
    with pytest.raises(LongirtError, match=message):
        longirt.fit(f"y ~ {terms} + (1 | id)", pupils(), model="score", method="ml", cluster=cluster)
