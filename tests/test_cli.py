import inspect
import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import longirt
from longirt.cli import app
from longirt.cli.options import Model, Run
from longirt.cli.source import Source
from longirt.model.options import Options
from tests.simulated import FORMULA, fitted, trial

SCORES = ["--formula", FORMULA, "--model", "score", "--method", "ml", "--no-report"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def process(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_every_option_is_there():
    offered = {field.name for group in (Source, Model, Run) for field in fields(group)}
    wanted = [*inspect.signature(longirt.fit).parameters, *inspect.signature(longirt.read).parameters]
    assert {*wanted, *(field.name for field in fields(Options))} - offered == {"formula", "data", "options", "path"}
    assert all(field.default == getattr(Options, field.name) for field in fields(Model))


def test_fit_and_then_score():
    result = run("fit", "trial.csv", *SCORES, "--no-save-data")
    assert result.stdout.startswith("Linear mixed model") and "Wrote" in result.stderr and "Wrote" not in result.stdout
    assert longirt.load("trial-fit/fit.nc").loglik == pytest.approx(fitted("score").loglik)
    assert len(longirt.read("trial-fit/summary.csv")) == len(fitted("score").summary())
    new = trial().head(6).assign(id=["=1+1"] * 3 + ["007"] * 3)
    new.to_csv("new.csv", index=False)
    run("score", "trial-fit/fit.nc", "new.csv", "--out", "scores.csv")
    scores = longirt.read("scores.csv")
    assert scores["id"].tolist() == ["'=1+1"] * 3 + ["007"] * 3
    assert_allclose(scores["estimate"], fitted("score").traits()["estimate"][:6], atol=1e-3)
    with pytest.raises(longirt.LongirtError, match="replace the input"):
        run("score", "trial-fit/fit.nc", "new.csv", "--out", "new.csv")


def test_earlier_results_survive_another_run_and_an_interruption(monkeypatch):
    run("fit", "trial.csv", *SCORES)
    before = contents("trial-fit")
    run("fit", "trial.csv", *SCORES, "--score", "mean")
    assert contents("trial-fit-2").keys() == before.keys()

    def interrupted(fit, path, **options):
        Path(path).write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(longirt.Fit, "report", interrupted)
    assert run("fit", "trial.csv", *SCORES, "--score", "mean", "--report", "--out", "trial-fit").exit_code == 130
    assert contents("trial-fit") == before


def test_a_failed_report_does_not_cost_the_fit():
    Path("out/report.html").mkdir(parents=True)
    with pytest.raises(longirt.LongirtError, match="is a folder"):
        run("fit", "trial.csv", *SCORES, "--report", "--out", "out")
    assert longirt.load("out/fit.nc").loglik == pytest.approx(fitted("score").loglik)


def test_other_layouts_and_codes_give_the_same_fit():
    long = trial().assign(q2=lambda data: 3 - data.q2).melt(["id", "arm", "week"], var_name="item")
    long["value"] = long["value"].map(dict(enumerate(["No, never", "Seldom", "Often", "Always"])))
    long.to_csv("long.tsv", sep="\t", index=False)
    layout = ["--person", "id", "--visit", "week", "--item", "item", "--response", "value"]
    run("fit", "long.tsv", *SCORES, *layout, "--categories", '"No, never",Seldom,Often,Always', "--reverse", "q2")
    wide = trial().pivot(index=["id", "arm"], columns="week").rename(columns={0: "pre", 4: "mid", 8: "end"})
    wide.set_axis(wide.columns.map("_".join), axis=1).reset_index().to_excel("wide.xlsx", index=False)
    layout = ["--person", "id", "--pattern", "{item}_{visit}", "--visit", "week", "--visits", "pre=0,mid=4,end=8"]
    run("fit", "wide.xlsx", *SCORES, *layout)
    for name in ("long", "wide"):
        assert longirt.load(f"{name}-fit/fit.nc").loglik == pytest.approx(fitted("score").loglik)


@pytest.mark.parametrize(
    ("name", "texts", "expected"),
    [
        ("categories", ["-1:2"], range(-1, 3)),
        ("categories", ["1=No, 2=Yes"], {1: "No", 2: "Yes"}),
        ("categories", ["0:3", "q2=0,1"], {"q1": range(4), "q2": ["0", "1"]}),
        ("missing", ["-9", "q2=7,8"], {"q1": ["-9"], "q2": ["7", "8", "-9"]}),
        ("key", ["B,D"], ["B", "D"]),
        ("key", ["q1=B", "q2=D"], {"q1": "B", "q2": "D"}),
        ("reverse", ["none"], []),
        ("item_effects", ["q1=I(week==4) + arm"], {"q1": "I(week==4) + arm"}),
        ("discrimination_effects", ["q1=arm"], {"q1": "arm"}),
        ("guessing", ["0.25", "q2=estimate"], {"q1": 0.25, "q2": True}),
        ("item_types", ["q1=count,q2=continuous"], {"q1": "count", "q2": "continuous"}),
        ("testlets", ["q1,q2", "late=q3:q5,q7"], {"q1 + q2": ["q1", "q2"], "late": "q3:q5 + q7"}),
        ("priors", ["paper"], "paper"),
    ],
)
def test_the_text_of_options(name, texts, expected):
    assert Model(**{name: texts}).keywords(("q1", "q2"))[name] == expected


def test_priors_and_anchors_as_text():
    Path("bank.csv").write_text("item,a,b1,b2,b3\nq1,1.2,-1,0,1\n")
    keywords = Model(priors=["week=Normal(0, .25)"], anchors=Path("bank.csv")).keywords(())
    assert "week ~ Normal(0, 0.25), yours" in repr(longirt.build(FORMULA, trial(), **keywords))
    for text in ("week", "week=Normal(0)", "week=print(1)", "week=Normal(0, x)", "week=Normal(0, -1)"):
        with pytest.raises(longirt.LongirtError):
            Model(priors=[text]).keywords(())


def test_describe_fails_while_fit_would():
    trial().replace({"q1": {3: 99}}).to_csv("stray.csv", index=False)
    refused = run("describe", "stray.csv", "--items", "q1,q2,q3")
    assert refused.exit_code == 1 and "fit would refuse" in refused.stdout
    assert run("describe", "stray.csv", "--formula", FORMULA, "--missing", "99").exit_code == 0


def test_the_demo_leads_with_its_answer_and_writes_its_data_and_a_report(monkeypatch):
    monkeypatch.setattr(longirt.Fit, "report", lambda fit, path, **_: path.write_text("Other tests read reports."))
    printed = run("demo", "--persons", "40", "--method", "ml").stdout
    assert printed.startswith("Simulated data")
    assert printed.index("drug minus placebo at week = 12") < printed.index("Effects")
    assert not re.search(r"nan|\de-0|0\.000 to 0\.000|\w\(\)", printed)
    assert set(contents("longirt-demo")) == {
        "fit.nc",
        "summary.csv",
        "traits.csv",
        "contrast.csv",
        "report.html",
        "simulated.csv",
    }
    assert longirt.load("longirt-demo/fit.nc").sizes.rows == len(pd.read_csv("longirt-demo/simulated.csv"))


def test_help_loads_no_heavy_library():
    result = process("-X", "importtime", "-m", "longirt", "fit", "--help", PYTHONIOENCODING="ascii")
    assert "--formula" in result.stdout and not {"jax", "pandas", "numpy"} & set(result.stderr.split())


def test_bad_input_gives_one_message():
    Path("latin.csv").write_bytes("id,q1\né,1\n".encode("cp1252"))
    result = process("-m", "longirt", "fit", "latin.csv", *SCORES)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert "--encoding" in result.stderr and not Path("latin-fit").exists()


def test_a_terminal_that_cannot_show_a_label():
    trial().assign(arm=lambda data: data.arm.map({"drug": "薬", "placebo": "a"})).to_csv("trial.csv", index=False)
    result = process("-m", "longirt", "fit", "trial.csv", *SCORES, PYTHONIOENCODING="ascii")
    assert result.returncode == 0 and r"arm[T.\u85ac]" in result.stdout
