"""Several correlated traits, against a dense grid, dense algebra and the separate fits."""

from functools import cache

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit

import longirt
from longirt import LongirtError
from longirt.engines.optimize.coordinates import Coordinates, locate
from longirt.integration.posterior.likelihood import marginal_for
from longirt.model.layout import assemble, with_principal_axes
from longirt.model.specification import by_person
from longirt.results.core.unconverged import failure
from tests.reference_cases import extended_case
from tests.simulated import RUNS, sampled

pytestmark = pytest.mark.slow

TERMS = "week * arm + (1 | id)"
FORMULA = f"mood(q1:q3) + worry(q4:q6) ~ {TERMS}"
OPTIONS = {"arm": "arm", "heterogeneity": False}
ITEMS = [f"q{number}" for number in range(1, 7)]
A, TAU = np.array([1.6, 2.2, 1.9, 2.0, 1.5, 2.3]), np.array([-1.0, 1.2])


@cache
def trial(persons=240):
    """Simulated without longirt. The drug acts on mood alone, and some visits skip the second subscale."""
    rng = np.random.default_rng(0)
    table = longirt.schedule(persons, (0, 4))
    level = rng.multivariate_normal([0, 0], [[0.6, 0.36], [0.36, 0.6]], persons).repeat(2, 0)
    visit = rng.multivariate_normal([0, 0], [[0.4, 0.12], [0.12, 0.4]], len(table))
    traits = level + visit + np.outer((table["week"] > 0) & (table["arm"] == "drug"), [-0.7, 0.0])
    table[ITEMS] = ((A * traits.repeat(3, 1) + rng.logistic(size=(len(table), 6)))[..., None] > TAU).sum(-1) * 1.0
    table[["x", "y"]] = traits * [3, 50] + rng.normal(size=traits.shape) * [1, 20]
    table.loc[table.index % 9 == 1, ["q4", "q5", "q6", "y"]] = np.nan
    return table.assign(sex=table["id"] // 2 % 2, site=table["id"] % 15)


@cache
def fit_of():
    return longirt.fit(FORMULA, trial(), method="ml", **OPTIONS)


def on_a_grid(fit, rows):
    """One person's likelihood, and the posterior mean of their traits [visit, trait], by the reported equations."""
    value = fit.summary()["estimate"]
    nodes, weights = np.polynomial.hermite_e.hermegauss(17)
    normals, weight = (
        np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2),
        np.outer(weights, weights).ravel() / 2 / np.pi,
    )

    def root(sds, correlation):
        return np.array(sds)[:, None] * np.linalg.cholesky([[1, correlation], [correlation, 1]])

    traits = ("mood", "worry")
    level = root(
        [value[f"person_sd[{name}, Intercept]"] for name in traits], fit.summary("person_corr")["estimate"].item()
    )
    visit = root([value[f"visit_sd[{name}]"] for name in traits], value["visit_corr[mood, worry]"])
    coef = fit.summary("coef")["estimate"].unstack().loc[list(traits)]
    slopes, cuts = (fit.summary(name)["estimate"].to_numpy() for name in ("discrimination", "threshold"))
    given, means = [], []
    for _, row in rows.iterrows():
        drug = row["arm"] == "drug"
        fixed = (coef["week"] + drug * coef["week:arm[T.drug]"]) * row["week"] + drug * coef["arm[T.drug]"]
        trait = fixed.to_numpy() + (normals @ level.T)[:, None] + normals @ visit.T
        chances = -np.diff(
            expit((slopes * trait.repeat(3, -1))[..., None] - cuts.reshape(6, 2)), prepend=1.0, append=0.0
        )
        answered = np.flatnonzero(row[ITEMS].notna())
        likelihood = chances[..., answered, row[ITEMS].dropna().to_numpy(int)].prod(-1) * weight
        given.append(likelihood.sum(1))
        means.append(np.einsum("uv,uvt->ut", likelihood, trait) / given[-1][:, None])
    whole = weight * np.prod(given, axis=0)
    return whole.sum(), whole @ np.array(means) / whole.sum()


def test_the_reference_fit(shared):
    case = extended_case(shared, "two-traits")
    fit = longirt.fit(case["formula"], pd.read_csv(shared / "data" / case["data"]).query(case["query"]), method="ml")
    assert fit.diagnostics.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.5)
    for name, expected in (("visit_corr", case["trait_correlation"]), ("discrimination", case["discrimination"])):
        np.testing.assert_array_less(abs(fit.summary(name)["estimate"] - expected), fit.summary(name)["se"] / 10)


