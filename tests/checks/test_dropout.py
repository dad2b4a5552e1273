import numpy as np
import pytest
from scipy.special import expit

from longirt import LongirtError
from tests import brute_force
from tests.checks import faults


@pytest.fixture(scope="module")
def data():
    return faults.trial(0, leave=True)


@pytest.fixture(scope="module")
def fit(data):
    return faults.fit(data)


def test_counts_match_the_table_and_a_missed_visit_is_not_leaving(data):
    gapped = data.drop(data.query("week == 4 and id < 30").index)
    found = faults.fit(gapped, model="score").dropout()
    last = gapped.groupby("id").last()
    for row in found.by_visit.itertuples():
        assert row.left == ((last["week"] < row.visit) & (last["arm"] == row.arm)).sum()
        assert row.seen == ((gapped["week"] == row.visit) & (gapped["arm"] == row.arm)).sum()
    totals = last[faults.ITEMS].sum(axis=1)[last["week"] < 12]
    for row in found.by_last_score.itertuples():
        assert row.left == (totals.between(row.lowest, row.highest) & (last["arm"] == row.arm)).sum()
    assert "missing at random" in found.statement
    assert "higher than those who stayed (p < 0.001)" in found.statement


def test_for_scores_the_contrast_moves_by_delta_times_the_share_who_left(data):
    fit = faults.fit(data, model="score")
    persons = data.groupby("id")
    left = (persons["week"].max() < 8).groupby(persons["arm"].first(), observed=True).mean()
    start = fit.contrast("arm", at={"week": [8]})["estimate"].item()
    for shifted, share in {"level": left["drug"], "reference": -left["placebo"], "both": left.diff()["drug"]}.items():
        found = fit.tipping_point(8, deltas=[3, 0, -1], shifted=shifted)
        np.testing.assert_allclose(found["estimate"], start + share * found["delta"])


def test_for_items_it_matches_the_leavers_forecast_by_brute_force(data):
    fit = faults.fit(data, heterogeneity=False)
    drug = data.query("arm == 'drug'")
    leavers = [rows for _, rows in drug.groupby("id") if rows["week"].max() < 12]
    (first, second), r = brute_force.value(fit, "person_sd"), brute_force.value(fit, "person_corr").item()
    slopes, cuts = brute_force.value(fit, "discrimination"), brute_force.value(fit, "threshold").unstack()
    coef, weight = brute_force.value(fit, "coef"), np.exp(brute_force.LOG_WEIGHT[::2]) * 2
    a, b, visit = np.meshgrid(*[brute_force.GRID[::2]] * 3, indexing="ij")

    def above(week, delta=0.0):
        trend = coef["week"] + coef["week:arm[T.drug]"] + second * (r * a + np.sqrt(1 - r * r) * b)
        trait = coef["arm[T.drug]"] + first * a + trend * week + brute_force.value(fit, "visit_sd").item() * visit
        return expit((trait + delta)[..., None, None] * slopes.to_numpy()[:, None] - cuts.to_numpy())

    chances = {week: -np.diff(above(week), prepend=1, append=0) for week in (0, 4, 8)}
    gain, added = (above(12, 1.0) - above(12)).sum((-1, -2)) @ weight, 0.0
    for rows in leavers:
        posterior = np.outer(weight, weight)
        for week, answers in zip(rows["week"], rows[faults.ITEMS].to_numpy(int), strict=True):
            posterior *= chances[week][..., np.arange(6), answers].prod(-1) @ weight
        added += np.average(gain, weights=posterior) / drug["id"].nunique()
    assert fit.tipping_point(deltas=[0, 1])["estimate"].diff().iloc[1] == pytest.approx(added, rel=0.01)


def test_the_interval_touches_zero_at_the_tipping_delta(fit):
    tipping = fit.tipping_point()["tipping_delta"].iloc[0]
    assert abs(fit.tipping_point(deltas=tipping)["upper"].item()) < 0.02
    assert fit.tipping_point(0)["estimate"].nunique() == 1


def test_with_a_margin_the_interval_touches_that(fit):
    start = fit.contrast("arm", {"week": 12}).iloc[0]
    share = fit.tipping_point(points=[0, 1])["estimate"].diff().iloc[1]
    for margin, limit in ((0.3, "upper"), (start["lower"] - 0.3, "lower")):
        found = fit.tipping_point(margin=margin)
        assert found["tipping_points"][0] == pytest.approx((margin - start[limit]) / share)
        assert found[limit].min() < margin < found[limit].max()
    assert fit.tipping_point(margin=start["upper"] / 2)["tipping_points"].isna().all()  # inferior from the start


def test_points_are_added_to_the_leavers_totals_in_steps_that_pass_the_tipping_point(data, fit):
    left = (data.groupby("id")["week"].max() < 12).groupby(data.groupby("id")["arm"].first()).mean()
    start = fit.contrast("arm", {"week": 12})["estimate"].item()
    found = fit.tipping_point(shifted="each", points=[0, 1, 3])
    moves = left["drug"] * found["points"] - left["placebo"] * found["reference_points"]
    assert len(found) == 9
    np.testing.assert_allclose(found["estimate"], start + moves)
    steps = fit.tipping_point()
    assert steps["upper"].min() < 0 < steps["upper"].max()
    assert np.interp(steps["tipping_points"][0], steps["points"], steps["upper"]) == pytest.approx(0, abs=1e-9)
    assert fit.tipping_point(deltas=steps["delta"][5])["estimate"].item() == pytest.approx(
        steps["estimate"][5], abs=0.01
    )


def test_refusals(data, fit):
    for arguments in (
        {"at": [4, 8]},
        {"at": "late"},
        {"deltas": []},
        {"deltas": "big"},
        {"shifted": "drug"},
        {"margin": 0},
    ):
        with pytest.raises(LongirtError):
            fit.tipping_point(**arguments)
    with pytest.raises(LongirtError, match="arm="):
        faults.fit(data, model="score", arm=None).tipping_point()
    with pytest.raises(LongirtError, match="time="):
        faults.fit(data, "q1:q6 ~ arm + (1 | id)", model="score").dropout()
