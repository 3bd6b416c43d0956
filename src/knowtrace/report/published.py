"""The papers' AUCs, tables, claims and names, from pipeline/published.yaml."""

from dataclasses import dataclass
from functools import cache

from knowtrace.config.validation import StrictModel, parse_model
from knowtrace.core import layout
from knowtrace.core.files import read_yaml


class PaperDataset(StrictModel):
    """published.yaml describes the fields."""

    source: str = ""
    counts: dict[str, int] = {}
    subsets: dict[str, str] = {}
    fixed_folds: list[str] = []
    caveats: dict[str, str] = {}
    sample: int | None = None


class PaperTable(StrictModel):
    title: str
    datasets: list[str]
    models: list[str]


class Claim(StrictModel):
    """That the variant `with_part` of an ablation table has a higher AUC than the variant `without`."""

    claim: str
    model: str
    table: str
    with_part: str
    without: str


class AUCBlock(StrictModel):
    source: str
    where: str
    second_hand: bool = False
    approximate: bool = False
    datasets: list[str]
    rows: dict[str, list[float | None]]  # by model or variant, with one AUC for each of `datasets`


class Publications(StrictModel):
    sources: dict[str, str]
    model_names: dict[str, str]
    dataset_names: dict[str, str]
    datasets: dict[str, PaperDataset]
    main_tables: dict[str, PaperTable]
    claims: list[Claim]
    main: list[AUCBlock]
    leak_free: list[AUCBlock]
    ablations: dict[str, dict[str, list[AUCBlock]]]  # by model, then by table


@dataclass(frozen=True)
class PublishedAUC:
    auc: float
    citation: str
    location: str  # in the cited source, such as "Table 2"
    second_hand: bool
    approximate: bool


@cache
def load_publications() -> Publications:
    path = layout.PIPELINE / "published.yaml"
    return parse_model(Publications, read_yaml(path), path)


def find_published_auc(blocks: list[AUCBlock], row_name: str, dataset: str) -> PublishedAUC | None:
    """The first AUC in `blocks` for the model or variant `row_name` on `dataset`."""
    for block in blocks:
        if auc := dict(zip(block.datasets, block.rows.get(row_name, []), strict=False)).get(dataset):
            citation = load_publications().sources[block.source]
            return PublishedAUC(auc, citation, block.where, block.second_hand, block.approximate)
    return None