def test_the_likelihood_and_the_traits_match_a_dense_grid():
    fit, people = fit_of(), trial().query("id <= 6")
    likelihoods, means = zip(*(on_a_grid(fit, rows) for _, rows in people.groupby("id")), strict=True)
    data = by_person(fit.specification.data(fit.design.used))[0]
    found = marginal_for(fit.structure, data).logliks(fit.estimate.point, 2)
    np.testing.assert_allclose(found[:6], np.log(likelihoods), atol=0.01)
    traits = fit.traits().query("id <= 6").pivot(columns="trait", values="estimate")
    assert people["q4"].isna().any()
    # The reported traits are centred on the fitted mean, and the equations on covariates of zero.
    np.testing.assert_allclose(traits - traits.mean(), np.vstack(means) - np.vstack(means).mean(0), atol=0.03)
    changes = fit.change().query("id <= 6").pivot(index="id", columns="trait", values="estimate")
    np.testing.assert_allclose(changes, np.diff(means, axis=1)[:, 0], atol=0.04)


def test_traits_held_uncorrelated_give_the_separate_likelihoods():
    fit = fit_of()
    alone = [fit.alone(name) for name in fit.subscales]
    points = [own.estimate.point for own in alone]
    held = fit.estimate.point._replace(
        coef=np.concatenate([point.coef for point in points]),
        person_factor=block_diag(*(point.person_factor for point in points)),
        visit_sd=np.diag([point.visit_sd for point in points]),
        item=np.vstack([point.item for point in points]),
    )
    marginal = marginal_for(fit.structure, by_person(fit.specification.data(fit.design.used))[0])
    assert marginal.logliks(held, 2).sum() == pytest.approx(sum(own.loglik for own in alone), abs=0.1)
    assert fit.estimate.n_parameters == sum(own.estimate.n_parameters for own in alone) + 2


def test_the_contrast_has_each_subscale_and_their_total():
    table = fit_of().contrast("arm", {"week": 4}, between_traits=True).set_index("trait")
    assert list(table.index) == ["mood", "worry", "total", "mood - worry"]
    mood, worry, total, between = table["estimate"]
    assert (total, between) == pytest.approx((mood + worry, mood - worry))
    variance = table["se"] ** 2
    assert variance["total"] + variance["mood - worry"] == pytest.approx(2 * (variance["mood"] + variance["worry"]))
    assert variance["total"] > 1.1 * (variance["mood"] + variance["worry"])  # the traits correlate
    assert table.loc["mood", "p_adjusted"] == pytest.approx(2 * table.loc["mood", "p"])
    covariance = (variance["total"] - variance["mood - worry"]) / 4
    wald = [mood, worry] @ np.linalg.solve(
        [[variance["mood"], covariance], [covariance, variance["worry"]]], [mood, worry]
    )
    df = table["df"].iloc[0]
    assert table["p_joint"].iloc[0] == pytest.approx(stats.f.sf(wald / 2 * df / 240, 2, df), rel=0.01)
    alone = fit_of().alone("mood").contrast("arm", {"week": 4}).iloc[0]
    assert mood == pytest.approx(alone["estimate"], abs=alone["se"] / 5)


def test_scores_match_dense_algebra():
    fit = longirt.fit(f"first(x) + second(y) ~ {TERMS}", trial(), model="score", method="ml")
    value, loglik = fit.summary()["estimate"], 0.0

    def covariance(name, correlation):
        sds = fit.summary(name)["estimate"].to_numpy()
        return np.outer(sds, sds) * [[1, correlation], [correlation, 1]]

    whole = np.kron(np.ones((2, 2)), covariance("person_sd", fit.summary("person_corr")["estimate"].item()))
    whole += np.kron(np.eye(2), covariance("residual_sd", value["visit_corr[first, second]"]))
    coef = fit.summary("coef")["estimate"].to_numpy().reshape(2, 4)
    for _, rows in trial().groupby("id"):
        drug, scores = rows["arm"] == "drug", rows[["x", "y"]].to_numpy().ravel()
        mean, seen = (
            (np.column_stack([[1, 1], rows["week"], drug, drug * rows["week"]]) @ coef.T).ravel(),
            np.isfinite(scores),
        )
        loglik += stats.multivariate_normal(mean[seen], whole[np.ix_(seen, seen)]).logpdf(scores[seen])
    assert fit.diagnostics.converged
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)


@pytest.mark.parametrize("run", RUNS)
def test_the_sampler_agrees_with_maximum_likelihood(run):
    posterior, expected = sampled(FORMULA, trial(), **OPTIONS, **run), fit_of().summary()
    np.testing.assert_array_less(abs(posterior.summary()["estimate"] - expected["estimate"]), expected["se"])
    assert posterior.posterior["coef"].dims == ("chain", "draw", "trait", "term")


