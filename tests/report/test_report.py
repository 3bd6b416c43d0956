"""The report's tables and files, from synthetic result files."""

import csv
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from report_support import make_record, score_signal, write_study

from knowtrace.core.files import read_json
from knowtrace.experiments.results import Status
from knowtrace.report.cells import label_short_columns
from knowtrace.report.document import Cell, Heading, Picture, Table
from knowtrace.report.figures import comparison, variants
from knowtrace.report.files import write_report
from knowtrace.report.formats import latex
from knowtrace.report.page import make_page
from knowtrace.report.paired import group_comparable
from knowtrace.report.sections import statistics

SPECIAL_LABELS = [
    "<script>alert(1)</script> &amp; (<b>)",
    r"\input{/nowhere} $x^2_ 100% #1 ~{",
    "=1+1",
    "[a](b) *c* `d` | e",
    "[1pt] Łódź 日本",
]


@pytest.fixture(autouse=True)
def _in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def figures(monkeypatch):
    """Each figure by name. They are built but not rasterised, which would take most of a test's time."""
    figures: dict[str, Figure] = {}

    def keep_figure(figure, name, caption):
        figures[name] = figure
        return Picture(name, b"", caption)

    for module in (comparison, variants):
        monkeypatch.setattr(module, "make_picture", keep_figure)
    return figures


@pytest.fixture
def make_tables(figures):
    return lambda results: {block.name: block for block in make_page(results) if isinstance(block, Table)}


def read_csv(name):
    return list(csv.DictReader(Path("reports", name).read_text().splitlines()))


def get_column(table, index):
    """The cells of one column, by their row's id."""
    return {row[0].identifier or row[0].text: row[index] for row in table.cells[1:]}


def list_bold(table, index):
    return [name for name, cell in get_column(table, index).items() if cell.bold]


def test_one_fold_is_never_ranked_against_several(make_tables, figures):
    cells = {
        "bkt": [make_record(1, 0.5), make_record(2, 0.5, hit_epoch_limit=True)],
        "dkt": [make_record(1, 0.97), make_record(2, 0.97)],
        "akt": [make_record(1, 1.5)],
        "kqn": [make_record(1, 1.5)],
        "sakt": Status.NOT_RUN,
    }
    tables = make_tables(write_study(cells))
    assert list_bold(tables["auc"], 1) == list_bold(tables["leaderboard"], 2) == ["dkt"]
    assert list_bold(tables["auc-fold-1"], 1) == list_bold(tables["leaderboard-first-fold"], 2) == ["akt", "kqn"]
    assert get_column(tables["auc"], 1)["akt"].text[6:] == "‡"
    ranking = get_column(tables["leaderboard"], 2)
    assert list(ranking) == ["dkt", "bkt", "akt", "kqn", "sakt"]
    assert (ranking["bkt"].text[6:], ranking["akt"].text, ranking["sakt"].text) == ("***†", "fold 1 only", "not run")
    assert [cell.text for cell in get_column(tables["leaderboard"], 1).values()] == ["20"] * 4 + ["not run"]
    assert [label.get_text() for label in figures["intervals"].axes[0].get_yticklabels()] == ["DKT", "BKT"]
    for expected in ("mean over folds 1, 2.", "Source: published", "cpu in float32", "†"):
        assert expected in tables["leaderboard"].caption


def test_the_leaderboard_does_not_favour_a_model_that_ran_only_where_gaps_are_small(make_tables):
    def make_cells(**signals):
        return {model: [make_record(1, signal)] if signal else Status.NOT_RUN for model, signal in signals.items()}

    wide_gaps = write_study(make_cells(dkt=2, bkt=0.5, kqn=None), dataset="assist15")
    results = write_study(make_cells(dkt=1, bkt=0.9, kqn=0.52))
    results = replace(results, entries=results.entries + wide_gaps.entries)
    assert list(get_column(make_tables(results)["leaderboard"], 2)) == ["dkt", "bkt", "kqn"]


