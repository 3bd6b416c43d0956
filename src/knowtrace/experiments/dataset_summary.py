"""What a stage needs to know of its dataset, cached on disk because computing it means loading every answer."""

from knowtrace.core import layout
from knowtrace.core.files import compute_sha256, write_json
from knowtrace.data.encoded import compute_data_hash, get_file_signatures, has_questions, has_times
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.record_cache import read_cache_file
from knowtrace.experiments.records import StoredModel

SUMMARY_DIRECTORY = layout.TRAININGS / "_datasets"  # no dataset name starts with an underscore
LOADER_SOURCES = ["data/encoded.py", "data/columns.py"]


class DatasetSummary(StoredModel):
    signature: str  # changes whenever one of the dataset's files is rewritten, or the code that loads them changes
    data_hash: str
    has_questions: bool
    has_times: bool


def summarise_dataset(name: str) -> DatasetSummary:
    """The summary of the built dataset `name`, from the cache if its signature is current."""
    source_hashes = [compute_sha256(layout.PACKAGE / source) for source in LOADER_SOURCES]
    signature, path = compute_key([repr(get_file_signatures(name)), source_hashes]), SUMMARY_DIRECTORY / f"{name}.json"
    summary = read_cache_file(path, DatasetSummary)
    if summary is None or summary.signature != signature:
        summary = DatasetSummary(
            signature=signature,
            data_hash=compute_data_hash(name),
            has_questions=has_questions(name),
            has_times=has_times(name),
        )
        write_json(path, summary.to_json())
    return summary
