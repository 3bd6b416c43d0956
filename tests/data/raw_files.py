"""Synthetic files in the publishers' formats, and their cleaning."""

import csv
import io
import zipfile

from knowtrace.config.params import DatasetParams
from knowtrace.data.clean import clean_dataset, write_clean_tables
from knowtrace.data.sources import find_source


def encode_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def make_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def clean_files(directory, dataset, source, *contents, sample=None):
    """Clean `contents` as the files of `source`. The `sha256` override disables the check of the row count.

    Returns the last block, which for these small files is the only one.
    """
    names = [file.name for file in find_source(dataset, DatasetParams(source=source)).files]
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in zip(names, contents, strict=True):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    params = DatasetParams(source=source, sample=sample, sha256=dict.fromkeys(names, "0" * 64))
    blocks = list(clean_dataset(find_source(dataset, params), directory, params, seed=0))
    statistics = write_clean_tables(blocks, directory / "clean")
    assert statistics["rows_read"] == statistics["answers"] + sum(statistics["rows_dropped"].values())
    return blocks[-1]


def list_answers(block):
    return block.answers.select("student", "question", "skills", "correct").rows()


def list_features(block):
    return {column.name: values.tolist() for column, values in block.features.items()}


def read_clean_bytes(directory):
    return {path.name: path.read_bytes() for path in (directory / "clean").iterdir()}