def test_principal_axes_change_neither_the_covariances_nor_their_prior():
    model = longirt.build(f"first(x) + second(y) + third(q1) ~ {TERMS}", trial(), model="score")
    is_root = model.layout.has_role("root")

    def covariances_and_log_prior(layout, values):
        """As a density of the covariances' own entries."""

        def entries(roots):
            found, _ = assemble(layout, jnp.asarray(values).at[is_root].set(roots))
            return jnp.concatenate([(f @ f.T)[np.tril_indices(3)] for f in (found.person_factor, found.visit_sd)])

        log_jacobian = np.linalg.slogdet(jax.jacfwd(entries)(values[is_root]))[1]
        _, log_prior = locate(Coordinates(layout, model.priors), jnp.asarray(values))
        return entries(values[is_root]), log_prior - log_jacobian

    values = model.start + is_root * np.random.default_rng(0).uniform(0.3, 0.5, len(is_root))
    with jax.enable_x64(True):
        before = covariances_and_log_prior(model.layout, values)
        turned, moved = with_principal_axes(model.layout, values)
        after = covariances_and_log_prior(turned, moved)
    assert np.abs(moved - values).max() > 0.3
    np.testing.assert_allclose(after[0], before[0])
    assert float(after[1]) == pytest.approx(float(before[1]), abs=1e-3)  # the weights against mirror images


def test_one_trait_is_rejected_and_check_names_the_split():
    one = longirt.fit(f"q1:q6 ~ {TERMS}", trial(), method="ml", **OPTIONS)
    table = longirt.compare({"one": one, "two": fit_of()})
    assert table.loc["two", "chi_square"] == pytest.approx(2 * (fit_of().loglik - one.loglik))
    assert table.loc["two", "p_value"] < 1e-6
    assert "first(q1 + q2 + q3) + second(q4 + q5 + q6) ~" in one.check().statement
    assert "item_pairs" not in fit_of().check().misfits


@pytest.mark.parametrize("data", [True, False])
def test_a_saved_fit_gives_the_same_answers(tmp_path, data):
    fit_of().save(tmp_path / "fit.nc", data=data)
    loaded = longirt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fit_of().summary())
    pd.testing.assert_frame_equal(loaded.traits(trial().head(4)), fit_of().traits(trial().head(4)))
    assert not data or repr(loaded) == repr(fit_of())


def test_results_of_one_trait_come_for_each():
    fit = fit_of()
    assert not any(failure(part) for part in fit.subscales.values())
    for table in (
        fit.predict(level="population"),
        fit.person_effects(),
        fit.compare_with_scores("arm", analyses="mixed"),
    ):
        assert list(table["trait"].unique()) == ["mood", "worry"]
    assert list(longirt.describe(FORMULA, trial()).items["trait"]) == ["mood"] * 3 + ["worry"] * 3
    assert [axes.get_title()[:4] for axes in fit.plot.information().values()] == ["mood", "worr"]
    plt.close("all")
    assert fit.to_datatree(draws=2)["posterior_predictive"]["y"].values.shape[-2:] == trial()[ITEMS].shape


def test_simulated_traits_correlate_as_stated():
    truth = {"person_sd": {"a": 1.0, "b": 2.0}, "residual_sd": 1.0, "person_corr": 0.5, "visit_corr": -0.4}
    data = longirt.simulate("a(x) + b(y) ~ 1 + (1 | id)", longirt.schedule(20_000, (0, 1)), model="score", **truth)
    expected = np.kron(np.ones((2, 2)), [[1, 1], [1, 4]]) + np.kron(np.eye(2), [[1, -0.4], [-0.4, 1]])
    np.testing.assert_allclose(np.cov(data[["x", "y"]].to_numpy().reshape(-1, 4).T), expected, atol=0.13)


def test_a_percent_score_runs_from_0_to_100():
    data = trial().assign(**{item: trial()[item] + 1 for item in ITEMS})
    fit = longirt.fit("q1:q3 ~ 1", data, model="score", method="ml", score="percent")
    assert fit.summary("coef")["estimate"].item() == pytest.approx(trial()[ITEMS[:3]].sum(axis=1).mean() / 6 * 100)


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("a(q1:q4) + b(q4:q6)", {}, "'q4' is in two traits"),
        ("a(q1:q5) + b(q6)", {}, "has one item"),
        ("sex(q1:q3) + b(q4:q6)", {}, "names both a trait and a column"),
        ("a(q1:q3) + q4:q6", {}, "is in none of them"),
        ("a(q1:q3) + a(q4:q6)", {}, "a different name each"),
        ("a(q1:q3) + b(q4:q6)", {"testlets": [["q3", "q4"]]}, "items of two traits"),
        ("a(q1:q3) + b(q4:q6)", {"reverse": ["q9"]}, "q9"),
    ],
)
def test_traits_that_make_no_sense_are_refused(left, options, message):
    with pytest.raises(LongirtError, match=message):
        longirt.build(f"{left} ~ {TERMS}", trial(), **options)
