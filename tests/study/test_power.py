from dataclasses import replace
from functools import cache
from importlib import import_module

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import longirt
from longirt.study.plan import planned
from longirt.study.power_curve import Power
from tests.simulated import FORMULA, TRUTH, fitted, trial

SCORES = {"source": "y ~ week + (1 | id)", "model": "score", "person_sd": 3.0, "residual_sd": 2.0, "visits": [0, 12]}


def on_scores(**options):
    run = {"effect": -1.5, "persons": [20, 30], "replications": 3, "analyses": "MMRM", "progress": False}
    return longirt.power(**SCORES | run | options)


@cache
def on_items():
    return longirt.power(fitted(), effect=-2.5, persons=120, replications=4, progress=False)


def test_one_large_trial_has_the_error_and_the_margin_s_test_of_ancova():
    study = on_scores(margin=-1.6, persons=6000, allocation=[1, 2], replications=1, analyses="mixed")
    (row,) = study.trials.itertuples()
    se = np.sqrt(13 * (1 - (9 / 13) ** 2) * (1 / 2000 + 1 / 4000))
    assert row.se == pytest.approx(se, rel=0.05)
    assert row.estimate == pytest.approx(-1.5, abs=4 * se)
    assert row.p == pytest.approx(min(2 * stats.t.sf((row.estimate + 1.6) / row.se, 5997), 1), abs=0.005)


def test_a_sample_size_keeps_the_allocation_and_needs_an_effect_short_of_the_margin():
    study = replace(z_tests(0.4, [100, 300]), effect=0.0, margin=1.8, ratio=(1, 2))
    assert study.sample_size()["persons"].item() % 3 == 0
    with pytest.raises(longirt.LongirtError, match="past the margin"):
        replace(study, effect=1.8).sample_size()


@pytest.mark.study
def test_two_visits_match_the_closed_form_of_ancova():
    persons, count = 60, 60
    (row,) = on_scores(persons=persons, replications=count, analyses="mixed").table.itertuples()
    se = np.sqrt(13 * (1 - (9 / 13) ** 2) * 4 / persons)
    exact = stats.nct.sf(stats.t.ppf(0.975, persons - 3), persons - 3, 1.5 / se)
    assert row.mean_se == pytest.approx(se, rel=0.05)
    assert row.mean_estimate == pytest.approx(-1.5, abs=4 * se / np.sqrt(count))
    assert row.power == pytest.approx(exact, abs=3 * np.sqrt(exact * (1 - exact) / count))


@pytest.mark.study
def test_non_inferiority_with_unequal_arms_matches_the_closed_form():
    options = {"effect": 0, "persons": 60, "allocation": [1, 2], "replications": 60, "analyses": "mixed"}
    study = on_scores(margin=1.8, **options)
    (row,) = study.table.itertuples()
    se = np.sqrt(13 * (1 - (9 / 13) ** 2) * (1 / 20 + 1 / 40))
    exact = stats.nct.sf(stats.t.ppf(0.975, 57), 57, 1.8 / se)
    assert row.mean_se == pytest.approx(se, rel=0.05)
    assert row.power == pytest.approx(exact, abs=3 * np.sqrt(exact * (1 - exact) / 60))


def test_each_arm_has_its_own_size_effect_and_dropout():
    truth = {name: SCORES[name] for name in ("model", "person_sd", "residual_sd")}
    arms = {"allocation": {"high": 2, "control": 1, "low": 1.5}, "dropout": [0.0, 0.1, 0.4]}
    plan = planned(SCORES["source"], [0, 6, 12], {"low": -1, "high": [0, -2]}, truth, **arms)
    data = plan.trial(45_000, np.random.default_rng(0))
    end = data.query("week == 12").groupby(plan.arm, observed=True)["y"]
    assert end.size().to_dict() == {"control": 10_000, "low": 15_000, "high": 20_000}
    np.testing.assert_allclose(1 - end.count() / end.size(), arms["dropout"], atol=0.01)
    np.testing.assert_allclose(end.mean(), [0, -1, -2], atol=4 * end.sem().max())


def test_several_arms_are_each_compared_with_the_control():
    study = on_scores(effect={"low": 0, "high": -3}, persons=600, replications=1, analyses=["mixed", "MMRM"])
    assert study.table["level"].tolist() == ["low", "high", "(any)", "(all)"] * 2
    assert (np.abs(study.trials["estimate"] - [0, -3, 0, -3]) < 4 * study.trials["se"]).all()


