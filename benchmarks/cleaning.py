"""The stage `clean` on generated files with the format and size of the two largest releases. Needs 7 GB of disk."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import Selection, record_row, run_python
from knowtrace.config.params import DatasetParams
from knowtrace.core import layout
from knowtrace.core.files import read_json, read_yaml, write_atomically, write_text
from knowtrace.data.readers.ednet import HEADER
from knowtrace.data.sources import find_source

STUDY = Path("build/cleaning")
ASSIST12_ROWS, EDNET_STUDENTS, EDNET_MEAN_ROWS, EDNET_QUESTIONS = 6_123_270, 784_309, 122, 13_169
ASSIST12_FILLER = (
    "assignment_id assistment_id problem_type original bottom_hint hint_count attempt_count ms_first_response "
    "tutor_mode sequence_id student_class_id position type base_sequence_id teacher_id school_id overlap_time "
    "template_id answer_id answer_text first_action problemlogid frustrated confused concentrating bored"
)


def generate_assist12_blocks(generator: np.random.Generator) -> Iterator[pl.DataFrame]:
    """35 columns, 490 bytes and 14 lines a row, unsorted; over half have no skill, and a few have partial credit."""
    actions = '--- \n- - start\n  - {}\n  - "959522"\n' + '- - answer\n  - 9852\n  - true\n  - "some text, typed"\n' * 2
    for ids in np.array_split(generator.permutation(ASSIST12_ROWS), 60):
        ranges = {"user_id": 46_674, "problem_id": 180_000, "ms": 365 * 86_400_000, "permille": 1000}
        samples = pl.DataFrame(
            {name: generator.integers(upper_bound, size=len(ids)) for name, upper_bound in ranges.items()}
        )
        skill = pl.when(pl.col("problem_id") % 100 >= 56).then(pl.col("problem_id") % 265)
        time = pl.from_epoch(pl.col("ms") + 1_346_000_000_000, "ms").dt.strftime("%Y-%m-%d %H:%M:%S%.3f")
        yield samples.select(
            "user_id",
            "problem_id",
            problem_log_id=ids,
            skill=pl.format("Skill number {}", skill),
            skill_id=skill,
            start_time=time,
            end_time=time,
            correct=pl.when(pl.col("permille") == 0).then(0.5).otherwise(pl.col("permille") >= 300),
            actions=pl.format(actions + "- - end\n  - " + "x" * 95, "ms"),
            **{name: pl.col("problem_id") + 1000 * k for k, name in enumerate(ASSIST12_FILLER.split())},
        )


def write_assist12(archive: zipfile.ZipFile, generator: np.random.Generator) -> None:
    with archive.open("2012-2013-data-with-predictions-4-final.csv", "w", force_zip64=True) as member:
        for number, block in enumerate(generate_assist12_blocks(generator)):
            member.write(block.write_csv(include_header=number == 0).encode())


def write_ednet_logs(archive: zipfile.ZipFile, generator: np.random.Generator) -> None:
    """Each student's file is a run of one long log. Most are short, and a few have tens of thousands of rows."""
    lengths = np.minimum(generator.lognormal(0, 2.0, EDNET_STUDENTS), 3000)
    lengths = np.ceil(lengths / lengths.mean() * (EDNET_MEAN_ROWS - 0.5)).astype(int)
    times, questions = 1_500_000_000_000 + generator.integers(10**5, size=10**6).cumsum(), range(1, EDNET_QUESTIONS + 1)
    answers = generator.choice([*"abcd", ""], len(times), p=[0.249] * 4 + [0.004])
    rows = zip(times, generator.choice(questions, len(times)), answers, strict=True)
    lines = [f"\n{time},{n % 999},q{q},{a},{time % 60_000}".encode() for n, (time, q, a) in enumerate(rows)]
    for student, (length, start) in enumerate(zip(lengths, generator.integers(len(lines) - lengths), strict=True)):
        archive.writestr(f"KT1/u{student + 1}.csv", HEADER + b"".join(lines[start : start + length]) + b"\n")


def write_ednet_key(archive: zipfile.ZipFile, generator: np.random.Generator) -> None:
    tags = [";".join(map(str, generator.integers(189, size=generator.geometric(0.44)))) for _ in range(EDNET_QUESTIONS)]
    rows = "".join(f"q{number},a,{joined_tags}\n" for number, joined_tags in enumerate(tags, 1))
    archive.writestr("contents/questions.csv", "question_id,correct_answer,tags\n" + rows)


WRITERS = {"assist12": [write_assist12], "ednet": [write_ednet_logs, write_ednet_key]}
CASES = {"assist12": ("assist12", None), "ednet, 5,000 students": ("ednet", 5000), "ednet": ("ednet", None)}


def generate_release_files(dataset: str) -> list[Path]:
    """Files from an earlier run are kept."""
    files = find_source(dataset, DatasetParams(source="release")).files
    paths = [STUDY / layout.RAW / dataset / "release" / file.name for file in files]
    for path, write in zip(paths, WRITERS[dataset], strict=True):
        if not path.exists():
            with (
                write_atomically(path) as partial_path,
                zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                write(archive, np.random.default_rng(0))
    return paths


def measure_cleaning(case: str) -> None:
    dataset, sample = CASES[case]
    paths, params = generate_release_files(dataset), read_yaml(layout.PARAMS)
    hashes = {path.name: "0" * 64 for path in paths}
    params["datasets"][dataset] = {"source": "release", "sample": sample, "sha256": hashes}
    write_text(STUDY / layout.PARAMS, json.dumps(params))
    seconds, peak_gb = run_python("-m", "knowtrace.stages.clean", dataset, directory=STUDY)
    with zipfile.ZipFile(paths[0]) as archive:
        unpacked_gb = sum(member.file_size for member in archive.infolist()) / 1e9
    row_count = read_json(STUDY / layout.get_statistics_path(dataset))["rows_read"]
    record_row(
        "benchmarks/cleaning",
        {"input": case},
        unpacked_gb=unpacked_gb,
        rows_read=row_count,
        seconds=seconds,
        peak_gb=peak_gb,
    )


def run(_: Selection) -> None:
    for case in CASES:
        measure_cleaning(case)
