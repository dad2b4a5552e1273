"""The studies' own parts. The full runs are `python -m tests.validation.study`."""

import numpy as np
import pytest

from tests.validation import calibration, study, trials


def test_the_true_contrast_matches_a_large_simulated_trial(monkeypatch):
    scenario = trials.SCENARIOS["floor"]._replace(persons=40_000)
    monkeypatch.setitem(trials.SCENARIOS, "floor", scenario)
    data = trials.simulated("floor", 0, dropout=0.0).query("week == 12")
    totals = data.filter(like="q").sum(axis=1).groupby(data["arm"])
    found = totals.mean()["drug"] - totals.mean()["placebo"]
    assert found == pytest.approx(trials.true_contrast(scenario), abs=4 * np.hypot(*totals.sem()))


@pytest.mark.study
@pytest.mark.parametrize("name", calibration.CASES)
def test_the_sampler_is_calibrated(name, tmp_path):
    records = study.records(tmp_path / "ranks.jsonl", calibration.replicate, [(name, number) for number in range(100)])
    assert float(calibration.table(records)["Smallest p, adjusted"][0]) >= 0.01
