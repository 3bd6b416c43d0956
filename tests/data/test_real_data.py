"""The readers on real files, where these are in ../shared."""

import gzip

import polars as pl
import pytest
from raw_files import clean_files, list_answers, make_zip
from support import SHARED, needs_real_data

from knowtrace.config.params import DatasetParams, LogParseOptions
from knowtrace.data.clean import clean_dataset, write_clean_tables
from knowtrace.data.download import download_source
from knowtrace.data.logs.log import read_log
from knowtrace.data.sources import find_source

pytestmark = needs_real_data


def read_excerpt(name):
    return (SHARED / "formats" / name).read_bytes()


def clean_published(dataset, sample=None):
    params = DatasetParams(source="published", sample=sample)
    (block,) = clean_dataset(find_source(dataset, params), SHARED / "mirror" / dataset, params, seed=0)
    return block


@pytest.mark.parametrize(
    ("dataset", "counts"),
    [
        ("assist09", [3852, 17737, 123, 282619]),
        ("assist12", [5437, 0, 261, 532264]),
        ("ednet", [5000, 11923, 189, 643000]),
        ("assist09_akt", [4150, 16891, 110, 274556]),
        ("assist15", [19840, 0, 100, 683801]),
        ("assist17", [1705, 3162, 102, 941502]),
        ("statics11", [330, 1223, 1223, 186642]),
        ("dbe_kt22", [1214, 212, 93, 158224]),
    ],
)
def test_published_copies_match_their_hashes_and_counts(dataset, counts, tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_MIRROR", str(SHARED / "mirror"))
    download_source(dataset, find_source(dataset, DatasetParams(source="published")), tmp_path / "raw")
    statistics = write_clean_tables(
        [clean_published(dataset, 5000 if dataset == "ednet" else None)], tmp_path / "clean"
    )
    assert [statistics[key] for key in ("students", "questions", "skills", "answers")] == counts
    log = pl.read_parquet(tmp_path / "clean/answers.parquet")  # its retries must stay; in assist17, half of the rows
    assert read_log(log, LogParseOptions(), dataset).answers.height == counts[-1]


def test_a_real_log_keeps_its_rows():
    path = SHARED / "logs/assist17_first_attempts.tsv"
    assert read_log(path, LogParseOptions(), path).answers.height == 90_586


def test_the_assist09_release_gives_sequences_of_the_published_copy(tmp_path):
    def list_sequences(block):
        return [tuple(correct) for correct in block.answers.group_by("student").agg("correct")["correct"]]

    sequences = list_sequences(
        clean_files(tmp_path, "assist09", "release_corrected", read_excerpt("assist09/assistment_test15.csv"))
    )
    assert len(sequences) == 14
    assert set(sequences) <= set(list_sequences(clean_published("assist09")))


@pytest.mark.parametrize(
    ("dataset", "file", "row_count", "kept_count"),
    [
        ("assist09_akt", "assist09/assistments2009-skill-builders-corrected_1000.csv", 999, 999),
        ("assist12", "assist12/2012-2013-data-with-predictions-4-final.head5.csv", 5, 3),
        ("assist15", "assist15/2015_100_skill_builders_main_problems.head.csv", 123, 122),
        ("statics11", "statics11/AllData_student_step_2011F.head2.csv", 2, 2),
    ],
)
def test_excerpts(tmp_path, dataset, file, row_count, kept_count):
    content = make_zip({"data.csv": read_excerpt(file)}) if dataset == "assist12" else read_excerpt(file)
    block = clean_files(tmp_path, dataset, "release", content)
    assert (block.rows_read, block.answers.height) == (row_count, kept_count)


def test_the_assist17_header(tmp_path):
    header = read_excerpt("assist17/header.csv").strip()
    block = clean_files(tmp_path, "assist17", "release", header + b"\n" + b",".join([b"1"] * (header.count(b",") + 1)))
    assert list_answers(block) == [("1", "1", ["1"], 1)]


def test_ednet_students(tmp_path):
    contents = make_zip({"contents/questions.csv": read_excerpt("ednet/questions.csv")})
    block = clean_files(tmp_path, "ednet", "release", read_excerpt("ednet/KT1_rebuilt.zip"), contents)
    assert block.students.height == 10
    assert 0.55 < block.answers["correct"].mean() < 0.85  # a wrong key would give a quarter
    joined = make_zip({"KT1/u1.csv": gzip.decompress(read_excerpt("ednet/ednet_KT1.csv.gz"))})
    assert clean_files(tmp_path, "ednet", "release", joined, contents).dropped_counts["no_answer"] > 0
