"""The models for options on two public tests, and their error rates on simulated ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, log_softmax, logsumexp

import longirt
from tests.reference_cases import reference_case, reference_fit

pytestmark = pytest.mark.slow


def grid_loglik(fit, data):
    """From the reported estimates and the published equations alone, on 801 points."""
    trait = np.linspace(-8, 8, 801)
    slope, intercept = (fit.summary(f"option_{name}")["estimate"] for name in ("slope", "intercept"))
    total = np.tile(log_softmax(-(trait**2) / 2), (len(data), 1))
    for number, item in enumerate(fit.recipe.items):
        logits = np.outer(slope[item], trait) + intercept[item].to_numpy()[:, None]
        table = pd.DataFrame(log_softmax(logits, axis=0), slope[item].index.astype(int))
        if fit.options.model == "nested-logit":
            a, tau = (fit.summary(name)["estimate"][item] for name in ("discrimination", "threshold"))
            table += log_expit(tau - a * trait)
            table.loc[fit.options.key[number]] = log_expit(a * trait - tau)
        table.loc[8] = 0.0  # no answer
        total += table.loc[data[item]].to_numpy()
    return logsumexp(total, axis=1).sum()


@pytest.mark.parametrize("name", ["sat12-nominal", "sat12-nested"])
def test_sat12_loglik_by_independent_integration(shared, name):
    case, fit = reference_fit(shared, name)
    assert grid_loglik(fit, reference_case(shared, name)[1]) == pytest.approx(fit.loglik, abs=0.01)
    assert fit.loglik >= case["loglik_at_least"]


def test_sat12_key_is_found_and_item_32_flagged(shared):
    case, data = reference_case(shared, "sat12-nested")
    options, key = {"model": "nominal", "method": "ml", "missing": [8]}, case["options"]["key"]
    found = reference_fit(shared, "sat12-nominal")[1].rank_options(by="item")
    assert (found["top"].astype(int) == key).sum() >= 30
    checked = longirt.fit(case["formula"], data, key=key, **options).rank_options(by="item").set_index("item")
    assert checked.loc["item32", ["top", "key_flagged"]].tolist() == ["3", True]  # as mirt's manual suggests
    assert checked["key_flagged"].sum() <= 2


@pytest.mark.study
@pytest.mark.parametrize("method", ["ml", "nuts"])
def test_fmce_key_comes_first(shared, method):
    data, key = (pd.read_csv(shared / "data" / name) for name in ("fmce.csv", "fmce_key.csv"))
    fit = longirt.fit("FMCE1:FMCE47 ~ 1", data, model="nominal", method=method, progress=False)
    assert list(fit.rank_options(by="item")["top"]) == list(key.iloc[0])


def error_rates(method, n_samples, persons=500):
    """Per sample: the share of slopes covered, the `>` claimed and wrong, and the same among truly tied neighbours."""
    rng, rates = np.random.default_rng(5), []
    for seed in range(n_samples):
        slopes = np.column_stack([rng.normal(0, 0.5, (12, 4)), rng.uniform(1, 2, 12)])
        slopes[:, 1] = slopes[:, 0]
        slopes -= slopes.mean(1, keepdims=True)
        truth = {"option_slope": slopes, "option_intercept": rng.normal(0, 0.9, (12, 5))}
        data = longirt.simulate("q1:q12 ~ 1", pd.DataFrame({"id": range(persons)}), model="nominal", seed=seed, **truth)
        table = longirt.fit("q1:q12 ~ 1", data, model="nominal", method=method, progress=False).rank_options()
        true = pd.Series(slopes[table["item"].str[1:].astype(int) - 1, table["option"].astype(int)])
        gap, claimed = true - true.groupby(table["item"]).shift(-1), table["p_outranks_next"] >= 0.975
        counts = claimed, claimed & (gap <= 0), gap == 0, claimed & (gap == 0)
        rates.append([true.between(table["lower"], table["upper"]).mean(), *map(np.sum, counts)])
    return pd.DataFrame(rates, columns=["covered", "claimed", "wrong", "tied", "tied_claimed"])


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::longirt.LongirtWarning")
@pytest.mark.parametrize(("method", "n_samples"), [("ml", 100), ("nuts", 25)])
def test_intervals_cover_and_claims_hold(method, n_samples):
    rates = error_rates(method, n_samples)
    print(rates["covered"].agg(["mean", "sem"]), rates.sum(), sep="\n")
    assert rates["covered"].mean() == pytest.approx(0.95, abs=3 * rates["covered"].sem())
    tied = rates["tied"].sum()
    assert rates["tied_claimed"].sum() / tied < 0.05 + 2 * np.sqrt(0.05 * 0.95 / tied)
    assert rates["wrong"].sum() / rates["claimed"].sum() < 0.05
