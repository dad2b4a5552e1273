import csv

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from longirt import LongirtError
from longirt.data.files import read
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


@pytest.fixture
def opened(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return write_and_read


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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("n_rows", [1, 9000])
def test_other_encodings_must_be_named(opened, encoding, n_rows):
    content = ("arm,q\n" + "Drug,0\n" * n_rows + "Placébo,1\n").encode(encoding)
    with pytest.raises(LongirtError, match="encoding="):
        opened(content)
    assert opened(content, encoding=encoding).arm.iloc[-1] == "Placébo"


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
        ("q1,q2\n1,0,1\n2,1,1\n", "names 2 columns"),
        ('id,note\n1,"open\n2,b\n3,c\n', "quotation mark"),
    ],
)
def test_broken_text_files(opened, content, message):
    with pytest.raises(LongirtError, match=message):
        opened(content)


@pytest.mark.parametrize("suffix", ["xlsx", "sav", "dta", "xpt", "sas7bdat", "parquet", "pdf"])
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
