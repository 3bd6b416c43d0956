import io

import numpy as np
import pytest
from raw_files import clean_files, list_answers, list_features

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.folds import assign_folds


def test_assist09_pools_its_files_and_joins_the_skills(tmp_path):
    block = clean_files(
        tmp_path,
        "assist09",
        "published",
        "0,9\r\n1,9\r\n1,8\r\n",
        "3\r\n0,1,0\r\n1,0,1\r\n",
        "3\n0,0,0\n0,0,0\n",
    )
    assert list_answers(block)[:4] == [
        ("0", "0", ["9"], 1),
        ("0", "1", ["8", "9"], 0),
        ("0", "0", ["9"], 1),
        ("1", "0", ["9"], 0),
    ]


def test_assist12_drops_partial_credit_and_short_students(tmp_path):
    block = clean_files(tmp_path, "assist12", "published", "2\n4,4\n1.0,1.0\n4\n4,5,5,6\n1.0,0.5,0.0,1.0\n")
    assert list_answers(block) == [("1", None, ["4"], 1), ("1", None, ["5"], 0), ("1", None, ["6"], 1)]
    assert block.dropped_counts == {"student_with_too_few_answers": 2, "partial_credit": 1}


def test_ednet_treats_equal_tag_sets_as_one(tmp_path):
    block = clean_files(
        tmp_path,
        "ednet",
        "published",
        *["3\n1,2,1\n7,8,7\n1,0,0\n"] * 6,
        "7\t2;1\n8\t1;2;2\n",
        "q5\t1\nq6\t2\n",
        sample=2,
    )
    assert [row[1:] for row in list_answers(block)[:2]] == [("q5", ["1", "2"], 1), ("q6", ["1", "2"], 0)]
    assert block.dropped_counts == {"student_not_in_sample": 12}


def make_akt_files():
    return [f"0,{100 - k}\n5,5,5,6\n1,2,2,2\n1,1,0,0\n" for k in range(5)] + ['{"Area ": 1, "Mean": 2}']


def test_assist09_akt_merges_a_questions_skills_and_keeps_retries(tmp_path):
    block = clean_files(tmp_path, "assist09_akt", "published", *make_akt_files())
    assert list_answers(block)[:3] == [("100", "5", ["1", "2"], 1), ("100", "5", ["2"], 0), ("100", "6", ["2"], 0)]
    assert block.skills["name"].to_list() == ["Area", "Mean"]


def test_assist17_keeps_every_row_and_the_published_folds(tmp_path):
    block = clean_files(tmp_path, "assist17", "published", *make_akt_files())
    assert block.dropped_counts == {}
    splits = {(fold, student): split for fold, student, split in assign_folds(block.students, seed=3).rows()}
    assert [splits[1, str(100 - k)] for k in range(5)] == ["test", "valid", "train", "train", "train"]
    assert [splits[5, str(100 - k)] for k in range(5)] == ["valid", "train", "train", "train", "test"]


def test_a_statics_item_is_question_and_skill(tmp_path):
    block = clean_files(tmp_path, "statics11", "published", *["1\n7\n1\n"] * 5, "qid\tqname\n7\tstep one\n")
    assert list_answers(block) == [(str(student), "7", ["7"], 1) for student in range(5)]
    assert block.skills.rows() == [("7", "step one", None)]


def test_dbe_kt22_merges_exact_copies_and_its_times_mark_submission(tmp_path):
    np.save(matrix := io.BytesIO(), np.array([[1, 0, 1], [0, 1, 0]]))
    log = "user_id,seq_len;question_seq,correctness_seq,time_seq\n7\n4\n0,0,0,1\n1,1,0,1\n100,100,130,9000\n"
    block = clean_files(tmp_path, "dbe_kt22", "published", log, matrix.getvalue())
    assert list_answers(block) == [("7", "0", ["0", "2"], 1), ("7", "0", ["0", "2"], 0), ("7", "1", ["1"], 1)]
    assert list_features(block) == {"gap": [0, 0, 8870], "hidden_gap": [0, 30, 0]}
    assert block.dropped_counts == {"duplicate": 1}
    with pytest.raises(KnowtraceError, match=r"data\.txt.* is truncated"):
        clean_files(tmp_path, "dbe_kt22", "published", log[:-6], matrix.getvalue())
    with pytest.raises(KnowtraceError, match=r"Q_table\.npy is truncated"):
        clean_files(tmp_path, "dbe_kt22", "published", log, matrix.getvalue()[:-8])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("3\n4,4,4\n", "truncated or malformed"),
        ("3\n4,4,4\n1,1", "line 1 has lines of unequal length"),
        ("4\n4,4,4\n1,1,1", "line 1 has lines of unequal length"),
        ("3\n4,x,4\n1,1,1", "skill is 'x'"),
        ("3\n4,4,4\n1,1,", "correct is missing"),
        ("3\n4,,4\n1,,1", "skill is missing"),
        ("1\n4\n1", "no usable answers"),
        (b"\x89PNG\xff", "malformed"),
    ],
)
def test_an_invalid_file_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(KnowtraceError, match=rf"test_skill\.txt.*{cause}"):
        clean_files(tmp_path, "assist12", "published", content)


def test_a_student_in_two_folds_is_rejected(tmp_path):
    files = make_akt_files()
    with pytest.raises(KnowtraceError, match=r"test2\.csv, line 1: student 100 occurs a second time"):
        clean_files(tmp_path, "assist17", "published", files[0], files[0], *files[2:])
