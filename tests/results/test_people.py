from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import longirt
from longirt import LongirtError
from longirt.integration.moments import mixture
from longirt.integration.posterior.persons import Persons
from longirt.results.persons import over_draws
from longirt.results.persons.ids import with_row_ids
from tests.brute_force import growth_posterior, value
from tests.results.sampled import sample, weighted_quantiles
from tests.simulated import CUTS, ITEM_MODELS, LIKE_GRADED, SLOPES, every, fitted, trial


def centre(fit, model):
    """The fitted mean, which traits are centred on unless they are in logits."""
    return 0.0 if model == "liu-hedeker" else value(fit, "coef") @ [4, 0.5, 2]


@pytest.mark.parametrize("model", every(ITEM_MODELS, study=LIKE_GRADED))
def test_traits_agree_with_a_dense_grid(model):
    fit, rows = fitted(model), trial(model).query("id == 3").astype({"q2": float})
    rows.loc[rows.index[1], "q2"] = np.nan
    found = fit.traits(rows)["estimate"] + centre(fit, model)
    np.testing.assert_allclose(found, growth_posterior(fit, model, rows)[1], atol=0.003)


def test_a_persons_scale_agrees_with_sampled_persons():
    fit, rows = fitted("irem"), trial("irem").query("id == 2")
    persons, found = sample(fit, "irem", "drug", (0, 4, 8), size=2**17), fit.traits(rows)
    expected = weighted_quantiles(persons.epsilon, persons.posterior(rows), (0.025, 0.5, 0.975))
    # Quantiles come from three moments of ln epsilon, so they are judged against the interval's width.
    found, expected = np.log(found[["epsilon_lower", "epsilon", "epsilon_upper"]].iloc[0]), np.log(expected)
    np.testing.assert_allclose(found, expected, atol=0.05 * np.ptp(expected))


def test_a_posteriors_traits_are_the_mean_over_its_draws():
    fit, rows = fitted("graded", "nuts"), np.arange(9)
    persons = Persons(fit.structure, fit.specification.data(fit.design.rows.take(rows)))
    means = [persons.latents(fit.estimate.draws.take(n), 1).trait.mean for n in range(fit.n_draws)]
    np.testing.assert_allclose(fit.traits(trial().iloc[rows])["estimate"], np.mean(means, axis=0), atol=0.005)


@pytest.mark.parametrize(("widening", "n_passes"), [(0.02, 2), (1.0, 1 + 128)])
def test_a_large_study_takes_one_draw_only_if_that_changes_no_error(widening, n_passes, monkeypatch):
    """Draws that lie a fiftieth as far from the maximum stand for 2,500 times the persons."""
    fit, passes = fitted("score"), []
    point, draws = fit.estimate.point, fit.estimate.draws
    draws = draws._make(at + widening * (drawn - at) for at, drawn in zip(point, draws, strict=True))
    fit = replace(fit, estimate=replace(fit.estimate, draws=draws))
    expected, latents = fit.traits(), Persons.latents
    monkeypatch.setattr(over_draws, "_LARGE", 0)
    monkeypatch.setattr(Persons, "latents", lambda *arguments: passes.append(1) or latents(*arguments))
    pd.testing.assert_frame_equal(fit.traits(), expected, rtol=1e-3, atol=1e-3)
    assert len(passes) == n_passes


def test_few_persons_with_many_answers_get_enough_draws(monkeypatch):
    """Their errors are mostly the parameters', which the usual four draws for so much data would misjudge."""
    data = longirt.simulate("y ~ week + (1 | id)", longirt.schedule(12, range(60)), model="score", person_sd=1.0)
    fit = longirt.fit("y ~ week + (1 | id)", data, model="score", method="ml")
    persons = Persons(fit.structure, fit.specification.data(fit.design.rows))

    def level(draw):
        """The trait less the population's mean, whose error is nearly all that mean's."""
        trait = persons.latents(draw, 1).trait
        return [trait._replace(mean=trait.mean - draw.coef[0])]

    exact = mixture([level(fit.estimate.draws.take(n))[0] for n in range(400)])
    monkeypatch.setattr(over_draws, "_WORK", 0)
    passes = []
    (found,) = over_draws.over_draws(fit, lambda draw: passes.append(1) or level(draw))
    assert len(passes) > 32
    np.testing.assert_allclose(
        np.sqrt(found.variance), np.sqrt(exact.variance), rtol=0.35
    )  # twice the error of 16 pairs


def test_sleepstudy_matches_lme4(shared):
    """lme4's coef(), ranef() and fitted() of lmer(Reaction ~ Days + (Days | Subject), sleepstudy)."""
    data = pd.read_csv(shared / "data" / "sleepstudy.csv")
    fit = longirt.fit("Reaction ~ Days + (1 + Days | Subject)", data, model="score", method="reml")
    found = fit.person_effects().set_index(["Subject", "effect"]).loc[[308, 309]]
    np.testing.assert_allclose(found["estimate"], [253.6637, 19.6663, 211.0064, 1.8476], atol=0.005)
    np.testing.assert_allclose(found["deviation"], [2.2586, 9.199, -40.3987, -8.6197], atol=0.005)
    np.testing.assert_allclose(fit.traits()["estimate"][[0, 9, 179]], [253.6637, 430.66, 369.4815], atol=0.005)
    assert fit.change((0, 9))["estimate"][0] == pytest.approx(9 * found["estimate"].iloc[1])


