from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import longirt
from tests import brute_force, simulated


def graded(fit):
    return brute_force.value(fit, "discrimination").to_numpy(), brute_force.value(fit, "threshold").unstack().to_numpy()


def user_origin(fit):
    """The mean over rows of the trait's fixed part: `traits()` is centred there, and thresholds are not."""
    frame = fit.design.frame
    drug = frame["arm"] == "drug"
    return np.column_stack([frame["week"], drug, drug * frame["week"]]) @ brute_force.value(fit, "coef").to_numpy()


def test_information_is_samejimas():
    fit, trait = simulated.fitted("graded"), np.array([-2.0, 0.3, 1.0])
    slopes, cuts = graded(fit)
    above = expit((trait + user_origin(fit).mean())[:, None, None] * slopes[:, None] - cuts)
    change = np.diff(slopes[:, None] * above * (1 - above), prepend=0, append=0)
    expected = (change**2 / -np.diff(above, prepend=1, append=0)).sum(-1)
    np.testing.assert_allclose(fit.information(trait), np.column_stack([expected, expected.sum(1)]), rtol=1e-5)


def test_the_score_table_is_a_sum_over_all_patterns():
    fit, trait = simulated.fitted("graded"), np.linspace(-7, 7, 141)
    (slopes, cuts), fixed = graded(fit), user_origin(fit)
    chances = -np.diff(expit((trait + fixed.mean())[:, None, None] * slopes[:, None] - cuts), prepend=1, append=0)
    patterns = np.array(list(product(range(4), repeat=5)))
    joint = chances[:, np.arange(5), patterns].prod(-1).T * np.exp(-(trait**2) / 2 / (1 + fixed.var()))
    joint = pd.DataFrame(joint).groupby(patterns.sum(1)).sum().to_numpy()
    mean, found = joint @ trait / joint.sum(1), fit.score_table()
    np.testing.assert_allclose(found["estimate"], mean, atol=1e-4)
    np.testing.assert_allclose(found["se"], np.sqrt(joint @ trait**2 / joint.sum(1) - mean**2), atol=1e-4)
    np.testing.assert_allclose(found["share"], joint.sum(1) / joint.sum(), atol=1e-6)


def test_reliability_is_the_share_explained_in_a_large_simulation():
    fit, rng = simulated.fitted("graded"), np.random.default_rng(0)
    (slopes, cuts), fixed = graded(fit), user_origin(fit)
    centre = rng.choice(fixed, 200_000)
    trait = rng.normal(centre)
    logits = trait[:, None] * slopes + rng.logistic(size=(2, len(trait), 5))
    answers = (logits[..., None] > cuts).sum(-1)
    found = fit.reliability().set_index("visit").loc["all"]
    assert found["total"] == pytest.approx(np.corrcoef(answers.sum(-1))[0, 1], abs=0.01)
    unknown = pd.Series(trait).groupby([centre, answers[0] @ 4 ** np.arange(5)]).transform("var").mean()
    assert found["trait"] == pytest.approx(1 - unknown / trait.var(), abs=0.01)


@pytest.mark.parametrize("model", simulated.every(simulated.ITEM_MODELS, study=["partial-credit", "nested-logit"]))
def test_the_table_and_the_information_are_on_the_scale_of_the_traits(model):
    fit = simulated.fitted(model)
    table, traits = fit.score_table(), fit.traits()["estimate"]
    assert table["estimate"] @ table["share"] == pytest.approx(traits.mean(), abs=0.05)
    assert table["estimate"].is_monotonic_increasing
    assert fit.information().index[40] == pytest.approx(traits.mean(), abs=0.05)


def test_refusals():
    with pytest.raises(longirt.LongirtError, match="no items"):
        simulated.fitted("score").information()
    with pytest.raises(longirt.LongirtError, match="without gaps"):
        simulated.fitted("graded").information([0, np.nan])