def test_holm_s_adjustment_and_any_and_all():
    p = {"low": [0.04, 0.04, 0.03, np.nan], "high": [0.01, 0.2, 0.03, 0.02]}
    trials = pd.DataFrame(p).rename_axis("replication").reset_index().melt("replication", None, "level", "p")
    trials = trials.assign(analysis="z", persons=9, estimate=0.0, se=1.0, failure="")
    study = Power(trials, "", "", {"low": 0, "high": 1}, 0.05)
    assert study.table["power"].tolist() == [0.25, 0.5, 0.5, 0.25]
    assert replace(study, adjust="none").table["power"].tolist() == [0.75, 0.75, 1.0, 0.5]
    assert study.sample_size()["persons"].isna().tolist() == [True, False, False, True]


def test_a_large_study_takes_every_core_unless_told_otherwise(monkeypatch):
    module = import_module("longirt.study.power")
    monkeypatch.setattr(module, "cpu_count", lambda: 8)
    assert [module._workers(*asked).n_jobs for asked in ((None, 600), (None, 6), (1, 600))] == [8, 1, 1]
    with joblib.parallel_config(n_jobs=3):
        assert module._workers(None, 600).n_jobs == 3


@pytest.mark.parametrize("model", ["graded", "liu-hedeker"])
def test_the_effect_is_in_points_and_replaces_the_source_s_own(model):
    plan = planned(FORMULA, [0, 4, 8], [-2.0, -1.0], TRUTH[model] | {"model": model})
    data = plan.trial(30_000, np.random.default_rng(5))
    totals = data.filter(like="q").sum(axis=1).groupby([data["arm"], data["week"]])
    difference, se = totals.mean()["drug"] - totals.mean()["placebo"], np.sqrt(2) * totals.sem().max()
    np.testing.assert_allclose(difference, [0.0, -2.0, -1.0], atol=4 * se)


def test_a_fit_gives_every_analysis():
    table = on_items().table
    assert list(table["analysis"]) == ["items", "mixed", "MMRM"]
    assert not table["failed"].any()
    assert (np.abs(table["mean_estimate"] + 2.5) < 4 * table["mean_se"] / 2).all()


