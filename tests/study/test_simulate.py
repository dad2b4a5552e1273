import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import longirt
from tests.simulated import FORMULA, GROWTH, TRUTH, fitted, trial


def expected(model, name):
    """The stated values in the fit's unit, in which the random terms have a variance of 1 over the rows."""
    truth, weeks = TRUTH[model], np.array([0, 4, 8])
    (level, slope), terms = truth["person_sd"], ["week", "arm[T.drug]", "week:arm[T.drug]"]
    variance = level**2 + 2 * truth["person_corr"] * level * slope * weeks + (slope * weeks) ** 2
    unit = np.sqrt(variance.mean() + truth["visit_sd"] ** 2) if "visit_sd" in truth else 1.0
    if name == "coef":
        own = {term: np.mean(values) for term, values in truth.get("item_coef", {}).items()}
        return (
            pd.Series(truth["coef"]).add(pd.Series(own, dtype=float), fill_value=0).reindex(terms, fill_value=0) / unit
        )
    if name == "option_slope":
        return np.concatenate([np.subtract(row, np.mean(row)) for row in truth[name]]) * unit
    values = np.broadcast_to(truth[name], (5, 3)) if name == "threshold" else truth[name]
    return np.ravel(values) * unit ** {"discrimination": 1, "threshold": 0}.get(name, -1)


OWN = {
    "graded": ["discrimination", "threshold"],
    "partial-credit": ["discrimination", "threshold"],
    "liu-hedeker": ["discrimination", "threshold"],
    "irem": ["difficulty"],
    "nominal": ["option_slope"],
    "nested-logit": ["discrimination"],
}


def assert_near(table, truth):
    table, truth = (table.loc[truth.index] if isinstance(truth, pd.Series) else table), np.asarray(truth)
    assert (np.abs(table["estimate"] - truth) <= 4 * table["se"] + 1e-9).all()


@pytest.mark.parametrize("model", OWN)
def test_fits_recover_the_stated_parameters(model):
    for name in ("coef", "person_sd", *OWN[model]):
        assert_near(fitted(model).summary(name), expected(model, name))


def test_a_score_model_recovers_the_stated_parameters():
    formula, truth = "y ~ week * arm + (1 + week | id)", {**GROWTH, "residual_sd": 0.5}
    fit = longirt.fit(
        formula, longirt.simulate(formula, persons=2000, model="score", **truth), model="score", method="ml"
    )
    assert_near(fit.summary("coef"), pd.Series(truth["coef"]))
    for name in ("person_sd", "person_corr", "residual_sd"):
        assert_near(fit.summary(name), truth[name])


def test_shares_match_the_equation():
    data = longirt.simulate("a + b + c ~ 1", longirt.schedule(40_000, [0]), discrimination=2.0, threshold=[-1.0, 1.5])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    above = weights @ expit(2 * nodes[:, None] - [-1.0, 1.5]) / weights.sum()
    np.testing.assert_allclose([(data["a"] > cut).mean() for cut in (0, 1)], above, atol=4 * 0.5 / 200)


def test_a_fit_simulates_data_like_its_own():
    new, old = longirt.simulate(fitted(), longirt.schedule(4000, (0, 4, 8))), trial()
    np.testing.assert_allclose(new.filter(like="q").mean(), old.filter(like="q").mean(), atol=0.06)


def test_dropout_has_the_stated_share_and_odds():
    import statsmodels.api as sm

    shuffled = longirt.schedule(6000, (0, 4, 8)).sample(frac=1, random_state=0)
    data = longirt.simulate(FORMULA, shuffled, dropout=0.4, dropout_odds=2.0, **TRUTH["graded"])
    total = data.assign(total=data.filter(like="q").sum(axis=1, skipna=False))
    total = total.pivot(index="id", columns="week", values="total").astype(float)
    assert total[0].notna().all()
    assert total[8][total[4].isna()].isna().all()
    assert total[8].isna().mean() == pytest.approx(0.4, abs=4 * np.sqrt(0.24 / 6000))
    stayed = total.dropna(subset=4)
    standard = (stayed[[0, 4]] - stayed[[0, 4]].mean()) / stayed[[0, 4]].std()
    logit = sm.Logit(stayed[8].isna(), sm.add_constant(standard)).fit(disp=False)
    assert (np.abs(logit.params[[0, 4]] - [0, np.log(2)]) < 4 * logit.bse[[0, 4]]).all()


def test_dropout_only_empties_cells():
    whole, gaps = longirt.simulate(persons=50), longirt.simulate(persons=50, dropout=0.5)
    kept = gaps.dropna()
    assert 50 < len(kept) < len(gaps) == len(whole)
    pd.testing.assert_frame_equal(kept, whole.loc[kept.index], check_dtype=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": 20}, "share below 1"),
        ({"dropout": 0.2, "dropout_odds": 0}, "odds ratio"),
        ({"coef": {"weak": 1}}, "dict by term"),
        ({"threshold": [1.0, 0.0]}, "must rise"),
        ({"slope": 1}, "has no slope"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(longirt.LongirtError, match=message):
        longirt.simulate(persons=20, **options)


def test_many_items_replace_their_columns_in_place():
    frame = longirt.schedule(30, [0]).assign(q7=np.nan, note="kept").set_axis([5] * 30)
    data = longirt.simulate("q1:q200 ~ 1", frame, threshold=[0.0])
    assert list(data) == [*frame, *(f"q{n}" for n in range(1, 201) if n != 7)]
    assert data.filter(regex="^q").isin([0, 1]).all(axis=None)
    pd.testing.assert_frame_equal(data[["id", "note"]], frame[["id", "note"]])
