"""A file as people save it gives the clean file's answers, or a message that names the cause."""

import csv
import gzip
import json
import unicodedata
import zipfile

import polars as pl
import pytest
import xlsxwriter
from logs import format_csv, get_advice, make_context, make_synthetic_log, parse_log, read_answers

from knowtrace.core.errors import KnowtraceError
from knowtrace.data import csv_reader
from knowtrace.data.logs import limits
from knowtrace.data.logs.output import write_table

LOG = make_synthetic_log(students=4)
EXPECTED = LOG.drop("time").rows()
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)
TEXT = format_csv(SHUFFLED)
HEADER, BODY = TEXT.split("\r\n", 1)
SAVED_FILES = {
    "semicolons": format_csv(SHUFFLED, delimiter=";").encode(),
    "tabs in UTF-16": format_csv(SHUFFLED, delimiter="\t").encode("utf-16"),
    "bars": format_csv(SHUFFLED, delimiter="|").encode(),
    "cp1252": TEXT.encode("cp1252"),
    "a BOM": TEXT.encode("utf-8-sig"),
    "all quoted": format_csv(SHUFFLED, quoting=csv.QUOTE_ALL).encode(),
    "CR alone": format_csv(SHUFFLED, lineterminator="\r").encode(),
    "a title": f"Export of answers, by student\r\n\r\n{TEXT}".encode(),
    "a sep line": ("sep=;\n" + format_csv(SHUFFLED, delimiter=";")).encode(),
    "empty rows": TEXT.replace("\r\n", "\r\n,,,,\r\n\r\n  \r\n", 9).encode(),
    "a total row": f"{TEXT}Total,,,57,\r\n".encode(),
    "two exports": f"{TEXT}{TEXT}".encode(),
    "a separator after each row": f"{HEADER}\n{BODY.replace('\r\n', ',\n')}".encode(),
    "a separator after the header": f"{HEADER},\n{BODY}".encode(),
    "other names": format_csv(SHUFFLED, [" User ID", "problem_id", "Skill Name", "CORRECT", "timestamp"]).encode(),
    "decomposed accents": unicodedata.normalize("NFD", TEXT).replace(", 2", ",\xa02").encode(),
    "spaces": format_csv(SHUFFLED.select((" " + pl.all().cast(pl.String) + " ").name.keep())).encode(),
    "multi-line notes": format_csv(SHUFFLED.with_columns(note=pl.lit('a "b"\nc, d, e, f, g, h, i\nj'))).encode(),
    "quotes inside a field": TEXT.replace("\r\n", ',5" nail\r\n').encode(),
}


def write_file(directory, content, name="log.csv"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.mark.parametrize("variant", SAVED_FILES)
def test_delimited_files(variant, tmp_path):
    assert read_answers(write_file(tmp_path, SAVED_FILES[variant])) == EXPECTED


def test_typed_and_compressed_files(tmp_path):
    typed = SHUFFLED.with_columns(pl.col("time").str.to_datetime(), pl.col("correct") == 1)
    with_lists = typed.with_columns(pl.col("skills").str.split(";"))
    with_lists.write_parquet(tmp_path / "log[1].parquet")
    with_lists.write_ndjson(tmp_path / "log.jsonl")
    with_lists.write_json(tmp_path / "log.json")
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "About this export")
        (sheet := workbook.add_worksheet("Log")).write(0, 0, "Answers")
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))  # formatted, but empty
        typed.write_excel(workbook, sheet, position="B3")
    write_file(tmp_path, gzip.compress(TEXT.encode()), "log.csv.gz")
    write_file(tmp_path, gzip.compress(with_lists.write_ndjson().encode()), "log.jsonl.GZ")
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        for name, content in {"a/log.csv": TEXT, "a/README.txt": "x", "__MACOSX/a/._log.csv": "x"}.items():
            archive.writestr(name, content)
    assert [read_answers(file) == EXPECTED for file in tmp_path.iterdir()] == [True] * 7


