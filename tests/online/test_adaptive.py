from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit

from longirt import LongirtError
from longirt.data.categories import Categories
from longirt.data.responses import code_responses
from longirt.online import AdaptiveTest, Bank, ExposureLimited, MaximumLikelihood, simulate

DIFFICULTY, SLOPE = np.array([-1.0, 0.2, 1.5]), np.array([1.0, 2.0, 1.5])
BANK = Bank.from_difficulties(dict(zip("abc", DIFFICULTY, strict=True)), SLOPE)
LARGE = Bank.from_difficulties(np.linspace(-2.5, 2.5, 40), 1.8)


def answered(responses, **options):
    test = AdaptiveTest(BANK, **options)
    for item, response in zip("abc", responses, strict=False):
        test.record(item, response)
    return test


def test_maximum_likelihood_solves_the_score_equation():
    trait = brentq(lambda at: SLOPE @ ([1, 1, 0] - expit(SLOPE * (at - DIFFICULTY))), -4, 4)
    chance = expit(SLOPE * (trait - DIFFICULTY))
    test = answered([1, 1, 0], method="ml")
    assert test.estimate == pytest.approx(trait, abs=1e-3)
    assert test.se == pytest.approx((SLOPE**2 @ (chance * (1 - chance))) ** -0.5, rel=0.01)


def test_maximum_likelihood_keeps_to_its_bounds():
    assert answered([1, 1, 1], method="ml").estimate == 4
    assert answered([0, 0], method=MaximumLikelihood(-2.01, 3)).estimate == -2.01


def test_bayes_against_integration():
    def moment(power):
        def density(at):
            return np.exp(-(at**2) / 2) * expit([1, -1, 1] * SLOPE * (at - DIFFICULTY)).prod()

        return quad(lambda at: at**power * density(at), -12, 12)[0] / quad(density, -12, 12)[0]

    test = answered([True, "0", 1.0])
    assert (test.estimate, test.se**2) == pytest.approx((moment(1), moment(2) - moment(1) ** 2))


def test_elo_moves_the_items_and_their_information():
    test = answered([1], method="maths-garden", difficulties=0.0)
    assert [test.estimate, *test.estimates.items] == pytest.approx([0.05, -0.05, 0, 0])
    chance = expit(SLOPE * (0.05 - test.estimates.items))
    np.testing.assert_allclose(test.information, SLOPE**2 * chance * (1 - chance), rtol=0.01)


def order(**options):
    test = AdaptiveTest(BANK, **options)
    while (item := test.next_item()) is not None:
        assert test.next_item() == item
        test.record(item, 1)
    return "".join(test.answers)


def test_selection():
    assert order() == "bca"
    assert order(select="sequential") == "abc"
    assert order(select=lambda test: np.flatnonzero(test.available)[-1]) == "cba"
    assert order(select="random", seed=1) == order(select="random", seed=1)
    assert len({order(select="random", seed=seed) for seed in range(60)}) == 6
    with pytest.raises(LongirtError, match="given already"):
        order(select=lambda test: 0)


def test_stopping():
    assert order(max_items=2) == "bc"
    assert order(se=5.0) == "b"  # a prior alone is no test
    assert order(se=5.0, min_items=2) == "bc"
    persons = simulate(LARGE, persons=40, se=0.4).persons
    assert ((persons["se"] <= 0.4) | (persons["length"] == 40)).all()
    assert persons["se"].min() > 0.35
    with pytest.raises(LongirtError, match="no standard error"):
        order(method="prowise", se=0.3)


@pytest.mark.parametrize(("item", "response"), [("a", 1), ("z", 1), ("b", 2), ("b", [1]), (["b"], 1)])
def test_a_bad_answer_changes_nothing(item, response):
    test = answered([1])
    with pytest.raises(LongirtError):
        test.record(item, response)
    test.record("b", 0)
    assert (test.estimate, test.answers) == (answered([1, 0]).estimate, {"a": 1, "b": 0})


def test_a_skipped_item_is_not_asked_again():
    test = answered([1, None])
    assert (test.estimate, test.length, test.next_item()) == (answered([1]).estimate, 1, "c")


def test_simulated_errors_match_the_stated_ones_and_adapting_helps():
    adaptive, random = (simulate(LARGE, persons=300, max_items=6, select=rule) for rule in ("information", "random"))
    assert adaptive.persons["truth"].equals(random.persons["truth"])
    last = adaptive.steps.loc[6]
    assert last["rmse"] == pytest.approx(last["mean_se"], rel=3 / np.sqrt(2 * 300))
    assert last["bias"] == pytest.approx(0, abs=3 * last["rmse"] / np.sqrt(300))
    assert last["rmse"] < random.steps.loc[6, "rmse"]
    assert (last["max_exposure"], adaptive.items["exposure"].sum()) == pytest.approx((1, 6))


def test_exposure_is_limited():
    found = simulate(LARGE, persons=100, max_items=5, select=ExposureLimited(0.2))
    assert found.items["exposure"].max() == 0.2


def test_item_estimates_carry_over_between_persons():
    found = simulate(LARGE, persons=150, method="prowise", select="random", max_items=20, difficulties=0)
    assert np.corrcoef(found.items["difficulty"], LARGE.difficulties)[0, 1] > 0.93


def test_replay_of_recorded_answers():
    recorded = pd.DataFrame({"a": [1, None, 0], "b": [1, None, None], "c": [0, None, None]}, list("xyz"))
    found = simulate(BANK, recorded, select="sequential", max_items=2)
    assert found.persons["length"].to_dict() == {"x": 2, "z": 1}
    error = answered([1, 1]).estimate - answered([1, 1, 0]).estimate
    expected = {"bias": error / 2, "rmse": error / np.sqrt(2), "mean_length": 1.5, "running": 0, "items_used": 2 / 3}
    assert found.steps.loc[2, list(expected)].to_dict() == pytest.approx(expected)


def test_options_that_are_called_right_and_wrong():
    answers = pd.DataFrame({"x": ["right", "wrong"], "y": ["wrong", "right"]})
    scored = code_responses(answers, ["x", "y"], key=["wrong", "right"])
    plain = Bank.from_difficulties({"x": -1.0, "y": 1.0})
    keyed = replace(
        plain, categories=tuple(map(Categories, scored.values, scored.labels, strict=True)), choices=scored.choices
    )
    pd.testing.assert_frame_equal(
        simulate(keyed, answers).persons, simulate(plain, answers.eq(["wrong", "right"])).persons
    )


def test_plot_draws_on_the_given_axes():
    from matplotlib.figure import Figure

    found, ax = simulate(BANK, persons=5), Figure().subplots()
    assert found.plot("bias", ax, label=r"_cost $\bad$") is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), found.steps["bias"])
    assert len(ax.get_legend().get_texts()) == 1
    ax.figure.draw_without_rendering()


def test_selection_follows_discriminations_that_a_rule_has_moved():
    def doubling(estimates, responses):
        return estimates._replace(discriminations=2 * estimates.discriminations)

    test = answered([1], method=doubling)
    chance = expit(2 * SLOPE * (test.estimate - DIFFICULTY))
    np.testing.assert_allclose(test.information, (2 * SLOPE) ** 2 * chance * (1 - chance), rtol=0.02)
    carried = simulate(BANK, persons=2, max_items=1, method=doubling).items["discrimination"]
    np.testing.assert_allclose(carried, 4 * SLOPE)