def test_a_pilot_without_arms_and_with_a_covariate_and_named_visits():
    names = pd.Categorical.from_codes(trial()["week"] // 4, ["start", "middle", "end"], ordered=True)
    data = trial().assign(visit=names, age=trial()["id"] % 37).drop(columns=["arm", "week"])
    pilot = longirt.fit(
        "q1:q5 ~ visit + age + (1 | id)",
        data,
        model="score",
        method="reml",
        time="visit",
        baseline="start",
    )
    result = longirt.power(pilot, effect=2.0, persons=600, replications=1, dropout=0.2, progress=False)
    assert list(result.trials["analysis"]) == ["mixed", "MMRM"]
    assert (np.abs(result.trials["estimate"] - 2.0) < 4 * result.trials["se"]).all()


def test_workers_do_not_change_results():
    from distributed import Client, LocalCluster

    alone = on_scores().trials
    pd.testing.assert_frame_equal(on_scores(n_jobs=2).trials, alone, rtol=1e-6)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # any free port for its health page
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster, Client(cluster):
        with joblib.parallel_config("dask"):
            pd.testing.assert_frame_equal(on_scores().trials, alone, rtol=1e-6)
        assert cluster.scheduler.n_tasks > 0


def test_an_interrupted_study_resumes(tmp_path, monkeypatch):
    whole, file, module = on_scores().trials, tmp_path / "study.jsonl", import_module("longirt.study.power")
    replicate, calls = module.replicate, []

    def stops_at_the_fifth(*arguments):
        calls.append(arguments[-2:])
        if len(calls) == 5:
            raise KeyboardInterrupt
        return replicate(*arguments)

    monkeypatch.setattr(module, "replicate", stops_at_the_fifth)
    with pytest.raises(KeyboardInterrupt):
        on_scores(file=file)
    file.write_bytes(file.read_bytes() + b'[{"analysis": "MM')
    pd.testing.assert_frame_equal(on_scores(file=file).trials, whole)
    assert len(on_scores(file=file, persons=30, replications=2).trials) == 2
    assert len(calls) == 7


def test_another_file_is_left_alone(tmp_path):
    study, notes = tmp_path / "study.jsonl", tmp_path / "notes.txt"
    on_scores(file=study, replications=1)
    notes.write_text("mine")
    for file, options in ((study, {"effect": -2}), (study, {"seed": 1}), (study, {"dropout": 0.1}), (notes, {})):
        before = file.read_bytes()
        with pytest.raises(longirt.LongirtError, match="new file"):
            on_scores(file=file, **options)
        assert file.read_bytes() == before


def test_failures_are_counted_and_spare_the_total():
    rare = TRUTH["graded"] | {
        "threshold": [[-1.0, 1.0]] * 4 + [[9.0]]
    }  # in a small trial nobody endorses the last item
    result = longirt.power(FORMULA, effect=-1, persons=16, visits=[0, 4, 8], replications=2, progress=False, **rare)
    table = result.table.set_index("analysis")
    assert table.loc["items", ["failed", "power"]].tolist() == [2, 0]
    assert table.loc["mixed", "failed"] == 0
    assert "q5" in result.failures["failure"][0]
    assert "Failed, items, 2 times" in repr(result)
    ax = Figure().subplots()
    result.plot(ax=ax)
    assert ax.get_legend_handles_labels()[1][0] == "items (2 failed)"


def z_tests(effect_size, sizes, count=4000):
    """Trials whose z statistics are evenly spread quantiles, so that their power has no Monte Carlo error."""
    quantiles = stats.norm.ppf((np.arange(count) + 0.5) / count)
    frames = (pd.DataFrame({"persons": n, "estimate": quantiles + effect_size * np.sqrt(n) / 2}) for n in sizes)
    trials = pd.concat(frames).assign(analysis="z", se=1.0, failure="")
    return Power(trials.assign(p=2 * stats.norm.sf(trials["estimate"].abs())), "", "", effect_size, 0.05)


@pytest.mark.parametrize(("sizes", "extrapolated"), [([50, 150, 250, 400], False), ([100], True), ([300, 400], True)])
def test_sample_size_matches_the_formula(sizes, extrapolated):
    found = z_tests(0.4, sizes).sample_size(0.8).loc["z"]
    exact = 4 * (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 / 0.4**2
    assert found["persons"] == pytest.approx(exact, abs=3)
    assert found["lower"] < exact < found["upper"]
    assert found["extrapolated"] == extrapolated


def test_full_power_bounds_the_sample_size_only_from_above():
    found = z_tests(2.0, [100, 200], 50).sample_size().loc["z"]
    assert pd.isna(found["persons"])
    assert found["upper"] < 100


def test_intervals_are_wilson_s():
    (row,) = z_tests(0.4, [100], 50).table.itertuples()
    exact = stats.binomtest(round(50 * row.power), 50).proportion_ci(method="wilson")
    assert (row.lower, row.upper) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"persons": [2]}, "persons=2"),
        ({"persons": []}, "whole number"),
        ({"replications": 0}, "replications=0"),
        ({"alpha": 5}, "alpha=5"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"visits": [4, 0]}, "rising order"),
        ({"effect": [1, 2, 3]}, "one for each"),
        ({"effect": "large"}, "finite number"),
        ({"analyses": "items"}, "Choose from"),
        ({"source": "y ~ week + age + (1 | id)"}, "age"),
        ({"effect": {}}, "names each arm"),
        ({"effect": {"control": 1}}, "names each arm"),
        ({"allocation": [1, 2, 3]}, "one value for each of the arms"),
        ({"allocation": [1, 0]}, "allocation=0"),
        ({"allocation": [1, 20]}, "leaves an arm with 1"),
        ({"effect": {"low": -1}, "dropout": {"low": 0.1}}, "'control', 'low'"),
        ({"margin": 0}, "which side is worse"),
        ({"source": 3}, "a fit or a formula"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(longirt.LongirtError, match=message):
        on_scores(**options)


def test_an_effect_beyond_the_scale_is_refused():
    with pytest.raises(longirt.LongirtError, match="beyond the scale"):
        longirt.power(fitted(), effect=-20)
