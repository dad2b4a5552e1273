"""Live tests from fits, against the quadrature behind `traits`, which is another route."""

import numpy as np
import pandas as pd
import pytest

import longirt
from longirt.formula.design import Design
from longirt.integration.posterior.persons import Persons
from longirt.online import AdaptiveTest, Bank, simulate
from tests import simulated

pytestmark = pytest.mark.slow

ITEMS = [f"q{number}" for number in range(1, 6)]


def at_maximum(fit, rows):
    """The last row's posterior mean and SD, with the parameters held at their estimates."""
    specification = fit.specification
    persons = Persons(specification.structure, specification.data(Design.from_recipe(fit.recipe, rows).rows))
    trait = persons.latents(fit.estimate.point, 2).trait
    return trait.mean[-1], np.sqrt(trait.variance[-1])


@pytest.mark.parametrize("model", simulated.every(simulated.ITEM_MODELS, study=["partial-credit", "nominal"]))
def test_the_estimate_agrees_with_joint_integration(model):
    fit, data = simulated.fitted(model), simulated.trial(model)
    for person in (1, 2, 3):
        rows = data[data["id"] == person].astype(dict.fromkeys(ITEMS, float))
        test = AdaptiveTest(fit, today={"week": 8}, history=rows[:2], max_items=3)
        while (item := test.next_item()) is not None:
            test.record(item, rows[item].iloc[2])
        rows.loc[rows.index[2], [item for item in ITEMS if item not in test.answers]] = np.nan
        mean, sd = at_maximum(fit, rows)
        assert (test.estimate, test.se) == pytest.approx((mean, sd), abs=0.03 * sd)


def test_priors_without_history():
    fit, data = simulated.fitted(), simulated.trial()
    average = AdaptiveTest(fit)
    assert (average.estimate, average.se) == pytest.approx((0, 1), abs=1e-4)  # the fit's origin and unit
    visit = AdaptiveTest(fit, today={"week": 8, "arm": "drug"}, history=data[:0])
    blank = data[5:6].assign(**dict.fromkeys(ITEMS, np.nan))
    assert (visit.estimate, visit.se) == pytest.approx(at_maximum(fit, blank), abs=1e-3)


def test_replay_uses_earlier_visits_only():
    fit, data = simulated.fitted(), simulated.trial()[:30]
    found = simulate(fit, data[::-1], history=True).persons
    for row in (3, 4, 5):
        expected = at_maximum(fit, data[3 : row + 1])
        assert tuple(found.loc[row, ["estimate", "se"]]) == pytest.approx(expected, abs=0.01)
    alone = simulate(fit, data).persons
    assert alone.loc[5, "estimate"] == pytest.approx(at_maximum(fit, data[5:6])[0], abs=0.01)


def test_labels_and_reversed_items_are_read_as_in_the_fit():
    labels = ["never", "rarely", "often", "always"]
    data = simulated.trial().assign(q2=lambda table: 3 - table["q2"])
    data = data.assign(**{item: data[item].map(dict(enumerate(labels))) for item in ITEMS})
    fit = longirt.fit(simulated.FORMULA, data, method="ml", categories=labels, reverse=["q2"], missing=["refused"])
    worded, plain = AdaptiveTest(fit), AdaptiveTest(simulated.fitted())
    worded.record("q2", "Never")
    worded.record("q3", "refused")
    plain.record("q2", 3)
    assert worded.estimate == pytest.approx(plain.estimate, abs=1e-3)


def test_published_item_parameters():
    """Anchors move the trait's mean and unit, and the grid must follow."""
    bank = np.column_stack([simulated.SLOPES, simulated.CUTS / np.c_[simulated.SLOPES] + 2])
    anchors = pd.DataFrame(bank, ITEMS, ["a", "b1", "b2", "b3"])
    data = simulated.trial()
    fit = longirt.fit(simulated.FORMULA, data, method="ml", anchors=anchors)
    assert AdaptiveTest(fit).estimate == pytest.approx(fit.traits()["estimate"].mean(), abs=0.02)
    found = simulate(fit, data[:3], history=True).persons.loc[2, ["estimate", "se"]]
    assert tuple(found) == pytest.approx(at_maximum(fit, data[:3]), abs=0.01)


def test_refusals():
    fit, data = simulated.fitted(), simulated.trial()
    for today, history, message in [
        ({"week": 4}, data[:2], "not before today"),
        ({"week": 12, "id": 2}, data[:2], "one person"),
        ({"week": 12}, data[:7:6], "one person"),
        (None, data[:1], "time of this visit"),
        ({"week": 4}, None, "'arm'"),
        ({"week": 4, "arms": "drug"}, data[:1], "'arms'"),
        (4, None, "must be a dict"),
        ({"week": 4, "arm": "other"}, None, "other"),
    ]:
        with pytest.raises(longirt.LongirtError, match=message):
            Bank.from_fit(fit, today, history)
    with pytest.raises(longirt.LongirtError, match="item model"):
        AdaptiveTest(simulated.fitted("score"))
    with pytest.raises(longirt.LongirtError, match="right or wrong"):
        AdaptiveTest(fit, method="prowise").record("q1", 1)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::longirt.LongirtWarning")
def test_history_shortens_the_promis_on_open_play(shared):
    data = pd.read_csv(shared / "data" / "openplay_promis.csv")
    fit = longirt.fit("promis_1:promis_8 ~ wave + (1 + wave | id)", data, method="ml")
    returning = data["wave"] > data.groupby("id")["wave"].transform("min")
    for se in (0.4, 0.3, 0.25, 0.2):
        lengths = []
        for history in (False, True):
            tests = simulate(fit, data, history=history, se=se).persons[lambda table: returning[table.index]]
            rmse = np.sqrt(((tests["estimate"] - tests["truth"]) ** 2).mean())
            lengths.append(tests["length"].mean())
            reached = tests["se"].le(se).mean()
            print(f"{se=} {history=} n={len(tests)} length={lengths[-1]:.2f} {reached=:.3f} {rmse=:.3f}")
        assert lengths[1] < lengths[0]