def test_learning_curves_put_all_models_in_one_table_with_the_best_of_each_size_in_bold(make_tables, figures):
    signals = {"dkt": {100: 1.5, 30: 0.2}, "bkt": {100: 1, 30: 0.8}}
    ablations = {
        model: {"small": {f"{count} students": [make_record(1, signal)] for count, signal in by_count.items()}}
        for model, by_count in signals.items()
    }
    results = write_study({model: [make_record()] for model in signals}, ablations)
    entries = [
        replace(entry, row=entry.row.model_copy(update={"grid": {"training_students": int(entry.row.variant[:3])}}))
        for entry in results.select_section("ablation")
    ]
    tables = make_tables(replace(results, entries=results.select_section("main") + entries))
    table = tables["learning-curve-assist09"]
    assert table.header[1:] == ["30 students", "100 students"]
    assert (list_bold(table, 1), list_bold(table, 2)) == (["bkt"], ["dkt"])
    assert not [name for name in tables if name.startswith("ablation")]
    assert list(figures["learning-curves"].axes[0].lines[0].get_xdata()) == [30, 100]


def test_a_dataset_with_fewer_folds_than_another_is_labelled_where_cells_have_no_sd():
    one_fold = write_study({"dkt": [make_record(1)]}, dataset="assist15").entries
    entries = write_study({"dkt": [make_record(1), make_record(2)]}).entries + one_fold
    assert [str(label_short_columns(entries)(entry)) for entry in entries] == ["ASSIST09", "ASSIST15 (fold 1)"]


def test_seeds_are_averaged_within_folds_and_never_counted_as_folds(make_tables):
    records = [make_record(fold, 1 + 0.05 * seed, seed) for fold in (1, 2) for seed in range(3)]
    aucs = np.reshape([record.test.auc for record in records], (2, 3))
    expected = aucs.mean(), aucs.mean(1).std(ddof=1), aucs.mean(0).std(ddof=1)
    results = write_study({"dkt": records, "bkt": [make_record(fold, 0.9) for fold in (1, 2)]})
    tables = make_tables(results)
    assert get_column(tables["auc"], 1)["dkt"].text == "{:.4f} ± {:.4f} [± {:.4f}]".format(*expected)
    assert [row[3:5] + row[-1:] for row in tables["seeds"].rows] == [["1, 2", "3", f"{expected[2]:.4f}"]]
    write_report(results)
    row = read_csv("results.csv")[0]
    assert (row["folds"], row["seeds"], row["answers"]) == ("2", "3", "3600")
    assert [float(row[name]) for name in ("auc", "auc_sd", "auc_seed_sd")] == pytest.approx(expected, abs=1e-6)
    assert read_csv("statistics.csv")[1]["paired_folds"] == "2"
    metrics = read_json(Path("reports/metrics.json"))["assist09"]
    assert (metrics["dkt"]["seeds"], metrics["dkt"]["auc_seed_sd"]) == (3, float(row["auc_seed_sd"]))
    assert list(metrics["bkt"]) == ["auc", "log_loss"]


@pytest.mark.parametrize(
    ("gain", "seed_step", "verdict"),
    [
        (0.2, 0.01, "holds"),
        (-0.2, 0.01, "reversed"),
        (0.2, 0.1, "within noise"),
        (0, 0.0, "within noise"),
        (0.2, None, "needs more seeds to judge"),
    ],
)
def test_a_claim_must_exceed_the_noise_of_students_and_of_seeds(gain, seed_step, verdict, make_tables):
    layers = {f"{n} layers": [make_record(1, 1.0 + gain * bool(n), settings={"graph_layers": n})] for n in (0, 3)}
    ablations = {"layers": layers}
    if seed_step is not None:
        ablations["repeats"] = {f"run {n}": [make_record(1, 1.0 + n * seed_step, seed=n)] for n in range(3)}
    tables = make_tables(write_study({"gikt": Status.NOT_RUN}, {"gikt": ablations}))
    (row,) = tables["claims"].rows
    assert (row[0], row[2], row[-1]) == ("GIKT's graph layers help", "+0.0053ˢ", verdict)
    assert list_bold(tables["ablation-gikt-layers"], 1) == ["0 layers"] * (gain <= 0) + ["3 layers"] * (gain >= 0)
    assert "ablation-gikt-repeats" not in tables


