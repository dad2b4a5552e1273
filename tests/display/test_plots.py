import io
import re
from html import unescape

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import expit

import longirt
from longirt.display import style
from tests.results.test_diaries import diary, score_fit
from tests.simulated import CUTS, SLOPES, fitted, trial

ITEMS = [f"q{number}" for number in range(1, 6)]


def marked(ax):
    """The heights of each set of markers without a line."""
    return [line.get_ydata() for line in ax.lines if line.get_linestyle() == "None" and len(line.get_ydata())]


def drawn_text(ax):
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        np.ravel(ax)[0].figure.savefig(file, format="svg")
    return unescape(" ".join(re.findall(r">([^<]+)</text>", file.getvalue())))


def test_trajectories_show_the_predictions_and_the_observed_means():
    fit, data = fitted(), trial()
    ax, predicted = fit.plot.trajectories(), fit.predict(level="population")
    means = data[ITEMS].sum(axis=1).groupby([data["arm"], data["week"]]).mean()
    lines = {line.get_label(): line for line in ax.lines}
    for arm, observed in zip(["placebo", "drug"], marked(ax), strict=True):
        np.testing.assert_allclose(observed, means[arm])
        np.testing.assert_allclose(
            lines[f"arm = {arm}"].get_xydata(), predicted.query("arm == @arm")[["week", "estimate"]]
        )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("week", "total score")


def test_bars_follow_those_who_stayed_and_the_line_everyone():
    formula, truth = "q1:q5 ~ week + (1 | id)", {"person_sd": [1.0], "discrimination": SLOPES, "threshold": CUTS}
    data = longirt.simulate(formula, longirt.schedule(1500, (0, 4, 8)), visit_sd=0.3, seed=0, **truth)
    total = data[ITEMS].sum(axis=1)
    stayed = data[(data["week"] == 0) | (total.groupby(data["id"]).transform("first") < total.median())]
    ax = longirt.fit(formula, stayed, model="score", method="ml").plot.trajectories()
    (_, low), (_, high) = ax.collections[1].get_segments()[-1]
    everyone, seen = total[data["week"] == 8].mean(), marked(ax)[0][-1]
    assert everyone - seen > 2
    assert abs(ax.lines[0].get_ydata()[-1] - everyone) < 0.5
    assert abs((low + high) / 2 - seen) < 0.5


def test_item_trends_show_the_observed_item_means():
    (ax,) = fitted().plot.item_trends("q3")
    np.testing.assert_allclose(marked(ax)[1], trial().query("arm == 'placebo'").groupby("week")["q3"].mean())


def test_persons_show_their_own_totals_in_the_order_asked():
    fit, data = fitted(), trial()
    for ax, person in zip(fit.plot.persons([7, 3]), [7, 3], strict=True):
        own = data["id"] == person
        assert ax.get_title() == f"id {person}"
        np.testing.assert_allclose(marked(ax)[0], data.loc[own, ITEMS].sum(axis=1))
        np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.predict()["estimate"][own], atol=0.02)


def test_curves_are_the_logistic_curves_of_the_reported_parameters():
    """The trait is centred on the fitted mean, and thresholds are for covariates of zero."""
    fit, data = fitted(), trial()
    drug, coef = data["arm"] == "drug", fit.summary("coef")["estimate"]
    mean = (coef["week"] * data["week"] + (coef["arm[T.drug]"] + coef["week:arm[T.drug]"] * data["week"]) * drug).mean()
    slope, cuts = (fit.summary(name)["estimate"]["q2"] for name in ("discrimination", "threshold"))
    lines = fit.plot.curves("q2")[0].lines
    above = expit(slope * (lines[0].get_xdata() + mean) - cuts.to_numpy()[:, None])
    np.testing.assert_allclose(
        [line.get_ydata() for line in lines], -np.diff(above, axis=0, prepend=1, append=0), atol=1e-6
    )


def test_the_key_is_the_thick_line():
    panels = fitted("nominal").plot.curves()
    assert [np.argmax([line.get_linewidth() for line in ax.lines]) for ax in panels] == [3, 3, 3, 0, 0]


def test_information_of_the_test_is_the_sum_of_the_items():
    test, *items = (line.get_ydata() for line in fitted().plot.information().lines)
    np.testing.assert_allclose(test, np.sum(items, axis=0))


