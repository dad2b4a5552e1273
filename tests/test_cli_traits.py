"""Several traits from the command line, on two simulated scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import longirt
from longirt.cli import app
from longirt.cli.options import reworded

FORMULA = "mood(x) + worry(y) ~ week * arm + (1 | id)"


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The folder that `longirt fit` wrote, with the fitted rows in trial.csv."""
    folder = tmp_path_factory.mktemp("traits")
    rng = np.random.default_rng(0)
    data = longirt.schedule(60, (0, 4, 8))
    level = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 61)[data["id"]]
    data[["x", "y"]] = level + rng.normal(size=level.shape) - np.outer(data["week"] * (data["arm"] == "drug"), [0.2, 0])
    data = data.query("week < 8 or id % 5 > 0").assign(record_id=lambda data: data["id"] + 100, ITTFL="Y")
    data.to_csv(folder / "trial.csv", index=False)
    model = ["--model", "score", "--method", "ml", "--arm", "arm", "--control", "placebo", "--where", "ITTFL=Y"]
    run("fit", str(folder / "trial.csv"), "-f", FORMULA, *model, "--confidence", "0.8", "-o", str(folder))
    return folder


@pytest.fixture(autouse=True)
def in_that_folder(results, monkeypatch):
    monkeypatch.chdir(results)


def test_the_files_have_every_trait_at_the_level_asked_for():
    fit = longirt.load("fit.nc")
    run("score", "fit.nc", "trial.csv", "--confidence", "0.8", "-o", "scores.csv")
    for name in ("traits.csv", "scores.csv"):
        traits = pd.read_csv(name)
        assert traits["trait"].value_counts().to_dict() == {"mood": 168, "worry": 168}
        assert (traits["record_id"] == traits["id"] + 100).all()
        assert_allclose(traits["lower"], fit.traits(confidence=0.8)["lower"], atol=0.01)
    assert_allclose(pd.read_csv("summary.csv")["lower"], fit.summary(confidence=0.8)["lower"])
    assert_allclose(pd.read_csv("contrast.csv")["lower"], fit.contrast("arm", confidence=0.8)["lower"])


def test_the_report_says_which_rows_were_kept_and_advises_commands():
    page = Path("report.html").read_text(encoding="utf-8")
    assert "worry: Answer" in page and "where ITTFL = Y" in page and "80% interval" in page
    assert "longirt tipping-point and longirt contrast --leavers" in page and "contrast(" not in page


def test_commands_compare_traits_and_take_one_for_a_plot_or_a_plan():
    run("contrast", "fit.nc", "--variable", "week", "--levels", "0,8", "--between-traits", "-o", "between.csv")
    estimates = pd.read_csv("between.csv").set_index("trait")["estimate"]
    assert estimates["mood - worry"] == pytest.approx(estimates["mood"] - estimates["worry"])
    with pytest.raises(longirt.LongirtError, match="Name it in --trait: 'mood', 'worry'"):
        run("tipping-point", "fit.nc", "--plot", "grid.png")
    assert "worry" in run("tipping-point", "fit.nc", "--plot", "grid.svg", "--trait", "mood").stdout
    assert "mood: " in Path("grid.svg").read_text(encoding="utf-8")
    plan = ["--effect", "-1", "--persons", "600", "--replications", "1", "--analyses", "mixed", "--trait", "worry"]
    run("power", "fit.nc", *plan, "-o", "power.csv")
    (row,) = pd.read_csv("power.csv").itertuples()
    assert row.mean_estimate == pytest.approx(-1, abs=4 * row.mean_se)


@pytest.mark.parametrize(
    ("python", "command_line"),
    [
        ("contrast(of='items') gives each.", "longirt contrast --of items gives each."),
        ("contrast(change=True) takes that out.", "longirt contrast --change takes that out."),
        ("report(path, ids=True) lists them.", "longirt report --ids lists them."),
        ("fit with item_effects={'q1': 'week + arm'}.", "fit with --item-effects 'q1=week + arm'."),
        ("longirt.fit(..., testlets=[['q1', 'q2'], ['q4', 'q7']]).", "--testlets q1,q2 --testlets q4,q7."),
        ("longirt.fit(..., item_effects={'q3': 'C(week)'}).", "--item-effects 'q3=C(week)'."),
        ("longirt.fit(..., model='irem'). longirt.fit('y ~ x', ...).", "--model irem. --formula 'y ~ x'."),
        ("y ~ ar1(t | id, by=arm) + cr(t, df=4)", "y ~ ar1(t | id, by=arm) + cr(t, df=4)"),
    ],
)
def test_advice_for_python_becomes_options(python, command_line):
    assert reworded(python) == command_line
