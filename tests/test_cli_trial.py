"""A simulated three-arm trial in ADaM's layout, from its two files to the tables of its analysis plan."""

import re
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import longirt
from longirt.cli.commands import app
from longirt.cli.options import advised
from longirt.cli.source import Source
from tests.results.test_contrast import three_arms

FORMULA = "AVAL ~ C(AVISITN) * TRT01P + (1 | USUBJID)"
FILES = ["adqs.csv", "--subjects", "adsl.csv", "--person", "USUBJID"]
MODEL = ["--formula", FORMULA, "--model", "score", "--method", "reml", "--arm", "TRT01P", "--control", "placebo"]


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    """Writes the files, and returns the rows that the analysis should use."""
    monkeypatch.chdir(tmp_path)
    data = (
        three_arms().query("week < 8 or id % 5 > 0").rename(columns={"week": "AVISITN", "y": "AVAL", "arm": "TRT01P"})
    )
    data = data.assign(
        USUBJID="01-" + data["id"].astype(str),
        ITTFL=np.where(data["id"] > 4, "Y", "N"),
        SEX=np.where(data["age"] > 0, "F", "M"),
        RULE=np.where(data["id"] % 2, "jump-to-reference", "at-random"),
    )
    data[["USUBJID", "TRT01P", "ITTFL", "SEX", "RULE"]].drop_duplicates()[::-1].to_csv("adsl.csv", index=False)
    scores = data[["USUBJID", "AVISITN", "AVAL"]]
    pd.concat([scores, scores.head(20).assign(DTYPE="LOCF")]).to_csv("adqs.csv", index=False)
    return data.query("ITTFL == 'Y'")


