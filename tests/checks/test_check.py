import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import ndtr

import longirt
from longirt.checks import tally
from tests import simulated
from tests.checks import faults

pytestmark = pytest.mark.slow


def flagged(table, *columns):
    return table.loc[table["flagged"], list(columns)].to_numpy().tolist()


@pytest.mark.parametrize("model", simulated.ITEM_MODELS)
def test_a_correct_model_passes(model):
    found = simulated.fitted(model).check()
    assert found.misfits == ()
    assert repr(found).startswith("No misfit found in: totals, items, persons")
    shares = found.categories
    assert shares["observed"].between(shares["lower"], shares["upper"]).mean() > 0.93


def test_observed_columns_are_plain_summaries():
    data = faults.trial(0, leave=True)
    data.loc[::7, "q2"] = np.nan
    found = faults.fit(data.sample(frac=1, random_state=0)).check()
    total = (6 * data[faults.ITEMS].mean(axis=1)).groupby([data["week"], data["arm"]])
    expected = total.agg(["mean", "std", lambda values: (values == 0).mean()])
    np.testing.assert_allclose(found.totals["observed"], expected.to_numpy().ravel())
    shares = pd.crosstab([data["week"], data["arm"]], data["q2"], normalize="index")
    np.testing.assert_allclose(found.categories.query("item == 'q2'")["observed"], shares.to_numpy().ravel())
    assert found.persons.set_index("id")["visits"].to_dict() == data.groupby("id").size().to_dict()


def test_dropout_that_misleads_plain_simulation_does_not_mislead_the_check():
    fit = faults.fit(faults.trial(0, leave=True))
    found = fit.check()
    last = found.totals.query("visit == 12 and statistic == 'mean'")
    plain = pd.concat([longirt.simulate(fit, seed=seed).query("week == 12") for seed in range(20)])
    assert (plain[faults.ITEMS].sum(axis=1).groupby(plain["arm"]).mean().to_numpy() > last["upper"]).all()
    assert last["observed"].between(last["lower"], last["upper"]).all()
    assert found.misfits == ()


def test_each_fault_is_named():
    def check(**fault):
        return faults.fit(faults.trial(0, leave=True, **fault), heterogeneity=False).check()

    assert ["q3"] in flagged(check(shift=2.5).items, "item")
    assert flagged(check(second=2.0).item_pairs, "item", "other")[0] == ["q1", "q2"]
    assert [4, "mean"] in flagged(check(bend=0.8).totals, "visit", "statistic")
    echo = check(echo=1.0)
    assert ["q4"] in flagged(echo.item_over_time, "item")
    assert "than the model allows: q4" in echo.statement
    misfit = check(erratic=0.1).persons.set_index("id")["misfit"]
    assert misfit.loc[:20].median() > misfit.loc[21:].quantile(0.9)


def test_a_score_model_expects_the_normal_tail_at_the_floor_and_has_no_item_checks():
    fit = faults.fit(faults.trial(0), model="score")
    found, estimate = fit.check(), fit.summary()["estimate"]
    sd = np.hypot(estimate["person_sd[Intercept]"], estimate["residual_sd"])
    floor = found.totals.query("visit == 0 and arm == 'placebo' and statistic == 'floor'")
    assert floor["expected"].item() == pytest.approx(ndtr((0.5 - estimate["coef[Intercept]"]) / sd), abs=0.005)
    assert (len(found.items), len(found.item_pairs), len(found.categories)) == (0, 0, 0)
    assert list(found.item_over_time["item"]) == ["(total)"]


def test_unknown_order_is_said_and_many_times_become_periods():
    data = faults.trial(0).assign(total=lambda table: table[faults.ITEMS].sum(axis=1))
    unordered = faults.fit(data, "total ~ arm + (1 | id)", model="score").check()
    assert "order of visits is unknown" in unordered.statement
    assert unordered.item_over_time.empty
    data["day"] = 7 * data["week"] + data["id"] / 100
    means = (
        faults.fit(data, "total ~ day + (1 | id)", model="score", arm=None).check().totals.query("statistic == 'mean'")
    )
    np.testing.assert_allclose(means["observed"], data["total"].groupby(pd.qcut(data["day"], 8)).mean())


def test_a_tally_allows_for_estimates_as_a_regression_does():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(300, 4))
    terms = scores @ [1, 0.5, 0, 0] + rng.normal(0.1, size=300)
    tests = tally.Tally(tally.Clusters(np.arange(300), scores, 1))
    tests.add(np.arange(300), terms[:, None], np.full((300, 1), 0.1))
    expected = sm.OLS(terms, sm.add_constant(scores - scores.mean(0))).fit().pvalues[0]
    np.testing.assert_allclose(tests.p_values(sides=2), expected)
