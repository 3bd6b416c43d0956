import random
from datetime import datetime

import polars as pl
import pytest
from raw_files import clean_files, encode_csv, list_answers, list_features, make_zip, read_clean_bytes

from knowtrace.config.params import DatasetParams
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.clean import clean_dataset
from knowtrace.data.folds import rank_students
from knowtrace.data.readers import ednet
from knowtrace.data.sources import find_source

HEADER09 = [
    "order_id",
    "user_id",
    "problem_id",
    "original",
    "correct",
    "skill_id",
    "skill_name",
    "answer_text",
    "opportunity",
]
CORRECTED = [
    [10, 7, 51, 1, 0, 1, "Área, (net)", "½ é", 2],
    [10, 7, 51, 1, 0, 13, "Median", "½ é", 1],
    [9, 7, 50, 1, 1, 1, "Área, (net)", 'a "quote"', 1],
    [100, 7, 52, 0, 1, 13, "Median", "scaffolding", 2],
    [101, 7, 54, 1, 1, 173, "", "a skill with no name", 1],
    [11, 7, 53, 1, 1, "", "", "no skill", 1],
    [12, 8, 50, 1, 1, 1, "Área, (net)", "too few answers", 1],
]
CLEAN09 = [
    ("7", "50", ["1"], 1),
    ("7", "51", ["1", "13"], 0),
    ("7", "52", ["13"], 1),
    ("7", "54", ["173"], 1),
]

HEADER12 = ["problem_log_id", "skill", "problem_id", "user_id", "start_time", "correct", "actions", "skill_id"]
ACTIONS = '--- \n- - start\n  - 1,2\n  - "quoted"\n'
ROWS12 = [
    [5, "Área", 30, 1, "2012-10-09 11:01:52.5", 1, ACTIONS, 54],
    [10, "Área", 21, 1, "2012-10-09 11:01:52", 0, ACTIONS, 54],
    [9, "", 20, 1, "2012-10-09 11:01:52", 1, ACTIONS, 8],
    [6, "", 40, 1, "2012-09-01 08:00:00", 1, ACTIONS, ""],
    [7, "Área", 20, 2, "2012-09-01 08:00:00", 0.25, ACTIONS, 54],
    [8, "Área", 21, 2, "2012-09-01 08:00:01", 1, ACTIONS, 54],
    [11, "Área", 30, 2, "2012-09-01 08:00:02", 0, ACTIONS, 54],
    [12, "Área", 30, 3, "2012-09-01 08:00:02", 0, ACTIONS, 54],
]
HEADER15 = ["user_id", "log_id", "sequence_id", "correct"]
ROWS15 = [[1, 10, 7014, 0], [1, 9, 7014, 1], [1, 11, 7196, 0.99], [2, 12, 7196, 1]]
HEADER17 = ["studentId", "AveCorrect", "action_num", "skill", "problemId", "startTime", "correct", "isSTEM"]
ROWS17 = [
    [8, 0.4, 10, "área", 5, 1096470301, 1, ""],
    [8, 0.4, 9, "noskill", 5, 1096470301, 0, ""],
    [8, 0.4, 11, "área", 6, 1096470200, 0, ""],
]
HEADER_STATICS = [
    *["Row", "Anon Student Id", "Problem Hierarchy", "Problem Name", "Step Name", "First Transaction Time"],
    *["Step Duration (sec)", "First Attempt", "KC (F2011)"],
]
ROWS_STATICS = [
    [10, "Stu_a", "unit 1, module 2", "p1", "b é", "2011/9/21 17:35", ".", "incorrect", "x~~y"],
    [9, "Stu_a", "unit 1, module 2", "p1", "a", "2011/9/21 17:35", 2.5, "correct", ""],
    [1, "Stu_a", "unit 1, module 2", "p2", "a", "2011/10/1 9:05", 2.5, "correct", ""],
    [2, "Stu_a", "unit 1, module 2", "p2", "b é", "2011/10/1 9:06", 2.5, "hint", ""],
    [3, "Stu_a", "unit 1, module 2", "p2", "c", ".", 2.5, "correct", ""],
]
TABLES = {
    "assist09": (HEADER09, CORRECTED),
    "assist12": (HEADER12, ROWS12),
    "assist15": (HEADER15, ROWS15),
    "assist17": (HEADER17, ROWS17),
    "statics11": (HEADER_STATICS, ROWS_STATICS),
}