def test_tables_of_one_name_for_different_models_are_not_compared():
    tables = {"choice": {"a": [make_record(1, 1.0)], "b": [make_record(1, 1.5)]}}
    results = write_study({"bkt": Status.NOT_RUN, "ktm": Status.NOT_RUN}, {"bkt": tables, "ktm": tables})
    groups = group_comparable(results.entries)
    assert [[entry.model.id for entry in group] for group in groups] == [["bkt"] * 2, ["ktm"] * 2]


def test_missing_question_ids_and_times_are_explained(make_tables):
    cells = {
        "dkt": [make_record()],
        "gikt": Status.NEEDS_QUESTIONS,
        "das3h": Status.NEEDS_TIMES,
        "lpkt": [make_record()],
    }
    tables = make_tables(write_study(cells, dataset="assist12", lacks_times=["lpkt"]))
    assert list(map(str, tables["gikt-table-2"].rows[1])) == ["GIKT", "n/a (0.7754ˢ§)"]
    assert "other students than those of ASSIST12 (20% subset)" in tables["gikt-table-2"].caption
    assert "assist12: {source: release}" in tables["gikt-table-2"].caption
    column = get_column(tables["auc"], 1)
    assert (column["das3h"].text, column["lpkt"].detail, column["dkt"].detail) == ("n/a", "no time", "")
    assert "needs question ids or times" in tables["auc"].caption


@pytest.mark.parametrize(
    ("dataset", "entry", "split", "label", "is_comparable"),
    [
        ("assist09", {}, {}, "ASSIST09", True),
        ("assist09", {"sample": 2000}, {}, "ASSIST09", True),  # more than its students
        ("assist09", {"sample": 1000, "label": "Mine"}, {}, "Mine (sample of 1,000)", False),
        ("assist09", {"sha256": {"train_ques.txt": "0" * 64}}, {}, "ASSIST09 (other files)", False),
        ("assist09", {}, {"seed": 1}, "ASSIST09 (split seed 1)", False),
        ("assist09", {}, {"by": "time"}, "ASSIST09 (split by time)", False),
        ("assist09", {"source": "own"}, {}, "assist09", False),
        ("assist15", {}, {"seed": 1}, "ASSIST15", True),  # its source has its own folds
        ("ednet", {}, {}, "EdNet (all 1,000 students)", False),
    ],
)
def test_a_changed_dataset_is_labelled_and_has_no_published_auc(dataset, entry, split, label, is_comparable):
    datasets = {dataset: {"source": "published"} | entry}
    (cell,) = write_study({"dkt": [make_record()]}, None, dataset, datasets=datasets, split={"seed": 0} | split).entries
    assert (cell.dataset.label, cell.published is not None) == (label, is_comparable)


def test_tables_and_figures_have_display_names_and_csv_files_have_ids(figures):
    models = {"dkt_plus": {}, "small": {"model": "dkt_plus"}, "dkt": {"model": "akt", "label": "_Ours"}}
    results = write_study({name: [make_record()] for name in models}, dataset="assist15", models=models)
    assert [entry.published is not None for entry in results.entries] == [True, False, False]
    write_report(results)
    labels = ["DKT+", "DKT+ (small)", "_Ours"]
    assert [text.get_text() for text in figures["calibration"].axes[0].get_legend().texts] == labels
    assert figures["time"].axes[0].get_title() == "ASSIST15"
    for name in ("results.md", "results.html", "tables/auc.tex", "statistics.md"):
        text = Path("reports", name).read_text()
        assert all(label in text for label in [*labels, "ASSIST15"])
        assert "_plus" not in text
    assert [(row["model"], *row) for row in read_csv("tables/auc.csv")] == [(x, "model", "assist15") for x in models]
    assert list(read_json(Path("reports/metrics.json"))["assist15"]) == list(models)


