"""Reading the result files that params.yaml lists. Other files in runs/results are ignored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from knowtrace.analyses.kqn_result import KQNResult, read_analyses
from knowtrace.config.params import Params
from knowtrace.core import layout
from knowtrace.experiments.results import Result, read_result
from knowtrace.report.entries import Entry, Section
from knowtrace.report.published import AUCBlock, PublishedAUC, find_published_auc, load_publications
from knowtrace.report.subjects import DatasetInfo, ModelInfo, describe_dataset, describe_model, describe_model_entry


@dataclass(frozen=True)
class Results:
    params: Params
    datasets: dict[str, DatasetInfo]
    entries: list[Entry]
    analyses: dict[str, tuple[KQNResult, list[Entry]]]  # by name, each with its part of `entries`

    def select_section(self, section: Section) -> list[Entry]:
        return [entry for entry in self.entries if entry.section == section]


def read_results(params: Params) -> Results:
    datasets = {name: describe_dataset(params, name) for name in params.datasets}
    models = {name: describe_model_entry(params, name) for name in params.models}
    entries, analyses, publications = [], {}, load_publications()
    for model in models.values():
        for dataset in params.train.datasets:
            result = _read_stage_result("train", dataset, model.id)
            (entry,) = _make_entries("main", result, datasets[dataset], model)
            entries.append(replace(entry, published=find_comparable_auc(publications.main, entry)))
    for name, ablation in params.ablations.items():
        result = _read_stage_result("ablate", name)
        for entry in _make_entries("ablation", result, datasets[ablation.dataset], models[ablation.model]):
            blocks = publications.ablations.get(ablation.model, {}).get(entry.row.table, [])
            entries.append(replace(entry, published=find_comparable_auc(blocks, entry, entry.row.variant)))
    for name, analysis in read_analyses(params).items():
        subject = analysis.rows[0].records[0].training
        analysis_entries = list(_make_entries("analysis", analysis, datasets[subject.dataset], models[subject.model]))
        analyses[name] = analysis, analysis_entries
        entries += analysis_entries
    for name, audit in params.audits.items():
        steps = _make_entries("audit", _read_stage_result("audit", name), datasets[audit.dataset], models[audit.model])
        for index, (entry, step) in enumerate(zip(steps, audit.steps, strict=True)):
            is_replica = step.replica and entry.is_trained and audit.replica != params.get_model_name(audit.model)
            # An audit's first step replicates the published AUC.
            published = find_comparable_auc(publications.main, entry) if index == 0 else None
            model = describe_model(audit.replica) if is_replica else entry.model
            entries.append(replace(entry, model=model, published=published))
    return Results(params, datasets, entries, analyses)


def find_comparable_auc(blocks: list[AUCBlock], entry: Entry, variant: str = "") -> PublishedAUC | None:
    """The published AUC of `variant` or else of the entry's model, unless params.yaml changed the dataset."""
    if not entry.dataset.is_comparable or entry.model.is_second_entry:
        return None
    return find_published_auc(blocks, variant or entry.model.id, entry.dataset.id)


def _read_stage_result(stage: str, *names: str) -> Result:
    return read_result(layout.get_result_path(stage, *names), Result)[0]


def _make_entries(section: Section, result: Result, dataset: DatasetInfo, model: ModelInfo) -> Iterator[Entry]:
    return (Entry(section, dataset, model, row, result.uses_questions, result.lacks_times) for row in result.rows)