def pack_release(dataset, content):
    return make_zip({"data.csv": content, "__MACOSX/._data.csv": "x"}) if dataset == "assist12" else content


def clean_release(directory, dataset, header=None, rows=None, **dialect):
    content = encode_csv([header or TABLES[dataset][0], *(rows or TABLES[dataset][1])], **dialect)
    return clean_files(directory, dataset, "release", pack_release(dataset, content))


def test_the_three_versions_of_assist09_clean_to_one_table(tmp_path):
    original = CORRECTED + [[*CORRECTED[0][:-1], opportunity] for opportunity in range(3, 48)]
    collapsed = [[*CORRECTED[0][:5], "1_13", *CORRECTED[0][6:]], *CORRECTED[2:]]
    versions = {
        "release_corrected": [HEADER09, *CORRECTED],
        "release_original": [HEADER09, *original],
        "release": [["", *HEADER09], *([index, *row] for index, row in enumerate(collapsed))],
    }
    blocks = {
        name: clean_files(tmp_path / name, "assist09", name, encode_csv(rows, "latin-1"))
        for name, rows in versions.items()
    }
    assert list_answers(blocks["release"]) == CLEAN09
    assert blocks["release"].skills["name"].to_list() == ["Área, (net)", "Median", "173"]
    assert blocks["release_original"].dropped_counts == {
        "no_skill": 1,
        "duplicate": 45,
        "same_answer_under_another_skill": 1,
        "student_with_too_few_answers": 1,
    }
    assert all(read_clean_bytes(tmp_path / name) == read_clean_bytes(tmp_path / "release") for name in versions)


def test_the_akt_form_of_assist09_keeps_named_skills_and_short_students(tmp_path):
    block = clean_files(tmp_path, "assist09_akt", "release", encode_csv([HEADER09, *CORRECTED], "latin-1"))
    assert list_answers(block) == [*CLEAN09[:3], ("8", "50", ["1"], 1)]


def test_rows_of_one_assist09_answer_must_agree(tmp_path):
    with pytest.raises(KnowtraceError, match="order_id 9 disagree"):
        clean_release(tmp_path, "assist09", rows=[*CORRECTED, [9, 7, 50, 1, 0, 13, "Median", "", 1]])


def test_assist12(tmp_path):
    block = clean_release(tmp_path, "assist12")
    assert list_answers(block) == [
        *[("1", "20", ["8"], 1), ("1", "21", ["54"], 0), ("1", "30", ["54"], 1)],
        *[("2", "21", ["54"], 1), ("2", "30", ["54"], 0)],  # three answers before partial credit is dropped
    ]
    assert block.answers["time"][2] == datetime(2012, 10, 9, 11, 1, 52, 500_000)
    assert block.dropped_counts == {"no_skill": 1, "student_with_too_few_answers": 1, "partial_credit": 1}


def test_assist15(tmp_path):
    assert list_answers(clean_release(tmp_path, "assist15")) == [
        ("1", None, ["7014"], 1),
        ("1", None, ["7014"], 0),
        ("2", None, ["7196"], 1),
    ]


@pytest.mark.parametrize("student_column", ["studentId", "ITEST_id"])
def test_assist17(tmp_path, student_column):
    block = clean_release(tmp_path, "assist17", header=[student_column, *HEADER17[1:]])
    assert list_answers(block) == [("8", "6", ["área"], 0), ("8", "5", ["noskill"], 0), ("8", "5", ["área"], 1)]
    assert block.answers["time"][0] == datetime(2004, 9, 29, 15, 3, 20)


def test_statics(tmp_path):
    block = clean_release(tmp_path, "statics11")
    items = [("p1 / a", 1), ("p1 / b é", 0), ("p2 / a", 1)]
    assert list_answers(block) == [("Stu_a", item, [item], correct) for item, correct in items]
    assert block.dropped_counts == {"hint": 1, "no_time": 1}


