"""Migration from format 1, which identifies a training by Parquet bytes and has no model version."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from knowtrace.data.encoded import get_data_paths, get_file_signatures

PARQUET_WRITER = b"parquet-cpp-arrow version 27.0.0"  # the releases that wrote format 1 pinned this version
FOOTER_TRAILER_BYTES = 8  # a Parquet file ends with the length of its footer and the magic number
STATUS_BY_NOTE = {
    "": "trained",
    "not run": "not_run",
    "not applicable: the source has no question ids": "needs_questions",
}


def upgrade_result(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate the JSON content of a result file without reading the data, whose hash therefore stays the byte hash."""
    return content | {"format": 2, "rows": [_upgrade_row(row) for row in content["rows"]]}


def _upgrade_row(row: dict[str, Any]) -> dict[str, Any]:
    """Format 1 encoded the table, the variant and the grid values in one string, such as `choice/rank=5 cap=1`."""
    table, _, variant = row["variant"].partition("/")
    records = [
        record | {"training": _drop_cache_path(record["training"]) | {"model_version": 1}} for record in row["folds"]
    ]
    settings = records[0]["training"]["settings"] if records and row["split"] == "valid" else {}
    return {
        "table": table,
        "variant": variant,
        "grid": {name: settings[name] for name in re.findall(r"(?:^| )(\w+)=", variant) if name in settings},
        "split": row["split"],
        "status": STATUS_BY_NOTE[row["note"]],
        "records": records,
    }


def downgrade_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """The identity that `upgrade_result` gives a format-1 record of the training `identity`."""
    return _drop_cache_path(identity) | {"data_hash": compute_byte_hash(identity["dataset"])}


def _drop_cache_path(identity: dict[str, Any]) -> dict[str, Any]:
    """`vectors_file` contains a cache key, which in format 1 was a hash of source bytes."""
    return identity | {"departures": {k: v for k, v in identity["departures"].items() if k != "vectors_file"}}


def compute_byte_hash(dataset: str) -> str:
    return _hash_files(dataset, get_file_signatures(dataset))


@cache
def _hash_files(dataset: str, file_signatures: tuple[object, ...]) -> str:
    return hashlib.sha256("".join(map(_hash_parquet_file, get_data_paths(dataset).values())).encode()).hexdigest()


def _hash_parquet_file(path: Path) -> str:
    """With `PARQUET_WRITER` in the footer, so that the same table from a later pyarrow still matches."""
    content, metadata = path.read_bytes(), pq.read_metadata(path)
    footer_start = len(content) - FOOTER_TRAILER_BYTES - metadata.serialized_size
    digest = hashlib.sha256(memoryview(content)[:footer_start])
    digest.update(content[footer_start:].replace(metadata.created_by.encode(), PARQUET_WRITER))
    return digest.hexdigest()