def test_each_pair_of_items_sits_under_its_own_labels():
    ax = fitted().plot.item_pairs()
    columns, rows = ([label.get_text() for label in labels] for labels in (ax.get_xticklabels(), ax.get_yticklabels()))
    for pair in fitted().check().item_pairs.itertuples():
        assert ax.images[0].get_array()[rows.index(pair.other), columns.index(pair.item)] == pair.correlation


def test_the_comparison_has_each_analysis_on_its_own_row():
    table = fitted().compare_with_scores("arm", at={"week": 8}, analyses=["items", "ANCOVA"])
    ax = fitted().plot.compare_with_scores(analyses=["items", "ANCOVA"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["items", "ANCOVA"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["estimate"])


def test_scores_and_epsilon_show_the_traits():
    fit = fitted("irem")
    traits = fit.traits()
    np.testing.assert_allclose(
        fit.plot.scores().lines[0].get_xydata().T, [trial("irem")[ITEMS].sum(axis=1), traits["estimate"]]
    )
    np.testing.assert_allclose(
        fit.plot.epsilon().lines[0].get_xydata(), traits.groupby("id")[["estimate", "epsilon"]].mean()
    )


@pytest.mark.parametrize(("model", "count"), [("graded", 8), ("score", 5)])
def test_the_checks_that_apply_have_labelled_panels(model, count):
    panels = fitted(model).plot.checks()
    assert len(panels) == count
    assert all(ax.get_title() and ax.get_xlabel() and ax.get_ylabel() for ax in panels)


def test_plots_use_the_given_axes_and_change_no_setting():
    before, (figure, (left, right)) = dict(matplotlib.rcParams), pyplot.subplots(1, 2)
    assert fitted().plot.information(ax=left) is left
    assert list(fitted().plot.curves(["q1"], ax=right)) == [right]
    assert pyplot.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) == before


def test_labels_are_drawn_as_they_are(awkward):
    fit, labels = awkward
    text = drawn_text(fit.plot.curves()) + drawn_text(fit.plot.trajectories())
    assert [label for label in labels if label not in text] == []


def test_a_long_legend_makes_room_for_itself():
    ax = style.axes(None, style.PANEL)
    for number in range(30):
        ax.plot([0, 1], label=f"a long answer, number {number}")
    style.legend(ax, "title")
    ax.figure.canvas.draw()
    assert ax.bbox.height > ax.figure.dpi
    assert ax.bbox.y1 <= ax.get_legend().get_window_extent().y0 < ax.title.get_window_extent().y1 <= ax.figure.bbox.y1


@pytest.mark.parametrize(
    ("model", "plot", "message"),
    [
        ("graded", lambda plot: plot.curves(["q9"]), "no item .'q9'"),
        ("graded", lambda plot: plot.persons([999]), "no person .999"),
        ("graded", lambda plot: plot.curves(ax=[]), "has 5 panels"),
        ("graded", lambda plot: plot.persons(range(1, 100)), "up to 60 panels"),
        ("graded", lambda plot: plot.epsilon(), "model='irem'"),
        ("graded", lambda plot: plot.totals("median"), "Choose from 'mean'"),
        ("score", lambda plot: plot.curves(), "no items"),
        ("score", lambda plot: plot.item_fit(), "needs an item model"),
    ],
)
def test_a_refusal_says_why_and_leaves_no_figure(model, plot, message):
    with pytest.raises(longirt.LongirtError, match=message):
        plot(fitted(model).plot)
    assert not pyplot.get_fignums()


def test_options_without_a_key_are_followed_on_the_trait(without_key):
    assert without_key.plot.trajectories().get_ylabel() == "trait (SDs)"


def test_a_person_s_line_joins_neither_prompts_at_one_time_nor_periods():
    data = diary().sort_values("hour")
    own = data.query("id == 3")
    (ax,) = score_fit().plot.persons([3])
    days = [line.get_xdata() for line in ax.lines if line.get_linestyle() == "-"]
    assert sorted(map(list, days)) == own.groupby("day")["hour"].agg(list).tolist()
    fit = longirt.fit("y ~ day + (1 | id)", data, model="score", method="ml", time="day", se="robust")
    (ax,) = fit.plot.persons([3])
    means = fit.predict()["estimate"][data["id"] == 3].groupby(own["day"]).mean()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), means.reset_index(), atol=0.02)
    at, observed = ax.lines[-1].get_data()
    assert (np.diff(at) > 0).all() and (at.round() == own["day"]).all() and (observed == own["y"]).all()