@pytest.mark.parametrize(
    ("dataset", "duration_column", "expected"),
    [
        ("assist09", "ms_first_response", {"duration": [1, 0.5, 1.5, 2]}),
        (
            "assist12",
            "ms_first_response",
            {"gap": [0, 0, 0.5, 0, 1], "hidden_gap": [0] * 5, "duration": [1, 0.5, 0, 2.5, 3]},
        ),
        ("assist15", "ms_first_response", {}),
        ("assist17", "timeTaken", {"gap": [0, 101, 0], "hidden_gap": [0] * 3, "duration": [1000, 500, 0]}),
        ("statics11", "Duration", {"gap": [0, 0, 833_400], "hidden_gap": [0] * 3}),
    ],
)
def test_a_release_gives_its_times_and_durations(tmp_path, dataset, duration_column, expected):
    header, rows = TABLES[dataset]
    rows = [[*row, 500 * index or -7] for index, row in enumerate(rows)]
    assert list_features(clean_release(tmp_path, dataset, [*header, duration_column], rows)) == expected


@pytest.fixture(scope="module")
def expected_bytes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    for dataset in TABLES:
        clean_release(directory / dataset, dataset)
    return {dataset: read_clean_bytes(directory / dataset) for dataset in TABLES}


@pytest.mark.parametrize("dataset", TABLES)
def test_shuffled_rows_give_the_same_bytes(tmp_path, dataset, expected_bytes):
    for seed in range(3):
        rows = TABLES[dataset][1]
        clean_release(tmp_path / "shuffled", dataset, rows=random.Random(seed).sample(rows, len(rows)))
        assert read_clean_bytes(tmp_path / "shuffled") == expected_bytes[dataset]


@pytest.mark.parametrize("dataset", ["assist09", "assist15", "assist17", "statics11"])
@pytest.mark.parametrize(
    "dialect",
    [
        *({"encoding": encoding} for encoding in ("utf-8-sig", "latin-1", "utf-16")),
        *({"delimiter": separator} for separator in "\t;"),
        *({"lineterminator": ending} for ending in ("\n", "\r", "\r\n\r\n", "\n  \n")),
        {"quoting": 1},
    ],
    ids=str,
)
def test_a_file_in_another_dialect_gives_the_same_bytes(tmp_path, dataset, dialect, expected_bytes):
    clean_release(tmp_path / "saved", dataset, **dialect)
    assert read_clean_bytes(tmp_path / "saved") == expected_bytes[dataset]


@pytest.mark.parametrize("dataset", TABLES)
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content.splitlines(keepends=True)[0], "no rows"),
        (lambda content: content + b"1,2", "truncated or malformed"),
        (lambda content: b"name,age\nx,3\n", "lacks the column"),
        (lambda content: bytes(range(256)) * 9, "not a text file|lacks the column"),
    ],
)
def test_an_invalid_file_is_named_with_its_cause(tmp_path, dataset, corrupt, cause):
    name = find_source(dataset, DatasetParams(source="release")).files[0].name
    content = corrupt(encode_csv([TABLES[dataset][0], *TABLES[dataset][1]]))
    with pytest.raises(KnowtraceError, match=f"{name}.*({cause})"):
        clean_files(tmp_path, dataset, "release", pack_release(dataset, content))
    assert not (tmp_path / "clean").exists()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([1, 20, 7014, "yes"], "data row 5: correct is 'yes', not a number from 0 to 1"),
        ([1, 20, 7014, 2], "data row 5: correct is '2'"),
        ([1, 20, 7014, "nan"], "data row 5: correct is 'nan'"),
        ([1, "1.6E+08", 7014, 1], "data row 5: log_id is '1.6E\\+08', not a whole number"),
        (["", 20, 7014, 1], "data row 5: user_id is missing"),
    ],
)
def test_an_invalid_value_is_named_with_its_row(tmp_path, row, cause):
    with pytest.raises(KnowtraceError, match=cause):
        clean_release(tmp_path, "assist15", rows=[*ROWS15, row])


def test_a_truncated_zip_is_rejected(tmp_path):
    with pytest.raises(KnowtraceError, match=r"final\.zip is truncated"):
        clean_files(tmp_path, "assist12", "release", pack_release("assist12", encode_csv([HEADER12, *ROWS12]))[:-30])


def test_a_file_without_a_known_hash_must_have_all_its_rows(tmp_path):
    clean_release(tmp_path, "statics11")
    params = DatasetParams(source="release")
    with pytest.raises(KnowtraceError, match=r"2011F\.csv is truncated.* 5 rows, not 194,947"):
        list(clean_dataset(find_source("statics11", params), tmp_path, params, seed=0))


