import bz2
import csv
import gzip
import lzma
import time
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata
from pandas.testing import assert_frame_equal

import longirt
from longirt import LongirtError
from longirt.data.files.read import read
from longirt.data.responses import code_responses

TABLE = pd.DataFrame(
    {
        "id": ["007", "007", "7", "7"],
        "arm": ["None", "None", "NA", "NA"],
        "week": [0, 1.5, 0, 12],
        "q1": [0, 1, 2, 3],
        "q2": [0, np.nan, 3, 2],
    }
)
TEXT = TABLE.to_csv(index=False, lineterminator="\n")
WORDS = {0: "Never", 1: "Sometimes", 2: "Often", 3: "Always"}


WRITE_TABLE = (
    '"id" "arm" "week" "q1" "q2"\n"1" "007" "None" 0 0 0\n"2" "007" "None" 1.5 1 NA\n'
    '"3" "7" "NA" 0 2 3\n"4" "7" "NA" 12 3 2\n'
)
FORMS = {
    "plain": TEXT,
    "tabs": TEXT.replace(",", "\t"),
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "separator hint": "sep=;\n" + TEXT.replace(",", ";"),
    "byte-order mark": "\ufeff" + TEXT,
    "Windows": TEXT.replace("\n", "\r\n"),
    "old Mac": TEXT.replace("\n", "\r"),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Simulated trial, final\n\n" + TEXT,
    "title of two lines": '"Simulated\r\ntrial"\r\n\r\n' + TEXT,
    "padded title": "Simulated trial,,,,\nExported,2024-01-01,,,\n,,,,\n" + TEXT,
    "band of group names": "Person,,Visit,Items,\n" + TEXT,
    "spaces": TEXT.replace(",", " , "),
    "quotes": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "repeated header": TEXT.replace("\n7,NA,0", "\nid,arm,week,q1,q2\n7,NA,0"),
    "full-width digits": TEXT.replace("1.5", "１．５"),
    "Qualtrics": TEXT.replace(
        "q2\n", 'q2\nWho,Arm,When,"How\noften?",Why\n' + ",".join(['"{""ImportId"":""a""}"'] * 5) + "\n"
    ),
    "Qualtrics' questions alone": TEXT.replace("q2\n", "q2\nWer,Gruppe,Woche,1. Wie oft?,2. Warum?\n"),
    "UTF-16": TEXT.replace(",", "\t").encode("utf-16"),
    "UTF-16, high byte first": ("\ufeff" + TEXT).encode("utf-16-be"),
    "aligned columns": TABLE.fillna({"q2": -1}).to_string(index=False).replace("-1.0", "   ."),
    "write.table": WRITE_TABLE,
    "write.table with tabs": WRITE_TABLE.replace(" ", "\t"),
    "write.table with decimal commas": WRITE_TABLE.replace(".", ","),
    "write.table with commas": WRITE_TABLE.replace(" ", ","),
    "R": '"id","arm","week","q1","q2"\n"007","None",0,0,0\n"007","None",1.5,1,NA\n"7","NA",0,2,3\n"7","NA",12,3,2\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_ways_to_save_a_text_file(opened, form):
    found = opened(FORMS[form])
    assert_frame_equal(found, TABLE)


def test_na_is_a_gap_in_text_only_where_the_file_writes_its_gaps_so(opened):
    content = "arm,q\nNA,1\nDrug,NA\n"
    assert opened(content).arm.isna().tolist() == [True, False]
    assert opened(content, na=[]).arm.tolist() == ["NA", "Drug"]
    assert opened("arm,q\n-,1\nDrug,-\n", na="-").isna().to_numpy().tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("n_rows", [1, 9000])
def test_other_encodings_must_be_named(opened, encoding, n_rows):
    content = ("arm,q\n" + "Drug,0\n" * n_rows + "Placébo,1\n").encode(encoding)
    with pytest.raises(LongirtError, match="encoding="):
        opened(content)
    assert opened(content, encoding=encoding).arm.iloc[-1] == "Placébo"


def test_plain_letters_in_utf_16_without_its_mark_are_refused(opened):
    """Those bytes are valid UTF-8 too."""
    with pytest.raises(LongirtError, match="encoding="):
        opened(TEXT.encode("utf-16-be"))


def test_decimals_or_thousands(opened):
    for content in "id;x\n1;1.234\n", 'id,x\n1,"1,234"\n':
        with pytest.raises(LongirtError, match=r"'x'.*234.*decimal="):
            opened(content)
    assert opened("id;x\n1;1.234\n", decimal=",").x.item() == 1234
    assert opened("id;x;y\n1;1.234;0,5\n").x.item() == 1234
    assert opened("id,x\n1,1.234\n").x.item() == 1.234
    assert opened("id;x\n1;1.234,5\n2;1 000\n").x.tolist() == [1234.5, 1000]


def test_long_columns_of_distinct_numbers(opened):
    table = pd.DataFrame({"id": [*map(str, range(100, 299)), "007"], "x": np.random.default_rng(0).normal(size=200)})
    table.loc[150, "x"] = np.nan
    assert_frame_equal(opened(table.to_csv(index=False)), table, check_exact=True)


def test_types_of_columns(opened):
    found = opened(
        "id,record,week,site,date,done\n1.1,12345678901234567,04,1,2024-01-31,TRUE\n"
        "1.10,12345678901234568,12,2,2024-02-01,FALSE\n",
        text="site",
        numbers="week",
    )
    assert found.iloc[1].tolist() == ["1.10", "12345678901234568", 12, "2", pd.Timestamp("2024-02-01"), False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,q1", "no rows"),
        ("id,q1\n\n", "no rows"),
        ("1,2,3\n4,5,6\n", "header="),
        (TEXT + "8,NA,0", "Line 6 has 3 cells"),
        (TEXT + "8,NA,0,1,2,3\n", "Line 6 has 6 cells"),
        (TEXT + "Total,,,6,5\n", "'Total'"),
        ('"id","q"\n"1",5,\n"2",6,\n', "names 2 columns"),
        ("id\tq\nP1\t0\t1\nP2\t1\t1\n", "names 2 columns"),
        ("q1,q2\n1,0,1\n2,1,1\n", "names 2 columns"),
        ('id,note\n1,"open\n2,b\n3,c\n', "quotation mark"),
    ],
)
def test_broken_text_files(opened, content, message):
    with pytest.raises(LongirtError, match=message):
        opened(content)


