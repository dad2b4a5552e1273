import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr, softmax

import longirt
from longirt import LongirtError
from longirt.checks.ladder import Ladder
from longirt.results.subscales.tables import together
from tests.checks import faults
from tests.reference_cases import extended_case

pytestmark = pytest.mark.slow


def test_the_ladder_over_countries_agrees_with_mirt(shared):
    items = [f"wemwbs_{number}" for number in range(1, 8)]
    data = pd.read_csv(shared / "data" / "openplay_promis.csv").query("wave == 1").dropna(subset=[*items, "country"])
    table = longirt.fit("wemwbs_1:wemwbs_7 ~ country", data, method="ml").invariance("country", refit=False).ladder
    for name, (loglik, count) in extended_case(shared, "invariance-ladder")["loglik_and_parameters"].items():
        row = table.set_index("model").loc[name]
        assert (row["loglik"], row["parameters"]) == (pytest.approx(loglik, abs=0.02), count)


def test_the_partial_model_frees_the_changed_item_and_prices_it():
    found = faults.fit(faults.trial(0, shift=1.5), heterogeneity=False).invariance("week", refit=False)
    table = found.ladder.set_index("model")
    assert table["df"].tolist()[1:] == [15, 51, 42]
    assert table["p"]["scalar"] < 0.05 < table["p"]["partial"]
    assert table["aic"].isna().all()
    nodes = np.linspace(-6, 6, 101)
    logits = faults.SLOPES[2] * (-0.84 + np.sqrt(0.64 + 0.36 + 0.25) * nodes)[:, None] - faults.CUTS[2]
    truth = softmax(-(nodes**2) / 2) @ (expit(logits + 1.5) - expit(logits)).sum(1)
    last = found.points.query("level == 12").set_index("item")
    assert last["anchor"].tolist() == [True, True, False, True, True, True]
    assert (abs(last["estimate"] - truth * ~last["anchor"]) < 3 * last["se"]).all()
    assert last["se"].max() < truth / 4


def test_repeating_each_persons_rows_inflates_the_ratio_and_not_its_evidence():
    once = faults.trial(0, 400).query("week == 0")
    none_freed = np.zeros((2, len(faults.ITEMS)), bool)
    found = [
        Ladder(faults.fit(data, "q1:q6 ~ 1", person="id", heterogeneity=False), "arm", *none_freed)
        for data in (once.drop(columns="week"), pd.concat([once, once.assign(week=1)]).rename(columns={"week": "copy"}))
    ]
    single, double = (one.models.iloc[1:] for one in found)
    np.testing.assert_allclose(double[["chi2", "scaling"]], 2 * single[["chi2", "scaling"]], rtol=1e-3)
    np.testing.assert_allclose(double["p"], single["p"], atol=1e-3)
    np.testing.assert_allclose(*(one.points[["estimate", "se"]] for one in found), atol=1e-3)


def test_categories_that_a_level_lacks_are_merged_and_named():
    data = faults.trial(0)
    data.loc[(data["week"] == 12) & (data["q6"] == 3), "q6"] = 2
    fit = faults.fit(data, heterogeneity=False)
    table = fit.invariance("week", refit=False).ladder
    assert table["parameters"][0] == 4 * 23
    assert "'q6'" in table["note"][0]
    with pytest.raises(LongirtError, match="levels of one column"):
        _ = fit.invariance("week:arm", refit=False).ladder


def test_several_traits_ladders_are_stacked():
    found = faults.fit(faults.trial(0, shift=1.5), heterogeneity=False).invariance("week", refit=False, confidence=0.8)
    joined = together({"first": found, "second": found})
    pd.testing.assert_frame_equal(joined.ladder.query("trait == 'second'").drop(columns="trait"), found.ladder)
    points = joined.points.dropna()
    np.testing.assert_allclose(ndtr((points["upper"] - points["estimate"]) / points["se"]), 0.9, atol=0.002)
