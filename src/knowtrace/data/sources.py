"""Where each dataset comes from, as pipeline/sources.yaml lists it."""

from functools import cache

from knowtrace.config.params import DatasetParams
from knowtrace.config.validation import StrictModel
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_yaml

SIMULATED, OWN = "simulated", "own"


class SourceFile(StrictModel):
    name: str
    size: int | None = None
    sha256: str | None = None
    url: str | None = None
    rows: int | None = None  # checked where no hash is known


class Source(StrictModel):
    reader: str  # module:function, under knowtrace.data.readers
    files: list[SourceFile]
    min_answers: int
    terms: str
    page: str = ""
    sign_up: bool = False


@cache
def _read_manifest() -> dict:
    return read_yaml(layout.PIPELINE / "sources.yaml")


def find_source(dataset: str, params: DatasetParams) -> Source:
    """The source that `params` select for `dataset`, with the user's `sha256` overrides applied."""
    if params.source == SIMULATED:
        terms = "These students are simulated. No terms apply, and no figure from them describes real people."
        return Source(reader="simulated:read_answers", files=[], min_answers=1, terms=terms)
    if params.source == OWN:
        terms = "This log is your own. It stays in data/, which git ignores."
        return Source(reader="own:read_answers", files=[SourceFile(name=params.file)], min_answers=1, terms=terms)
    location, datasets = f"{layout.PARAMS}: datasets.{dataset}", _read_manifest()["datasets"]
    if dataset not in datasets:
        raise KnowtraceError(f"{location}: unknown dataset; the datasets are {', '.join(datasets)}")
    entry = datasets[dataset]
    if params.source not in entry["sources"]:
        raise KnowtraceError(f"{location}.source: {params.source} is not one of {', '.join(entry['sources'])}")
    source_entry = entry["sources"][params.source]
    files = {file["name"]: SourceFile(**file) for file in source_entry["files"]}
    for name, digest in params.sha256.items():
        if name not in files:
            raise KnowtraceError(f"{location}.sha256: {name} is not one of this source's files ({', '.join(files)})")
        files[name] = SourceFile(name=name, url=files[name].url, sha256=digest)
    return Source(
        reader=source_entry["reader"],
        files=list(files.values()),
        min_answers=entry["min_answers"],
        **_read_manifest()["publishers"][entry["publisher"]],
    )