@pytest.mark.parametrize(
    ("encoding", "skills"),
    [
        ("utf-8", ["7×8", "12÷3", "5−2"]),
        ("gbk", ["分数加法", "小数乘法", "解方程", "三角形的面积"]),
        ("cp1250", ["ułamki dziesiętne", "część wspólna", "równania"]),
        ("cp1252", ["Brüche kürzen", "Größen", "Flächen"]),
    ],
)
def test_names_are_read_as_written(encoding, skills, tmp_path):
    log = pl.DataFrame({"student": "a", "skills": skills * 30, "correct": [0, 1, 1, 0, 1] * 6 * len(skills)})
    path = write_file(tmp_path, format_csv(log).encode(encoding))
    assert set(parse_log(path, copies="none").answers["skills"]) == set(skills)


def test_an_encoding_can_be_given_and_a_model_remembers_it(tmp_path):
    path = write_file(tmp_path, "student,skill,correct\na,κλάσματα,1\n".encode("cp1253"))
    assert read_answers(path, encoding="cp1253") == [("a", None, "κλάσματα", 1)]
    training = make_context(path, encoding="cp1253")
    assert read_answers(path, training=training) == [("a", None, "κλάσματα", 1)]
    with pytest.raises(KnowtraceError, match=r"not valid utf-8.*--encoding"):
        parse_log(path, encoding="utf-8")
    path.write_text("student,skill,correct\na,κλάσματα,1\n", encoding="utf-8")
    assert read_answers(path, training=training) == [("a", None, "κλάσματα", 1)]


@pytest.mark.parametrize("column", [0, 1, 3])
@pytest.mark.parametrize("later_value", ["x", '"y', 'y"', '"y"'])
def test_a_stray_quote_is_reported_with_its_line(column, later_value, tmp_path):
    rows = [["student", "question", "correct", "note"], *([f"s{i}", f"q{i}", "1", "ok"] for i in range(9))]
    rows[3][column], rows[7][column] = '"not sure', later_value
    path = write_file(tmp_path, "Title\n" + "".join(",".join(row) + "\r\n" for row in rows))
    with pytest.raises(KnowtraceError, match="the quote on line 5 is not closed"):
        parse_log(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("student,question,correct\n", "no rows"),
        ("who,question,correct\na,q,1", r"no student column.*'who'.*\n.*--columns student=NAME"),
        ("student,correct\na,1", "no question or skills column"),
        ("student,question\na,q", "no correct column"),
        ("student,question,correct,Correct\na,q,1,0", "two columns like"),
        ("student,question,correct,correct\na,q,1,0", "two columns like"),
        ("student,question,correct\na,q,1\n\nb,q", "truncated or malformed: line 4 has 2 fields"),
        ("student,question,correct\na,q,1\nb,q,1,1\nc,q,1\n", "line 3 has 4 fields"),
        ("student,question,correct\na,q,1\nb,q,hint", "data row 2: correct is 'hint'"),
        ("student,question,correct\n1.23457E+11,q,1", "a spreadsheet has rounded"),
        ("student,question,correct,time\na,q,1,1.7E+12", "a spreadsheet has rounded"),
        ("student,question,correct,time\na,q,1,2026-01-01\na,q,1,soon", "data row 2: time is 'soon'"),
        ("student,question,correct,time\na,q,1,17\na,q,1,soon", "data row 2: time is 'soon'"),
        ("student,question,correct\na,q,", "no usable rows"),
        (f"student,question,correct\na,{'q' * 3000},1", "the limit is 2,000"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
    ids=lambda value: str(value[-30:]),
)
def test_an_invalid_file(content, cause, tmp_path):
    with pytest.raises(KnowtraceError, match=cause):
        parse_log(write_file(tmp_path, content))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "xlsx", "zip", "csv.gz"])