@pytest.mark.parametrize("model", every(ITEM_MODELS, study=["irem", *LIKE_GRADED]))
def test_change_and_own_effects_agree_with_sampled_persons(model):
    fit, rows = fitted(model), trial(model).query("id == 2")
    persons = sample(fit, model, "drug", (0, 4, 8), size=2**17)
    weight = persons.posterior(rows)
    for of, values, amount in (("trait", persons.trait, 0.5), ("total", persons.items(fit).sum(0), 1.0)):
        found, moved = fit.change((4, 8), amount, of=of, new=rows).iloc[0], values[2] - values[1]
        assert found["estimate"] == pytest.approx(moved @ weight, abs=0.02 * found["se"])
        assert found["se"] == pytest.approx(np.sqrt(np.cov(moved, aweights=weight)), rel=0.05)
        assert found["p_fall"] == pytest.approx(weight[moved < -amount].sum(), abs=0.025)
        assert found["p_rise"] == pytest.approx(weight[moved > amount].sum(), abs=0.025)
    own, coef = fit.person_effects().query("id == 2"), value(fit, "coef")
    assert (abs(own["deviation"] - persons.effects @ weight) < 0.02 * own["se"]).all()
    fixed = [coef.get("Intercept", 0) + coef["arm[T.drug]"], coef["week"] + coef["week:arm[T.drug]"]]
    np.testing.assert_allclose(own["estimate"] - own["deviation"] + [centre(fit, model), 0], fixed)


def test_change_defaults_to_the_first_and_last_answered_visits():
    data = trial().query("id <= 3").astype({f"q{n}": float for n in range(1, 6)}).iloc[::-1]
    data.loc[(data["id"] == 1) & (data["week"] == 8), "q1":"q5"] = np.nan
    data = data.query("id != 2 or week == 0")
    found, traits = fitted().change(new=data), fitted().traits(data).set_index(["id", "week"])["estimate"]
    np.testing.assert_array_equal(found[["id", "start", "end"]], [[1, 0, 4], [2, np.nan, np.nan], [3, 0, 8]])
    expected = [traits[1, 4] - traits[1, 0], np.nan, traits[3, 8] - traits[3, 0]]
    np.testing.assert_allclose(found["estimate"], expected, atol=1e-3)


def test_anchored_t_scores_are_the_published_items_eap():
    bank = pd.DataFrame(np.column_stack([SLOPES, CUTS]), [f"q{n}" for n in range(1, 6)], ["slope", "b1", "b2", "b3"])
    data = trial().query("week == 8")
    fit = longirt.fit("q1:q5 ~ 1", data, anchors=bank, method="ml")
    theta = np.linspace(-6, 6, 601)
    chances = -np.diff(expit(bank["slope"].to_numpy()[:, None] * (theta[:, None, None] - CUTS)), prepend=1, append=0)
    loglik = np.log(chances[:, range(5), data[bank.index].to_numpy()]).sum(-1)
    weight = softmax(
        loglik - ((theta[:, None] - value(fit, "coef").item()) / value(fit, "visit_sd").item()) ** 2 / 2, 0
    )
    found = fit.traits(t_scores=True)
    np.testing.assert_allclose(found["estimate"], 50 + 10 * theta @ weight, atol=0.01)
    np.testing.assert_allclose(found["se"], 10 * np.sqrt(theta**2 @ weight - (theta @ weight) ** 2), rtol=0.05)
    mean = fit.predict(level="population", of="t_scores")["estimate"].item()
    assert mean == pytest.approx(found["estimate"].mean(), abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"between": 8}, "two different values"),
        ({"between": (8, 8)}, "two different values"),
        ({"between": (0, 9)}, "Nobody has a row"),
        ({"amount": -1}, "at least 0"),
        ({"of": "items"}, "of='items' is not known"),
        (
            {"new": pd.DataFrame({"id": [1], "week": 0, "arm": "drug"} | {f"q{n}": 1 for n in range(1, 6)})},
            "Nobody has responses at two visits",
        ),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(LongirtError, match=message):
        fitted("score").change(**arguments)


@pytest.mark.parametrize("keeps_data", [True, False])
def test_a_missing_code_in_one_new_row_is_refused(keeps_data):
    data = trial().assign(age=20.0 + trial()["id"] % 50)
    fit = longirt.fit("q1:q5 ~ week + age + (1 | id)", data, model="score", method="reml")
    fit = fit if keeps_data else replace(fit, stored_design=None)
    for call in (fit.traits, fit.predict):
        with pytest.raises(LongirtError, match="'age' has -99 in 1 row"):
            call(data.head(1).assign(age=-99))
    assert np.isfinite(fit.traits(data.head(3).assign(age=[97, 97.5, 99]))["estimate"]).all()


def test_whole_times_come_back_as_they_were_given():
    pd.testing.assert_frame_equal(fitted("score").traits()[["id", "week"]], trial()[["id", "week"]])


def test_traits_carry_the_observed_total_and_the_row():
    rows = trial().iloc[5::-1].astype({"q2": float})
    rows.loc[rows.index[1], "q2"] = np.nan
    table = fitted().traits(rows)
    np.testing.assert_allclose(table["total"], 5 * rows.filter(like="q").mean(axis=1))
    assert table["row"].tolist() == list(range(6))


def test_a_file_of_results_gets_the_tables_ids():
    table = pd.DataFrame({"record_id": ["a", "b"], "valid": [1, 1], "id": [7, 8]}, [5, 3])
    found = with_row_ids(pd.DataFrame({"id": [7, 8], "estimate": [0.1, 0.2]}, [5, 3]), table)
    assert found.to_dict("list") == {"record_id": ["a", "b"], "id": [7, 8], "estimate": [0.1, 0.2]}