@pytest.mark.parametrize("suffix", ["xlsx", "sav", "dta", "xpt", "sas7bdat", "parquet", "rds", "pdf"])
def test_absent_and_damaged_files(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    with pytest.raises(LongirtError, match="no file"):
        read(path)
    path.write_text(TEXT)
    with pytest.raises(LongirtError, match=f"data.{suffix} is not"):
        read(path)


WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "parquet": lambda table, path: table.set_index("id").to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats(tmp_path, suffix):
    WRITERS[suffix](TABLE, tmp_path / f"data.{suffix}")
    assert_frame_equal(read(tmp_path / f"data.{suffix}"), TABLE)


def test_spss_labels_and_declared_missing_codes(tmp_path):
    table = pd.DataFrame({"arm": [2, 1, 1, 2], "q1": [0, 1, 2, 9], "q2": [0, 1, 98, 1]})
    labels = {"arm": {1: "Placebo", 2: "Drug"}, "q1": WORDS | {9: "Refused"}, "q2": WORDS}
    missing = {"q1": [9], "q2": [{"lo": 90, "hi": 99}]}
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges=missing)
    found = read(tmp_path / "a.sav", labelled="arm")
    coding = code_responses(found, ["q1", "q2"])
    assert coding.labels == (tuple(WORDS.values()),) * 2
    assert coding.encode(found).T.tolist() == [[0, 1, 2, -1], [0, 1, -1, 1]]
    assert (found.arm.iloc[0], list(found.arm.cat.categories)) == ("Drug", ["Placebo", "Drug"])