def test_a_file_that_is_not_what_its_name_says(suffix, tmp_path):
    with pytest.raises(KnowtraceError, match=rf"log\.{suffix}.* not (a )?valid"):
        parse_log(write_file(tmp_path, SAVED_FILES["bars"], f"log.{suffix}"))


def test_json_with_nan_mixed_types_and_nested_fields(tmp_path):
    records = [
        {"who": {"key": "a"}, "item": {"id": 1}, "skills": float("nan"), "correct": True},
        {"who": {"key": "a"}, "item": {"id": "x"}, "skills": ["k", "l"], "correct": 0},
    ]
    path = write_file(tmp_path, "".join(json.dumps(record) + "\n" for record in records), "log.jsonl")
    with pytest.raises(KnowtraceError, match=r"'who\.key'.*\n.*--columns student=NAME"):
        parse_log(path)
    assert read_answers(path, columns={"student": "who.key"}) == [("a", "1", None, 1), ("a", "x", "k;l", 0)]
    write_file(tmp_path, path.read_text() + '{"who": \n', "log.jsonl")
    with pytest.raises(KnowtraceError, match="line 4, is not valid JSON"):
        parse_log(path)


def test_a_workbook_with_several_logs_or_a_stray_cell(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as workbook:
        LOG.write_excel(workbook, "Class A")
        LOG.head(3).drop("time").write_excel(workbook, "Class B")
    advice = get_advice(path, "more than one sheet")
    assert [read_answers(path, **options) for options in advice] == [EXPECTED, EXPECTED[:3]]
    assert read_answers(path, training=make_context(path, **advice[0])) == EXPECTED
    with xlsxwriter.Workbook(path) as workbook:
        LOG.write_excel(workbook, "Log")
        workbook.add_worksheet("Notes").write("XFD1048576", "x")
    (options,) = get_advice(path, "'Notes' reaches to column XFD and row 1048576")
    assert read_answers(path, **options) == EXPECTED


@pytest.mark.parametrize("quantity", limits.LIMITS)
def test_every_limit_is_enforced(quantity, tmp_path, monkeypatch):
    path = tmp_path / "log.xlsx" if "sheet" in quantity else write_file(tmp_path, TEXT)
    if "sheet" in quantity:
        LOG.write_excel(path)
    monkeypatch.setitem(limits.LIMITS, quantity, 1)
    with pytest.raises(KnowtraceError, match=f"{quantity}; the limit is 1"):
        parse_log(path)


def test_limits_are_checked_before_the_rows_are_parsed(tmp_path, monkeypatch):
    path = write_file(tmp_path, SAVED_FILES["multi-line notes"].rstrip())
    monkeypatch.setitem(limits.LIMITS, "rows", LOG.height)
    assert read_answers(path) == EXPECTED
    monkeypatch.setitem(limits.LIMITS, "rows", LOG.height - 1)
    monkeypatch.delattr(csv_reader, "read_rows")
    with pytest.raises(KnowtraceError, match=f"has {LOG.height} rows"):
        parse_log(path)
    monkeypatch.setitem(limits.LIMITS, "bytes", 10**4)
    with pytest.raises(KnowtraceError, match=r"unpacked.* bytes; the limit is 10,000"):
        parse_log(write_file(tmp_path, gzip.compress(b"a,q,1\n" * 10**4), "log.csv.gz"))


def test_a_spreadsheet_runs_nothing_in_our_csv_and_we_read_it_back_whole(tmp_path):
    table = pl.DataFrame({"student": ["=1+1", "@a", "-x", "-1.5", "'=kept", "+1"], "=question": "q", "correct": 1})
    write_table(table, tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows[1:]] == ["'=1+1", "'@a", "'-x", "-1.5", "''=kept", "+1"]
    assert rows[0][1] == "'=question"
    assert parse_log(tmp_path / "out.csv").table["student"].equals(table["student"])