KEY = "question_id,bundle_id,correct_answer,tags\nq1,b1,b,2;10;2\nq2,b2,a,-1\n"
CONTENTS = make_zip({"contents/questions.csv": KEY, "__MACOSX/contents/._questions.csv": "x"})
LOG_HEADER = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
LOG = LOG_HEADER + "3000,3,q1,c,1\n1000,1,q2,a,1\n1000,1,q1,b,1\n2000,2,q2,,1\n"
SHORT_LOG = LOG_HEADER + "1000,1,q2,a,1\n1000,1,q1,,1\n2000,2,q1,a,1"


def test_ednet(tmp_path):
    logs = {
        "KT1/": "",
        "KT1/u1.csv": "\ufeff" + LOG.replace("\n", "\r\n"),
        "KT1/u2.csv": SHORT_LOG,
        "__MACOSX/KT1/._u1.csv": "x",
    }
    block = clean_files(tmp_path, "ednet", "release", make_zip(logs), CONTENTS)
    assert list_answers(block) == [
        ("u1", "q2", ["-1"], 1),
        ("u1", "q1", ["10", "2"], 1),
        ("u1", "q1", ["10", "2"], 0),
    ]
    assert block.dropped_counts == {"no_answer": 2, "student_with_too_few_answers": 2}


def test_an_ednet_bundle_reveals_its_time_only_after_its_last_answer(tmp_path):
    log = LOG_HEADER + "0,1,q1,a,5000\n60000,2,q2,a,20000\n61000,2,q1,a,20000\n2000000,3,q1,a,\n"
    block = clean_files(tmp_path, "ednet", "release", make_zip({"KT1/u1.csv": log}), CONTENTS)
    assert list_features(block) == {"gap": [0, 0, 0, 1939], "hidden_gap": [0, 0, 61, 0], "duration": [5, 0, 20, 0]}


def test_ednet_in_blocks_gives_the_tables_of_one_block(tmp_path, monkeypatch):
    logs = {
        f"KT1/u{number}.csv": SHORT_LOG if number < 12 else LOG for number in range(30)
    }  # some blocks have no usable student
    clean_files(tmp_path / "whole", "ednet", "release", make_zip(logs), CONTENTS)
    monkeypatch.setattr(ednet, "STUDENTS_PER_BLOCK", 2)
    assert clean_files(tmp_path / "blocks", "ednet", "release", make_zip(logs), CONTENTS).students.height < 3
    for table in ("answers", "features", "students", "skills"):
        whole, blocks = (pl.read_parquet(tmp_path / mode / f"clean/{table}.parquet") for mode in ("whole", "blocks"))
        assert whole.equals(blocks)
        assert whole.height == {"answers": 54, "features": 54, "students": 18, "skills": 3}[table]


def test_ednet_reads_only_the_students_that_its_sample_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(ednet, "STUDENTS_PER_BLOCK", 4)
    order = rank_students([f"u{number}" for number in range(40)], seed=0)
    logs = dict.fromkeys(order[:8], LOG) | {order[1]: SHORT_LOG} | dict.fromkeys(order[8:], "never read")
    archive = make_zip({f"KT1/{student}.csv": logs[student] for student in sorted(logs)})
    block = clean_files(tmp_path, "ednet", "release", archive, CONTENTS, sample=4)
    assert set(block.students["student"]) == {order[0], *order[2:5]}


@pytest.mark.parametrize(
    ("logs", "cause"),
    [
        ({"KT1/u1.csv": ""}, r"KT1\.zip: KT1/u1\.csv does not start with"),
        ({"KT1/u1.csv": LOG + "4000,4"}, r"KT1\.zip is truncated or malformed.*u1"),
        ({"KT1/u1.csv": LOG + "4000,4,q9,a,1"}, r"Contents\.zip .* no entry for question_id q9"),
        ({"other.txt": "x"}, r"KT1\.zip is the wrong file"),
    ],
)
def test_an_invalid_ednet_archive(tmp_path, logs, cause):
    with pytest.raises(KnowtraceError, match=cause):
        clean_files(tmp_path, "ednet", "release", make_zip(logs), CONTENTS)
