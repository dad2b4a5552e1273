import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import longirt
from longirt import LongirtError
from longirt.comparison.by_person import person_batches
from longirt.comparison.cross_validation import measures
from tests.simulated import FORMULA, fitted, trial


def test_measures_match_the_normal_closed_forms():
    observed = np.array([-2.5, 0.0, 0.7])
    found = measures(np.tile(norm.ppf((np.arange(4000) + 0.5) / 4000), (3, 1)), observed, (-1.0, 2.0))
    crps = observed * (2 * norm.cdf(observed) - 1) + 2 * norm.pdf(observed) - 1 / np.sqrt(np.pi)
    np.testing.assert_allclose(found["crps"], crps, atol=1e-3)
    np.testing.assert_allclose(found["out_of_range"], norm.cdf(-1) + norm.sf(2), atol=1e-3)
    np.testing.assert_allclose(found["width"], 2 * 1.96, atol=0.01)
    assert list(found["coverage"]) == [False, True, True]


@pytest.mark.parametrize("many_persons", [5000, 1000], ids=["five folds", "two folds and few draws"])
def test_error_is_that_of_the_true_conditional_normal_and_no_visit_sees_itself(many_persons, monkeypatch):
    """Given the first of two visits, with a correlation of 0.8 and an SD of 5, the second has an SD of 3."""
    monkeypatch.setattr("longirt.comparison.cross_validation._MANY_PERSONS", many_persons)
    rng, data = np.random.default_rng(1), longirt.schedule(1500, (0, 1))
    data["y"] = np.repeat(rng.normal(0, np.sqrt(20), 1500), 2) + rng.normal(0, np.sqrt(5), 3000) + 2 * data["week"]
    data = data.sample(frac=1, random_state=0)
    terms = {"mixed": "week + (1 | id)", "no memory": "week"}
    fits = {name: longirt.fit(f"y ~ {t}", data, model="score", method="ml", person="id") for name, t in terms.items()}
    table = longirt.compare(fits, by="total")
    relative_error = 3 / np.sqrt(2 * 1500)  # three standard errors of an SD
    np.testing.assert_allclose(table["rmse"], [3, 5], rtol=relative_error)
    np.testing.assert_allclose(table["crps"], np.array([3, 5]) / np.sqrt(np.pi), rtol=relative_error)
    np.testing.assert_allclose(table["coverage"], 0.95, atol=3 * np.sqrt(0.05 * 0.95 / 1500))
    assert table["crps_diff"].iloc[1] > 10 * table["se_diff"].iloc[1] > 0
    assert list(table["visits"]) == [1500, 1500]


def test_held_out_persons_are_not_in_the_refit():
    """A term per pair of persons fits the rows that it has seen, and only harms the forecast of others."""
    data = longirt.schedule(60, (0, 1)).assign(y=np.random.default_rng(2).normal(size=120))
    noise = {f"x{n}": np.random.default_rng(n + 10).normal(size=120) for n in range(40)}
    data = data.assign(**noise)
    fits = [
        longirt.fit(f"y ~ {right}", data, model="score", method="ml", person="id", time="week")
        for right in ("1", " + ".join(noise))
    ]
    assert fits[1].loglik > fits[0].loglik + 10
    assert list(longirt.compare(fits, by="total").index) == ["1 score", "2 score"]


def test_items_beside_scores_are_cross_validated():
    table = longirt.compare({"items": fitted(), "score": fitted("score")})
    assert "loglik" not in table
    assert table.loc["items", "out_of_range"] == 0 < table.loc["score", "out_of_range"]
    assert list(table["visits"]) == [240, 240]
    assert table["rmse"].max() < 1.05 * table["rmse"].min() < trial().filter(like="q").sum(axis=1).std()
    assert table["coverage"].between(0.9, 1).all()


def test_totals_must_be_the_same():
    data = trial().assign(mean=lambda table: table.filter(like="q").mean(axis=1))
    given = longirt.fit(FORMULA.replace("q1:q5", "mean"), data, model="score", method="ml")
    with pytest.raises(LongirtError, match="same totals"):
        longirt.compare(fitted(), given)
    with pytest.raises(LongirtError, match="sum and their mean"):
        longirt.compare(fitted(), longirt.fit(FORMULA, data, model="score", method="ml", score="mean"))


def test_one_visit_has_nothing_to_predict_from():
    fit = longirt.fit("q1:q5 ~ arm", trial().query("week == 0"), model="score", method="ml")
    with pytest.raises(LongirtError, match="only 0 persons"):
        longirt.compare(fit, fit, by="total")


def test_blocks_hold_whole_persons():
    fit = fitted("score")
    data = fit.specification.data(fit.design.rows).take(np.random.default_rng(0).permutation(360))
    blocks = list(person_batches(data, 50))
    assert sorted(np.concatenate(blocks)) == list(range(360))
    assert sum(len(pd.unique(data.person[rows])) for rows in blocks) == 120
    assert max(map(len, blocks)) <= 50 + 3