def test_variable_labels_word_the_items(tmp_path):
    pyreadstat.write_sav(TABLE, tmp_path / "a.sav", column_labels={"q1": "Low mood"})
    assert read(tmp_path / "a.sav").attrs == {"item_labels": {"q1": "Low mood"}}


def test_a_label_does_not_make_a_stray_code_a_category(tmp_path):
    table = pd.DataFrame({"q1": [0, 1, 2, 9]})
    pyreadstat.write_dta(table, tmp_path / "a.dta", variable_value_labels={"q1": WORDS | {9: "Refused"}})
    found = read(tmp_path / "a.dta")
    with pytest.raises(LongirtError, match=r"missing=\[9\]"):
        code_responses(found, ["q1"])
    assert code_responses(found, ["q1"], missing="refused").labels == (tuple(WORDS.values()),)


def test_sheets(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        TABLE.iloc[:2].to_excel(book, sheet_name="first", index=False)
        TABLE.iloc[2:].to_excel(book, sheet_name="second", index=False)
    with pytest.raises(LongirtError, match=r"'first', 'second'.*sheet="):
        read(path)
    with pytest.raises(LongirtError, match="no sheet named 'third'"):
        read(path, sheet="third")
    assert_frame_equal(read(path, sheet="first"), TABLE.iloc[:2])
    stacked = read(path, sheet=["first", "second"])
    assert stacked.pop("sheet").tolist() == ["first", "first", "second", "second"]
    assert_frame_equal(stacked, TABLE)


def test_what_a_sheet_shows_is_what_is_read(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in ["id", "dose", "q1"], [7, 1.234, 0], [None, "0,5", 1]:
        sheet.append(row)
    sheet["A2"].number_format = "000"
    sheet.merge_cells("A2:A3")
    sheet["C1048576"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").to_numpy().tolist() == [["007", 1.234, 0], ["007", 0.5, 1]]
    sheet["C3"] = "=C2+1"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(LongirtError, match=r"C3.*never calculated"):
        read(tmp_path / "a.xlsx")


def test_redcap_constants(opened):
    content = "record,redcap_event_name,arm,q1\n1,enrol,Drug,\n1,week_4,,2\n2,week_4,,1\n2,enrol,Placebo,0\n"
    assert opened(content).arm.isna().sum() == 2
    assert opened(content, fill="arm").arm.tolist() == ["Drug", "Drug", "Placebo", "Placebo"]
    with pytest.raises(LongirtError, match=r"'q1' has more than one value for 1 person \(2\)"):
        opened(content, fill="q1")
    assert opened("id,q\n1,0\n,1\n2,0\n", fill="id", person="id").id.tolist() == [1, 1, 2]


def test_the_redcap_example(shared):
    data = read(shared / "data" / "redcap_longitudinal_demo.csv", fill=["age", "sex"])
    items = ["pmq1", "pmq2", "pmq3", "pmq4"]
    assert data.age.tolist() == [31] * 6 + [4] * 6 + [9] * 6
    assert code_responses(data, items, categories=range(5)).encode(data)[1].tolist() == [2, 2, 1, 1]


def test_the_redcap_recipe_gives_each_event_its_time(shared, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    recipe = manual.split("### REDCap")[1].split("```py")[1].split("longirt.describe")[0]
    monkeypatch.chdir(shared / "data")
    exec(recipe, names := {"longirt": longirt})
    answered = names["data"].dropna(subset=["pmq1", "pmq2", "pmq3", "pmq4"], how="all")
    assert answered.groupby("study_id").day.agg(list).to_dict() == {
        100: [0, 7, 14, 21],
        220: [0, 7, 14, 21],
        304: [0, 7],
    }


def test_spaces_in_the_name_of_a_single_column(opened):
    assert opened("total score\n1\n2\n").to_dict("list") == {"total score": [1, 2]}


def test_write_table_with_row_names_escapes_and_no_quotes(opened):
    found = opened('"note" "q"\n"Ann" "said \\"no\\", twice" 1\n"Bo" NA 2\n', "a.txt")
    assert found.fillna("").to_numpy().tolist() == [["Ann", 'said "no", twice', 1], ["Bo", "", 2]]
    for sep in " \t":
        assert opened("id q\n1 7 0\n2 8 3\n".replace(" ", sep), "a.txt").to_dict("list") == {"id": [7, 8], "q": [0, 3]}


@pytest.mark.parametrize(
    "content",
    [
        "StartDate,Q1,Q2\n開始日,気分,理由\n2024-01-31 10:00:00,Often,Never\n2024-02-01 11:00:00,Never,Often\n",
        "ResponseId,Q1\nID de réponse,Humeur\nR_1a,Often\nR_2b,Never\n",
        "V1,V8,Q1,Q2\nResponseID,StartDate,Mood,\nR_1a,1/31/2024 10:00,1,a\nR_2b,2/1/2024 9:00 PM,2,b\n",
    ],
)
def test_two_header_rows_in_any_language(opened, content):
    assert opened(content).Q1.tolist() in (["Often", "Never"], [1, 2])


def test_a_first_person_who_gave_no_numbers_is_no_header(opened):
    assert len(opened("id,q1,q2\nP1,refused,absent\nP2,1,2\n")) == 2
    assert len(opened("id,q1,q2\nAnn,refused,refused\nBo,1,2\n")) == 2


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(opened, monkeypatch, suffix, module):
    packed = module.compress(TEXT.encode())
    assert_frame_equal(opened(packed, f"a.csv.{suffix}"), TABLE)
    with pytest.raises(LongirtError, match="cut short"):
        opened(packed[:-10], f"a.csv.{suffix}")
    monkeypatch.setattr("longirt.data.files.packing.MAX_UNPACKED_BYTES", 20)
    with pytest.raises(LongirtError, match="unpacks to over"):
        opened(packed, f"a.csv.{suffix}")


def edited_workbook(path, *edits):
    """TABLE in a workbook, with pieces of its XML replaced."""
    TABLE.to_excel(path, index=False, engine="openpyxl")
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, xml in parts.items():
            for old, new in edits:
                xml = xml.replace(old, new)
            book.writestr(name, xml)
    return path


def test_a_strict_workbook(tmp_path):
    path = edited_workbook(
        tmp_path / "a.xlsx",
        ("schemas.openxmlformats.org/spreadsheetml/2006/main", "purl.oclc.org/ooxml/spreadsheetml/main"),
        (
            "schemas.openxmlformats.org/officeDocument/2006/relationships",
            "purl.oclc.org/ooxml/officeDocument/relationships",
        ),
        ("<workbook ", '<workbook conformance="strict" '),
    )
    assert_frame_equal(read(path), TABLE)


@pytest.mark.parametrize("kind", ["merged", "formatted"])
def test_a_sheet_that_reaches_the_last_row_is_read_quickly(tmp_path, kind):
    if kind == "merged":
        end = '</sheetData><mergeCells count="1"><mergeCell ref="G1:XFD1048576"/></mergeCells>'
    else:
        end = "".join(f'<row r="{row}"><c r="A{row}" s="0"/></row>' for row in range(6, 2**20 + 1)) + "</sheetData>"
    path = edited_workbook(tmp_path / "a.xlsx", ("</sheetData>", end))
    start = time.process_time()
    assert_frame_equal(read(path), TABLE)
    assert time.process_time() - start < 2


def test_values_scattered_over_a_vast_sheet(tmp_path):
    book = openpyxl.Workbook()
    for number in range(1, 3300):
        book.active.cell(number, number, 1)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(LongirtError, match="limit is 10,000,000 cells"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("suffix", "display", "day", "origin"),
    [("sav", "DATE11", 86_400, "1582-10-14"), ("dta", "%td", 1, "1960-01-01"), ("xpt", "DATE9", 1, "1960-01-01")],
)
@pytest.mark.parametrize("stray", [1e7, -1e7, 1e20])
def test_one_date_out_of_range(tmp_path, suffix, display, day, origin, stray):
    path = tmp_path / f"a.{suffix}"
    days = (np.datetime64("2024-01-31") - np.datetime64(origin)).astype(int)
    table = pd.DataFrame({"seen": np.array([days, stray, np.nan]) * day, "q": [0, 1, 2]})
    WRITERS[suffix](table, path, variable_format={"seen": display})
    found = read(path)
    assert pd.Timestamp(found.seen[0]) == pd.Timestamp("2024-01-31")
    assert (found.seen.isna().tolist(), found.q.tolist()) == ([False, False, True], [0, 1, 2])


def test_r_files(tmp_path):
    table = TABLE.astype({"id": object, "arm": object})
    rdata.write_rds(tmp_path / "a.rds", table)
    assert_frame_equal(read(tmp_path / "a.rds"), TABLE)
    rdata.write_rda(tmp_path / "a.RData", {"trial": table, "seed": 1})
    assert_frame_equal(read(tmp_path / "a.RData"), TABLE)
    rdata.write_rda(tmp_path / "a.rda", {"trial": table, "pilot": table[:2]})
    with pytest.raises(LongirtError, match=r"'trial', 'pilot'.*sheet="):
        read(tmp_path / "a.rda")
    assert len(read(tmp_path / "a.rda", sheet="pilot")) == 2
    rdata.write_rds(tmp_path / "a.rds", np.arange(3.0))
    with pytest.raises(LongirtError, match="no data frame"):
        read(tmp_path / "a.rds")


def r_vector(values, **attributes):
    """A vector in R's text serialization. A list of lists of lines is a list of vectors."""
    kind = {int: 13, float: 14, str: 16, list: 19}[type(values[0])]
    lines = [kind + 512 * bool(attributes) + 256 * ("class" in attributes), len(values)]
    for value in values:
        lines += (
            [262153, len(value), value] if kind == 16 else value if kind == 19 else ["NA" if value is None else value]
        )
    for name, value in attributes.items():
        lines += [1026, 1, 262153, len(name), name, *value]
    return lines + [254] * bool(attributes)


def test_classes_of_r(opened):
    def of_class(*names, **attributes):
        return {"class": r_vector(names), **attributes}

    visits = r_vector(["pre", "post"])
    labels = r_vector([0.0, 1.0, 9.0], names=r_vector(["No", "Yes", "Refused"]))
    columns = {
        "ordered": r_vector([2, 1, None], **of_class("ordered", "factor", levels=visits)),
        "factor": r_vector([2, 1, None], **of_class("factor", levels=visits)),
        "date": r_vector([19753.0, 0.0, None], **of_class("Date")),
        "q": r_vector(
            [1.0, 0.0, 9.0],
            **of_class("haven_labelled_spss", "haven_labelled", labels=labels, na_values=r_vector([9.0])),
        ),
        "n": r_vector([3, 4, None]),
    }
    about = {"names": r_vector(list(columns)), "row.names": r_vector([1, 2, 3])}
    lines = ["A", 2, 262400, 131840, *r_vector(list(columns.values()), **of_class("tbl_df", "data.frame", **about))]
    found = opened("".join(f"{line}\n" for line in lines), "a.rds")
    assert found.iloc[0].tolist() == ["post", "post", pd.Timestamp("2024-01-31"), 1, 3]
    assert found.iloc[2].isna().all()
    assert (found["ordered"].cat.ordered, found["factor"].cat.ordered) == (True, False)
    assert found.attrs == {"value_labels": {"q": {0: "No", 1: "Yes"}}}
