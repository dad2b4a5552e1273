"""Files and codes that could be taken for something else."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from longirt import LongirtError
from longirt.data.files.read import read
from longirt.data.responses import code_responses
from longirt.data.score_column import check_score_column

WORDS = {0: "Never", 1: "Sometimes", 2: "Often", 3: "Always"}
NO_ANSWER = ["Don't know", "DON’T KNOW (vol.)", "Refused", "Not applicable", "N/A", "Prefer not to say", "Weiß nicht"]


def labelled(values, labels):
    frame = pd.DataFrame({"q": values})
    frame.attrs["value_labels"] = {"q": labels}
    return frame


@pytest.mark.parametrize("label", [*NO_ANSWER, "Don't know/Refused", "Does not apply"])
@pytest.mark.parametrize("code", [4, -1])
def test_a_code_labelled_as_no_answer(label, code):
    frame = labelled([0, 1, 2, 3, code], WORDS | {code: label})
    for ordered in True, False:
        with pytest.raises(LongirtError, match=rf"'q' has {code} \(1 row\), labelled.*missing=\[{code}\]"):
            code_responses(frame, ["q"], ordered=ordered)
    with pytest.raises(LongirtError, match=rf"missing=\[{code}\]"):
        check_score_column(frame, "q", None)
    for missing in code, label:
        assert code_responses(frame, ["q"], missing=missing).encode(frame).ravel().tolist() == [0, 1, 2, 3, -1]
    assert code_responses(frame, ["q"], categories=sorted([*WORDS, code])).n_categories == (5,)


@pytest.mark.parametrize(
    "labels", [["0 Never", "1 Often", "2 Always", "3 Refused"], ["Never", "Often", "Always", "Refused"]]
)
def test_no_answer_written_out(labels):
    frame = pd.DataFrame({"q": pd.Categorical(labels, labels, ordered=True)})
    with pytest.raises(LongirtError, match=r"Refused' \(1 row\).*missing="):
        code_responses(frame, ["q"])
    assert code_responses(frame[:3], ["q"], reverse="q").labels == (tuple(labels[2::-1]),)


def test_an_unused_label_for_no_answer_does_not_stretch_the_scale():
    frame = labelled([0, 1, 2, 3], WORDS | {4: "Don't know"})
    coding = code_responses(frame, ["q"], reverse="q")
    assert [coding.points[0][code] for code in coding.encode(frame).ravel()] == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "labels",
    [
        ("Does not apply", "Applies somewhat", "Applies"),
        ("No", "Not sure", "Yes"),
        ("Ate", "Ate less", "Refused to eat"),
    ],
)
def test_real_answers_that_sound_like_none(labels):
    assert code_responses(labelled([0, 1, 2], dict(enumerate(labels))), ["q"]).labels == (labels,)


def test_na_takes_a_value_label(tmp_path):
    labels = {"smoker": {0: "No", 1: "Yes", 2: "Refused"}, "q": WORDS}
    pyreadstat.write_sav(
        pd.DataFrame({"smoker": [0, 1, 2], "q": [2, 9, 1]}), tmp_path / "a.sav", variable_value_labels=labels
    )
    found = read(tmp_path / "a.sav", na=["refused", "9"])
    assert found.fillna(-1).to_numpy().tolist() == [[0, 2], [1, -1], [-1, 1]]
    with pytest.raises(LongirtError, match=r"'smoker' has 2 in 1 row.*na=\['Refused'\]"):
        read(tmp_path / "a.sav", labelled="smoker")
    assert list(read(tmp_path / "a.sav", labelled="smoker", na="Refused").smoker.cat.categories) == ["No", "Yes"]


@pytest.mark.parametrize(
    ("scores", "code"),
    [
        (range(28), 999),
        (range(28), 99),
        (range(64), 99),
        (range(101), -9),
        (range(20, 81), -1),
        (range(4), 9),
        (np.linspace(-20, 12.5, 40), -99),
        (range(101), 888),
        (range(20, 81), 99),
    ],
)
def test_a_missing_code_in_a_score(scores, code):
    frame = pd.DataFrame({"y": [*scores, *scores, code, code, code, code]})
    for column in frame, frame.astype("str"):
        with pytest.raises(LongirtError, match=rf"'y' has {code} \(4 rows\).*missing=\[{code}\].*missing=\[\]"):
            check_score_column(column, "y", None)
    check_score_column(frame, "y", code)
    check_score_column(frame, "y", [])


@pytest.mark.parametrize(
    "scores",
    [range(101), range(-12, 13), range(-9, 4), range(0, 100, 11), [1, 2, 5, 16, 37, 63, 84, 95, *[99] * 9], range(10)],
)
def test_scores_that_only_look_like_codes(scores):
    assert check_score_column(pd.DataFrame({"y": list(scores)}), "y", None) is None


@pytest.mark.parametrize(
    "labels",
    [
        ["2 times a month", "3 times a week", "1 time a day"],
        ["2 Times A Month", "1 Time A Day"],
        ["0 never", "2 drinks a month", "1 drink a day"],
        ["3 days", "2 weeks", "1 month"],
        ["2 Mal im Monat", "1 Mal am Tag"],
        ["2 kertaa kuussa", "1 kerta päivässä"],
    ],
)
def test_digits_that_count_something_are_not_codes(labels):
    frame = pd.DataFrame({"q": labels})
    with pytest.raises(LongirtError, match=r"no order.*categories="):
        code_responses(frame, ["q"])
    with pytest.raises(LongirtError, match="categories="):
        check_score_column(frame, "q", None)
    ordered = frame.astype(pd.CategoricalDtype(labels, ordered=True))
    for coding in code_responses(frame, ["q"], categories=labels), code_responses(ordered, ["q"]):
        assert (coding.labels, coding.points) == ((tuple(labels),), (tuple(range(len(labels))),))


@pytest.mark.parametrize(
    "labels",
    [
        ["0 never", "1 sometimes", "2 always"],
        ["0 Strongly disagree", "1", "2 Strongly agree"],
        ["0 Not at all", "1 To some extent", "2 To a great extent"],
        ["0 = Days", "1 = Weeks", "2 = Years"],
        ["0 days", "1 day", "2 days"],
        ["0", "1", "2 or more"],
    ],
)
def test_digits_that_plainly_are_codes(labels):
    assert code_responses(pd.DataFrame({"q": labels[::-1]}), ["q"]).labels == (tuple(labels),)


@pytest.mark.parametrize(
    ("ids", "footer"),
    [
        (ids, footer)
        for ids in (["1", "2", "3"], ["P1", "P2", "P3"], ["Ann", "Bo", "Cy"])
        for footer in (
            "Mean,1.5\nSD,0.5\nN,3",
            "\nMedian,2\n25%,1",
            "N,3\nMin,1\nMax,2",
            "Mean,1\nMean,2",
            "Total score,5",
        )
    ]
    + [
        (["1", "2", "3"], "Mittelwert,1.5"),
        (["P1", "P2", "P3"], "Std. Dev.,1"),
        (["1", "2"], "SD,1"),
    ],
)
def test_statistics_under_the_table(opened, ids, footer):
    with pytest.raises(LongirtError, match="notes or statistics"):
        opened("id,y\n" + "".join(f"{person},1\n" for person in ids) + footer)


def test_a_note_under_the_table(opened):
    with pytest.raises(LongirtError, match="'Exported on 31 May'"):
        opened("id,week,y\n1,0,1\n2,0,1\nExported on 31 May,,\n")


def test_statistics_named_in_a_later_column(opened):
    with pytest.raises(LongirtError, match="'SD'"):
        opened("arm,id,y\ndrug,1,2\ndrug,2,3\ndrug,SD,0.7\n")


def test_last_rows_that_are_data(opened):
    assert len(opened("q1,q2\n1,1\n2,2\n3,1\nrefused,2\n", na="refused")) == 4
    assert len(opened("item,y,smokes\nsleep,1,Y\nmood,2,Y\nmean pressure,3,N\n")) == 3
    assert len(opened("id,y\nAnn,1\nBo,2\nCy,1\nMax,2\n")) == 4
    assert len(opened("id,y\n1,1\n2,2\n3,1\npilot,2\npilot,1\n")) == 5
    assert len(opened("id,y\n1,1\n2,2\n3,1\npilot,2\n", text="id")) == 4
    assert len(opened("item,y\n" + "q1,1\ntotal,2\n" * 8)) == 16


@pytest.mark.parametrize("name", ["id", "patno", "week"])
@pytest.mark.parametrize(
    "texts", [["1.1", "1.10"], ["1,1", "1,10"], ["1E3", "1000"], ["1e+03", "1000"], ["01", "02"], ["12.", "1.2e1"]]
)
def test_different_texts_stay_different_whatever_the_column_is_called(opened, name, texts):
    content = f"{name};q\n{texts[0]};0\n{texts[1]};1\n"
    assert opened(content)[name].tolist() == texts
    assert opened(content, numbers=name)[name].tolist() == [float(text.replace(",", ".")) for text in texts]


def test_a_whole_number_with_and_without_a_point(opened):
    assert opened("x,y\n1,1.50\n1.0,1.50\n2.5,1.25\n").to_numpy().tolist() == [[1, 1.5], [1, 1.5], [2.5, 1.25]]


@pytest.mark.parametrize("rounded", ["1.23457E+11", "1,23457E+11", "1E+15"])
def test_ids_that_a_spreadsheet_rounded(opened, rounded):
    content = f"mrn;q\n{rounded};0\n{rounded};1\n"
    with pytest.raises(LongirtError, match=r"'mrn'.*rounds long ids.*numbers="):
        opened(content)
    assert opened(content, numbers="mrn").mrn[0] == float(rounded.replace(",", "."))
    assert opened("copies,q\n1.5E+11,0\n2.5E+08,1\n").copies.tolist() == [1.5e11, 2.5e8]


def test_long_ids_that_a_sheet_holds_as_numbers(tmp_path):
    pd.DataFrame({"id": [1.23456789012345e17, 1.23456789012346e17], "q": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(LongirtError, match="rounds long ids"):
        read(tmp_path / "a.xlsx")


def test_thousands_beside_decimal_commas(opened):
    assert opened("dose\tage\n1.000\t34,5\n500\t40,5\n").dose.tolist() == [1000, 500]
    assert opened("dose\tage\n1.000\t34.5\n500\t40\n").dose.tolist() == [1, 500]
    for content in 'dose,age\n1.000,"34,5"\n', "dose\tage\tbmi\n1.000\t34,5\t20.5\n":
        with pytest.raises(LongirtError, match=r"'dose'.*decimal="):
            opened(content)


@pytest.mark.parametrize("sep", [",", "\t"])
@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize("rows", [(1, 2), (1, 3), (150, 160), (1,)])
def test_ditto_marks(opened, sep, column, rows):
    cells = [[str(row), "late", "1"] for row in range(200)]
    for row in rows:
        cells[row][column] = '"'
    with pytest.raises(LongirtError, match="quotation mark"):
        opened("\n".join(sep.join(row) for row in [["id", "note", "q"], *cells]))


def test_a_note_of_several_lines_is_no_ditto_mark(opened):
    assert opened('id,note,q\n1,"late, tired\nslept, ate",2\n2,"\n",1\n').q.tolist() == [2, 1]


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("lost", [1, 80, 400, 403])
def test_a_transport_file_cut_short(tmp_path, version, lost):
    path = tmp_path / "a.xpt"
    pyreadstat.write_xport(pd.DataFrame({"x": np.arange(100), "s": "abc"}), path, file_format_version=version)
    assert len(read(path)) == 100
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(LongirtError, match="cut short"):
        read(path)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_other_files_cut_short(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame({"x": np.arange(500.0)}), path)
    path.write_bytes(path.read_bytes()[:-800])
    with pytest.raises(LongirtError, match="not a readable"):
        read(path)


@pytest.mark.parametrize("code", ["999", "999.0"])
def test_na_adds_to_the_gaps_that_the_file_marks_itself(opened, code):
    found = opened(f"sex,age,q\nNA,30,1\nF,{code},NA\nM,NA,2\n", na=[999])
    assert found.fillna({"sex": "gap", "age": -1, "q": -1}).to_numpy().tolist() == [
        ["gap", 30, 1],
        ["F", -1, -1],
        ["M", -1, 2],
    ]
