"""The models and datasets of a report: their display names, and how they differ from the papers'."""

from dataclasses import dataclass

from pydantic import BaseModel

from knowtrace.config.params import Params
from knowtrace.core import layout
from knowtrace.core.files import read_json
from knowtrace.data.sources import OWN, SIMULATED
from knowtrace.report.document import Cell
from knowtrace.report.published import PaperDataset, load_publications


@dataclass(frozen=True)
class ModelInfo:
    id: str
    label: str
    is_second_entry: bool = False  # its entry names another model, so no published AUC applies to it

    @property
    def cell(self) -> Cell:
        return Cell(self.label, identifier=self.id)


@dataclass(frozen=True)
class DatasetInfo:
    id: str
    name: str
    source: str
    changes: tuple[str, ...] = ()  # each way in which it differs from the full dataset with the default split
    is_comparable: bool = False  # a public dataset that params.yaml leaves as the papers' study has it
    caveat: str = ""

    @property
    def cell(self) -> Cell:
        return Cell(self.name, "; ".join(self.changes), identifier=self.id)

    @property
    def label(self) -> str:
        return str(self.cell)


class DatasetStatistics(BaseModel):
    """The part of reports/datasets/NAME.json that the report shows."""

    students: int
    questions: int
    skills: int
    answers: int
    rows_read: int
    rows_dropped: dict[str, int]  # by reason
    paper: dict[str, int] = {}


def read_dataset_statistics(dataset: str) -> DatasetStatistics:
    return DatasetStatistics.model_validate(read_json(layout.get_statistics_path(dataset)))


def describe_model(name: str) -> ModelInfo:
    """A model that need not have an entry in `models`, such as an audit's replica."""
    return ModelInfo(name, load_publications().model_names.get(name, name))


def describe_model_entry(params: Params, entry_name: str) -> ModelInfo:
    model = describe_model(params.get_model_name(entry_name))
    is_second_entry = model.id != entry_name
    default_label = f"{model.label} ({entry_name})" if is_second_entry else model.label
    return ModelInfo(entry_name, params.models[entry_name].label or default_label, is_second_entry)


def describe_dataset(params: Params, dataset: str) -> DatasetInfo:
    entry, publications = params.datasets[dataset], load_publications()
    is_public = entry.source not in (OWN, SIMULATED)
    paper = publications.datasets.get(dataset, PaperDataset()) if is_public else PaperDataset()
    student_count = read_dataset_statistics(dataset).students
    sample = entry.sample if entry.sample == student_count else None  # a larger sample keeps every student
    is_split_by_time = params.split.by == "time"
    uses_split_seed = bool(sample) or not (is_split_by_time or entry.source in paper.fixed_folds)
    has_other_seed = is_public and uses_split_seed and params.split.seed != 0
    has_other_files = is_public and bool(entry.sha256)
    changes = [
        paper.subsets.get(entry.source),
        sample and f"sample of {sample:,}",
        paper.sample and not sample and f"all {student_count:,} students",
        has_other_files and "other files",
        has_other_seed and f"split seed {params.split.seed}",
        is_split_by_time and "split by time",
    ]
    is_changed = sample != paper.sample or has_other_files or has_other_seed or is_split_by_time
    return DatasetInfo(
        id=dataset,
        name=entry.label or (publications.dataset_names.get(dataset, dataset) if is_public else dataset),
        source=entry.source,
        changes=tuple(change for change in changes if isinstance(change, str)),
        is_comparable=is_public and not is_changed,
        caveat=paper.caveats.get(entry.source, ""),
    )
