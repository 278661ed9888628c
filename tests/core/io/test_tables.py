"""Files as people save them."""

import io
import json
from contextlib import suppress

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.errors import InputError
from equipoise.io.files import decode
from equipoise.io.tables import read_table

CLEAN = 'id,question,answer\n007,"Café, or ""tea""?",NA\n8,Two\u2028lines,1.10\n'
ROWS = [("007", 'Café, or "tea"?', "NA"), ("8", "Two\u2028lines", "1.10")]
RECORDS = [dict(zip(("id", "question", "answer"), row, strict=True)) for row in ROWS]


def workbook(*rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, shown in formats:
        book.active[cell].number_format = shown
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def parquet():
    pl.DataFrame(RECORDS).write_parquet(saved := io.BytesIO())
    return saved.getvalue()


JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\r\n\r\n" for record in RECORDS).replace('"1.10"', "1.10")
FORMS = {
    "clean.csv": CLEAN.encode(),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "wide.csv": CLEAN.encode("utf-16"),
    "unmarked.csv": CLEAN.encode("utf-16-le"),
    "crlf.csv": CLEAN.replace("\n", "\r\n").encode(),
    "title.csv": ("My questions,,\n\n" + CLEAN).encode(),
    "empty-rows.csv": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "header.csv": CLEAN.replace("id,question,answer", " ID , Question,ANSWER ").encode(),
    "semicolons.csv": 'sep=;\nid;question;answer\n007;"Café, or ""tea""?";NA\n8;Two\u2028lines;1,10\n'.encode(),
    "tabs.tsv": 'id\tquestion\tanswer\n007\tCafé, or "tea"?\tNA\n8\tTwo\u2028lines\t1.10\n'.encode(),
    "lines.jsonl": JSONL.encode("utf-8-sig"),
    "list.json": json.dumps({"data": RECORDS}, indent=1).encode(),
    "columns.parquet": parquet(),
    "book.xlsx": workbook(
        ["Title"],
        [],
        ["Id", "Question", "Answer"],
        [7, *ROWS[0][1:]],
        [8, ROWS[1][1], 1.1],
        formats=[("A4", "000"), ("C5", "0.00")],
    ),
}


@pytest.mark.parametrize("expect", [(), ("id",)])
@pytest.mark.parametrize("name", FORMS)
def test_each_saved_form_reads_as_the_clean_one(name, expect):
    table = read_table(FORMS[name], name, expect=expect)
    assert [(row["id"], row["question"], str(row["answer"])) for row in table.rows] == ROWS


@pytest.mark.parametrize(("text", "encoding"), [("“Café” €5", "cp1252"), ("Łódź", "cp1250"), ("Café", "mac_roman")])
def test_a_code_page_is_never_guessed(text, encoding):
    with pytest.raises(InputError, match=r"a\.csv, line 2: .* Save it as UTF-8"):
        read_table(f"id,q\n1,{text}\n".encode(encoding), "a.csv")


def test_a_file_that_a_run_froze_in_windows_1252_still_opens():
    assert read_table("id,q\n1,“Café” €5\n".encode("cp1252"), "a.csv", frozen=True).rows[0]["q"] == "“Café” €5"


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.35, "0%", "35%"),
        (0.07, "0%", "7%"),
        (0.355, "0%", "35.5%"),
        (-0.35, "0.00%;[Red]-0.00%", "-35.00%"),
        (12, "#,##0 %", "1200%"),
        (35, '0"%"', "35"),
        (35, "0\\%", "35"),
        (0.35, "General", "0.35"),
    ],
)
def test_a_percentage_in_a_workbook_is_read_as_it_is_shown(value, number_format, shown):
    content = workbook(["id", "answer"], ["a", value], formats=[("B2", number_format)])
    assert read_table(content, "a.xlsx").rows[0]["answer"] == shown


@given(st.text("ab1 +=()\\$°²×√α…“é日й😀"))
def test_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(f"sin 97° = {text}".encode(), "a.txt") == f"sin 97° = {text}"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"id;n\na;1,250\n", 'row 2: "1,250" in the column "n" could have a decimal comma'),
        ("a.csv", b"id,q\n1,a\n2,a,b\n3,c\n", "row 3: 3 cells under a header of 2"),
        ("a.csv", b'id,q\n1,"never closed\n2,b\n', "row 2: a quotation mark"),
        ("a.csv", b"id,q,Q\n1,a,b\n", 'the column "q" stands twice'),
        ("a.csv", "id,q\n1,Какой город?\n".encode("cp1251"), "Save it as UTF-8"),
        ("a.csv", "id,q\n1,中国的首都是哪里\n".encode("gbk"), "Save it as UTF-8"),
        ("a.csv", b"id,q\n", "no rows"),
        ("a.jsonl", b'{"a": 1}\n{"a": \n', "row 2: this is not valid JSON"),
        ("a.json", b"[" * 100_000, "nested over 100"),
        ("a.json", b'[{"a": ' + b"[" * 150 + b"]" * 150 + b"}]", "nested over 100"),
        ("a.csv", b"a," * 20_000 + b"\n1\n", "over the limit"),
        ("a.xlsx", b"PK\x03\x04 cut", "not a whole workbook"),
        ("a.xls", b"old", "not a known kind"),
    ],
)
def test_an_ambiguous_or_broken_file_is_named_with_its_cause(name, content, words):
    with pytest.raises(InputError) as caught:
        read_table(content, name)
    assert words in str(caught.value)


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(FORMS)),
    st.floats(0, 1),
    st.integers(0, 30),
    st.binary(max_size=6) | st.sampled_from([b'"', b";", b"\n", b"{"]),
)
def test_a_damaged_file_gives_a_table_or_our_own_error(name, where, cut, junk):
    at = int(where * len(FORMS[name]))
    with suppress(InputError):
        assert read_table(FORMS[name][:at] + junk + FORMS[name][at + cut :], name, expect=["id"]).rows


@pytest.mark.parametrize("others", ["2,5;7", "25;7,5", "25;7"])
def test_a_point_that_may_part_thousands_is_named_but_a_frozen_file_reads_as_it_did(others):
    content = f"id;answer;size\n1.100;10.080;3\n1.200;{others}\n".encode()
    with pytest.raises(InputError, match=r'row 2: "10.080" in the column "answer".*Write 10080'):
        read_table(content, "items.csv", as_typed=["id"])
    assert read_table(content, "items.csv", as_typed=["id"], frozen=True).rows[0]["answer"] == "10.080"


def test_a_point_is_decimal_where_other_numbers_show_it():
    assert read_table(b"id;answer\n1;3.142\n2;0.5\n", "items.csv").rows[0]["answer"] == "3.142"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("items.csv", "id;answer\n1;€10.080\n2;3,5\n", "Write 10080"),
        ("items.csv", "id;answer\n1;12,500%\n2;3,5%\n", 'row 2: "12,500%"'),
        ("items.tsv", "id\tanswer\n1\t1,250\n2\t3,5\n", 'row 2: "1,250"'),
        ("items.csv", 'id,answer\n1,10.080\n2,"3,5"\n', 'row 2: "10.080"'),
        ("items.txt", "| id | answer |\n|---|---|\n| 1 | 7 |\n", "Markdown table"),
        ("items.json", '{"id": {"0": 1, "1": 2}, "answer": {"0": 7, "1": 8}}', 'orient="records"'),
    ],
)
def test_a_file_that_would_be_misread_is_named_unless_it_is_frozen(name, text, words):
    with pytest.raises(InputError, match=words):
        read_table(text.encode(), name)
    assert read_table(text.encode(), name, frozen=True).rows