def test_the_files_give_the_tables_that_python_does(clean):
    printed = run("fit", *FILES, *MODEL, "--where", "ITTFL=Y", "--where", "DTYPE=", "--no-report", "-o", "out").stdout
    fit = longirt.fit(FORMULA, clean, model="score", method="reml", arm="TRT01P", control="placebo")
    assert "low minus placebo at AVISITN = 8" in printed
    assert_allclose(
        *(np.sort(table["estimate"]) for table in (pd.read_csv("out/contrast.csv"), fit.contrast("TRT01P")))
    )
    question = ["--at", "AVISITN=8", "--by", "SEX", "--leavers", "RULE", "--pool", "low,high", "--confidence", "0.9"]
    assert "jump-to-reference" in run("contrast", "out/fit.nc", *question, *FILES[1:3], "-o", "sex.csv").stdout
    by_id = clean.set_index("USUBJID")
    expected = fit.contrast("TRT01P", {"AVISITN": 8}, by=by_id["SEX"], leavers=by_id["RULE"], pool=True, confidence=0.9)
    assert_allclose(pd.read_csv("sex.csv")[["estimate", "lower"]], expected[["estimate", "lower"]], atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FILES, "--where", "ITTFL=y"], "takes some of 'N', 'Y'"),
        ([*FILES, "--where", "ITT=Y"], "'ITT'"),
        ([*FILES, "--where", "ITTFL="], "No row"),
        (FILES[:3], "needs --person"),
        (["adsl.csv", "--subjects", "adqs.csv", *FILES[3:]], "repeats"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(longirt.LongirtError, match=message):
        run("fit", *arguments, *MODEL)


def test_reasons_for_leaving_choose_each_person_s_rule_and_the_table_goes_to_word(clean):
    run("fit", *FILES, *MODEL, "--where", "ITTFL=Y", "--where", "DTYPE=", "--no-report", "-o", "out")
    question = ["contrast", "out/fit.nc", "--at", "AVISITN=8", *FILES[1:3], "--leavers", "SEX"]
    run(*question, "--reason", "F=copy-reference", "--reason", "M=at-random", "-o", "rules.docx")
    rules = clean.set_index("USUBJID")["SEX"].map({"F": "copy-reference", "M": "at-random"})
    expected = longirt.load("out/fit.nc").contrast("TRT01P", {"AVISITN": 8}, leavers=rules)["estimate"]
    cells = [cell.text for cell in docx.Document("rules.docx").tables[0].columns[3].cells]
    assert_allclose(list(map(float, cells[1:])), expected, atol=0.005)
    with pytest.raises(longirt.LongirtError, match="also has 'M'"):
        run(*question, "--reason", "F=copy-reference")


def windowed(rows, **options):
    pd.DataFrame(rows, columns=["id", "QSTESTCD", "QSTEST", "day", "answer"]).to_csv("qs.csv", index=False)
    layout = {"person": "id", "item": "QSTESTCD", "response": "answer", "visit": ["week"], "day": "day"}
    return Source(Path("qs.csv"), **layout | {"windows": ["4=2:29:43,0=:1:1"]} | options).table("q1 + q2 ~ 1")


def test_windows_take_each_item_s_answer_nearest_to_the_target():
    days = {-7: 0, 1: 1, 20: 2, 27: 3, 29: None, 31: 4, 44: 5, None: 6}
    rows = [*(("a", "q1", "Sleep", day, answer) for day, answer in days.items()), ("a", "q2", "Mood", 43, 7)]
    for tie, answer in (("earlier", 3), ("later", 4)):
        table, (note,) = windowed(rows, tie=tie)
        assert table[["week", "q1", "q2"]].fillna(-1).to_numpy().tolist() == [[0, 1, -1], [4, answer, 7]]
    assert "1 row without a value of day, 1 row outside every window, 4 rows further" in note
    assert table.attrs["item_labels"] == {"q1": "Sleep", "q2": "Mood"}
    named = windowed(rows, tie="later", windows=["Start=:1:1,End=2:29:"])[0]["week"]
    assert list(named.cat.categories) == ["Start", "End"] and named.cat.ordered
    for options, message in (
        ({}, "--tie earlier"),
        ({"windows": ["0=:1:5,4=5:29:43"]}, "overlap"),
        ({"windows": ["0=1:5"]}, "FIRST:TARGET:LAST"),
        ({"windows": ["4=:1:1,0=2:29:"]}, "must rise"),
        ({"windows": ["9=100:101:"]}, "in any of"),
        ({"visit": ["day"]}, "new column"),
        ({"day": "QSTEST"}, "does not hold numbers"),
    ):
        with pytest.raises(longirt.LongirtError, match=message):
            windowed(rows, **options)


@pytest.mark.parametrize(
    ("formula", "missing"),
    [("q1 + q2 ~ 1", ["9"]), ("q1 + q2 ~ 1", {"q1": ["9"], "q2": ["9"]}), ("a(q1) + b(q2) ~ 1", {"a": 9, "b": 9})],
)
def test_a_missing_code_on_the_target_day_does_not_displace_an_answer(formula, missing):
    wide = pd.DataFrame({"id": "a", "day": [29, 33], "q1": [9, 1], "q2": [9, 2]})
    wide.to_csv("wide.csv", index=False)
    wide.melt(["id", "day"]).to_csv("long.csv", index=False)
    windows = {"person": "id", "day": "day", "visit": ["week"], "windows": ["4=2:29:43"]}
    for name, layout in (("wide.csv", {}), ("long.csv", {"item": "variable", "response": "value"})):
        table, _ = Source(Path(name), **windows, **layout).table(formula, missing)
        assert table[["q1", "q2"]].to_numpy().tolist() == [[1, 2]]


def test_the_file_of_subjects_keeps_its_value_labels_and_takes_na(clean):
    subjects = clean[["USUBJID", "id"]].drop_duplicates()
    subjects = subjects.assign(SCHOOL=subjects.pop("id") % 4)
    pyreadstat.write_sav(subjects, "adsl.sav", variable_value_labels={"SCHOOL": {3: "Refused"}})
    clean.to_csv("adqs.csv", index=False)
    command = ["describe", "adqs.csv", "--subjects", "adsl.sav", "--person", "USUBJID", "--model", "score"]
    command += ["--formula", "AVAL ~ AVISITN + SCHOOL + (1 | USUBJID)"]
    assert "'SCHOOL' has 3" in run(*command).stdout
    assert f"Left out {(clean['id'] % 4 == 3).sum()} rows" in run(*command, "--na", "Refused").stdout


def test_scores_keep_their_rows_in_the_file_and_never_replace_it(clean):
    kept = ["--where", "ITTFL=Y", "--where", "DTYPE="]
    run("fit", *FILES, *MODEL, *kept, "--no-report", "-o", "out")
    run("score", "out/fit.nc", *FILES, *kept, "-o", "scores.csv")
    for name in ("out/traits.csv", "scores.csv"):
        traits = pd.read_csv(name)
        assert_allclose(traits["total"], pd.read_csv("adqs.csv")["AVAL"][traits["row"]])
    with pytest.raises(longirt.LongirtError, match="would replace the input"):
        run("score", "out/fit.nc", *FILES, *kept, "-o", "adsl.csv")


def test_where_tells_apart_labels_that_are_one_number():
    Path("sites.csv").write_text("site,y\n1.1,5\n1.10,6\n")
    assert Source(Path("sites.csv"), where=["site=1.10"]).table("y ~ 1")[0]["y"].tolist() == [6]


def test_describe_takes_the_method_that_clusters_need(clean):
    clean.assign(SITE=clean["id"] % 10).to_csv("all.csv", index=False)
    assert run("describe", "all.csv", *MODEL, "--cluster", "SITE").exit_code == 0


def test_the_advice_for_derived_rows_is_a_command_that_works(clean):
    flagged = clean.assign(ANL01FL=np.where(clean["AVISITN"] > 0, "Y", ""), ABLFL=np.where(clean["AVISITN"], "", "Y"))
    extra = flagged.head(6).assign(AVAL=99.0)
    pd.concat([flagged, extra.assign(DTYPE="LOCF"), extra.assign(ANL01FL="", ABLFL="")]).to_csv("all.csv", index=False)
    with pytest.raises(longirt.LongirtError) as refusal:
        run("fit", "all.csv", *MODEL)
    options = advised(str(refusal.value)).split("Keep the observed rows with ")[1].split()
    assert f"Kept {len(clean)} of" in run("fit", "all.csv", *MODEL, *options, "--no-report").stdout


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda data: {"x": pd.Timestamp("2020-01-01") + pd.to_timedelta(data["id"], "D")}, {}),
        (lambda data: {"x": pd.to_timedelta(data["id"], "D")}, {}),
        (lambda data: {"x": np.where(data["id"] == 9, 999, data["id"] % 7)}, {}),
        (lambda data: {"x": np.where(data["id"] % 2, "Yes", "yes")}, {}),
        (lambda data: {"x": data["id"].map("{:04}".format)}, {}),
        (lambda data: {"x": data["id"].astype(str).replace("9", "lost")}, {}),
        (lambda data: {"x": data["age"], "id": data["id"] // 3}, {"arm": "TRT01P", "time": "AVISITN"}),
        (lambda data: {"x": data["age"], "AVAL": data["id"] % 3 + (data["id"] == 9) / 2}, {"model": "graded"}),
    ],
)
def test_messages_give_no_python(clean, change, options):
    with pytest.raises(longirt.LongirtError, match=r"data\[|pandas") as refusal:
        longirt.build("AVAL ~ AVISITN + x + (1 | id)", clean.assign(**change(clean)), **{"model": "score"} | options)
    assert not re.search(r"data\[|pandas|categorical|\w=[ .]", re.sub(r"\(Here .*", "", advised(str(refusal.value))))