def test_a_record_that_predates_a_metric_is_marked_and_never_averaged_with_newer_ones(make_tables):
    new = score_signal(1, 1.0) | {"balanced_auc": 0.61, "multi_step": {"0.2": {"answers": 9, "auc": 0.62}}}
    old = {key: value for key, value in score_signal(1, 1.0).items() if key != "balanced_auc"} | {"slices": {}}
    by_model = {"dkt": (new, new), "bkt": (old, new), "akt": [new | {"balanced_auc": None}] * 2}
    cells = {model: [make_record(fold, scores=x) for fold, x in enumerate(by_model[model], 1)] for model in by_model}
    results = write_study(cells, evaluation={"multi_step": [0.2]})
    tables = make_tables(results)
    assert [cell.text for cell in get_column(tables["auc-balanced"], 1).values()] == ["0.6100", "not recorded", "n/a"]
    assert [row[1].text for row in tables["auc-multi-step-0_2"].rows] == ["0.6200", "not recorded", "0.6200"]
    (table,) = (block for block in statistics.make_blocks(results) if isinstance(block, Table))
    column = get_column(table, table.header.index("first encounters"))
    assert column["bkt"].text == "not recorded"
    assert column["dkt"].detail == str(2 * new["slices"]["first_encounters"]["answers"])
    write_report(results)
    rows = {row["model"]: row for row in read_csv("statistics.csv")}
    columns = ["balanced_auc", "auc_multi_step_0.2", "not_recorded"]
    assert [rows["dkt"][name] for name in columns] == ["0.61", "0.62", ""]
    missing = "balanced_auc auc_first_encounters auc_rare_questions auc_multi_step_0.2"
    assert [rows["bkt"][name] for name in columns] == ["", "", missing]


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.urls = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def special_report():
    """Each of `SPECIAL_LABELS` labels a variant and a model, and one a dataset whose id is also a column's name."""
    models = {f"m{index}": {"model": "dkt", "label": label} for index, label in enumerate(SPECIAL_LABELS)}
    results = write_study(
        {name: [make_record()] for name in models},
        {"m0": {"special": {label: [make_record()] for label in SPECIAL_LABELS}}},
        dataset="model",
        datasets={"model": {"source": "own", "label": SPECIAL_LABELS[1]}},
        models=models,
    )
    with pytest.warns(UserWarning, match="Glyph"):
        write_report(results)
    return Path("reports")


def test_labels_stay_text_and_the_page_is_self_contained(special_report):
    html = ParsedPage((special_report / "results.html").read_text())
    markdown = ParsedPage(MarkdownIt("js-default", {"html": True}).render((special_report / "results.md").read_text()))
    for page in (html, markdown):
        assert all(page.texts.count(label) >= 3 for label in SPECIAL_LABELS)
        assert not {"script", "b", "em", "code", "link"} & page.tags
    assert {url[0] if url[0] == "#" else url[:14] for url in html.urls} == {"#", "data:image/png"}
    variant_labels = [row["variant"] for row in read_csv("tables/ablation-m0-special.csv")]
    assert variant_labels == [f"'{label}" if label[0] == "=" else label for label in SPECIAL_LABELS]


def test_latex_escapes():
    assert latex.escape_text(SPECIAL_LABELS[1]) == (
        r"\textbackslash{}input\{/nowhere\} \$x\textasciicircum{}2\_ 100\% \#1 \textasciitilde{}\{"
    )
    assert latex.escape_text(SPECIAL_LABELS[4]) == "{[}1pt{]} Łódź (U+65E5)(U+672C)"
    assert latex.render_cell(Cell("0.8", "[5%]", bold=True)) == (
        r"\begin{tabular}[t]{@{}l@{}}\textbf{0.8}\\[-3pt]\scriptsize({[}5\%{]})\end{tabular}"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_with_any_text(special_report):
    characters = "".join(map(chr, range(0x400))) + "".join(latex.T1_CHARACTERS | {*latex.REPLACEMENTS})
    blocks = [Heading(2, "All"), Table("all", ["a"], [[character] for character in characters], "")]
    table, article = latex.render_files(blocks)["tables/all.tex"], special_report / "results.tex"
    article.write_text(article.read_text().replace(r"\end{document}", table + r"\end{document}"))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", article.name]
    process = subprocess.run(command, cwd=special_report, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
