"""What does and does not invalidate a training, with the stages called in this process."""

import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from support import SERIAL, run_command

from knowtrace import plans
from knowtrace.analyses import kqn_cache
from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json, write_atomically
from knowtrace.core.source_hash import compute_source_hash
from knowtrace.data.encoded import compute_data_hash, get_data_paths, load_dataset
from knowtrace.experiments import dataset_summary
from knowtrace.experiments import training_run as training_module
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.dataset_summary import summarise_dataset
from knowtrace.experiments.results import Result, Status, read_result
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.models import list_custom_models, load_model
from knowtrace.stages import ablate, analyse_kqn, audit, plan, train

PARAMS = """\
datasets: {simulated: {source: simulated}}
split: {seed: 0}
train: {datasets: [simulated], folds: [1], seed: 0, max_epochs: 1, patience: 1}
models:
  ktm: {}
  dkt: {embedding: 4, hidden: [4]}
  kqn: {vector_size: 4, hidden: 4, mlp_hidden: 4}
ablations:
  ranks: {model: ktm, dataset: simulated, folds: [1], tables: {ranks: {split: valid, variants: {a: {}, b: {rank: 2}}}}}
audits: {}
kqn_analyses: {toy: {dataset: simulated, fold: 1, clusters: 2}}
gate: {tolerance: 0.005}
"""
CUSTOM_MODEL = """\
from knowtrace.models.base import Model

from ._tables import make_table


class SkillBias(Model):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.logits = make_table(catalogue.joint_skills)

    def forward(self, batch):
        return self.logits(batch.skill).squeeze(-1)
"""
HELPER = """\
from torch import nn

from . import _sizes


def make_table(row_count):
    return nn.Embedding(row_count, _sizes.WIDTH)
"""
CELL = layout.get_result_path("train", "simulated", "ktm")


@pytest.fixture(autouse=True)
def _in_study(simulated_directory, tmp_path, monkeypatch):
    shutil.copytree(simulated_directory / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    layout.PARAMS.write_text(PARAMS)


@pytest.fixture
def count_trainings(capsys):
    """Returns the number of trainings since the previous call."""
    return lambda: capsys.readouterr().out.count("validation AUC")


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def simulate_fresh_clone():
    """No cache, and then DVC's order: run `plan`, and delete each result before its stage."""
    shutil.rmtree(layout.TRAININGS)
    plan.main()
    shutil.rmtree(layout.RESULTS)


def read_cell(name):
    return read_result(layout.get_result_path("train", "simulated", name), Result)[0]


def describe_plans():
    return {stage: stage_plan.description for stage, stage_plan in plans.make_all_plans(read_params()).items()}


def find_changed_stages(before):
    return {stage for stage, description in describe_plans().items() if description != before[stage]}


def make_training(name="ktm"):
    model = load_model(name)
    return TrainingRun("simulated", 1, model, model.Settings(max_epochs=1))


@pytest.mark.parametrize("stored_format", [1, layout.RESULT_FORMAT])
def test_an_audits_unchecked_replica_never_enters_the_main_table(stored_format, count_trainings):
    replace_text(layout.PARAMS, "  ktm: {}\n", "  ktm: {}\n  atkt: &tiny {hidden: 4}\n  atkt_released: *tiny\n")
    entry = "{model: atkt, replica: atkt_released, dataset: simulated, fold: 1, steps: [{label: a, replica: true}]}"
    replace_text(layout.PARAMS, "audits: {}", f"audits: {{softmax: {entry}}}")
    audit.main("softmax")
    if stored_format == 1:
        (record,) = read_json(path := layout.get_result_path("audit", "softmax"))["rows"][0]["records"]
        del record["training"]["may_leak"], record["training"]["model_version"]
        row = {"variant": "softmax/a", "split": "test", "note": "", "folds": [record]}
        path.write_text(json.dumps({"format": 1, "rows": [row]}))
    plan.main()
    with pytest.raises(KnowtraceError, match="atkt_released leaks"):
        train.main("simulated", "atkt_released")
    simulate_fresh_clone()
    count_trainings()
    audit.main("softmax")
    assert count_trainings() == 0


def test_keys_are_stable_across_releases_and_python_versions():
    """If one of these changes, every user's stored results are invalidated."""
    Path("model.py").write_text('text = f"{1!r:>{2}} # not a comment"\n\nx = """\n\n"""  # a comment\n')
    assert compute_source_hash(Path("model.py"))[:16] == "a28121387a42aa05"
    assert compute_key({"b": [1.0, 0.5], "a": None}) == compute_key({"a": None, "b": (1, 0.5)}) == "5675618c4f069e73"


def test_a_fresh_clone_reuses_records_fold_by_fold(count_trainings):
    train.main("simulated", "ktm")
    (first_fold,) = read_json(CELL)["rows"][0]["records"]
    assert count_trainings() == 1
    replace_text(layout.PARAMS, "folds: [1], seed", "folds: [1, 2, 3, 4, 5], seed")
    simulate_fresh_clone()
    train.main("simulated", "ktm")
    assert count_trainings() == 4
    assert read_json(CELL)["rows"][0]["records"][0] == first_fold


def test_seeds_and_second_entries_train_each_distinct_configuration_once(count_trainings):
    train.main("simulated", "ktm")
    replace_text(layout.PARAMS, "folds: [1], seed: 0", "folds: [1], seeds: [0, 1]")
    replace_text(
        layout.PARAMS, "  ktm: {}\n", "  ktm: {}\n  twin: {model: ktm, label: Twin}\n  fixed: {model: ktm, seed: 1}\n"
    )
    replace_text(layout.PARAMS, "ranks: {model: ktm,", "ranks: {model: twin, seeds: [1],")
    for name in ("ktm", "twin", "fixed"):
        train.main("simulated", name)
    assert count_trainings() == 2
    first, second = read_cell("ktm").rows[0].records
    assert [(record.fold, record.seed) for record in (first, second)] == [(1, 0), (1, 1)]
    assert first.test.auc != second.test.auc
    assert read_cell("twin") == read_cell("ktm")
    assert read_cell("fixed").rows[0].records == [second]
    ablate.main("ranks")
    assert count_trainings() == 1  # rank 2 with seed 1


@pytest.mark.parametrize("has_times", [False, True])
def test_a_model_that_needs_or_uses_times_is_marked_on_a_dataset_without_them(has_times, monkeypatch):
    monkeypatch.setattr(dataset_summary, "has_times", lambda dataset: has_times)
    monkeypatch.setattr(load_model("ktm"), "uses_times", True)
    train.main("simulated", "ktm")
    assert (read_cell("ktm").rows[0].status, read_cell("ktm").lacks_times) == (Status.TRAINED, not has_times)
    monkeypatch.setattr(load_model("dkt"), "needs_times", True)
    assert len(plans.plan_training(read_params(), "simulated", "dkt").find_pending_trainings()) == has_times
    train.main("simulated", "dkt")
    assert read_cell("dkt").rows[0].status == (Status.TRAINED if has_times else Status.NEEDS_TIMES)


def test_a_stage_with_nothing_to_train_writes_the_same_file_without_torch():
    train.main("simulated", "ktm")
    expected = CELL.read_bytes()
    simulate_fresh_clone()
    code = (
        "import sys; from knowtrace.stages import train; train.main('simulated', 'ktm'); print('torch' in sys.modules)"
    )
    assert run_command("python", "-c", code, cwd=".") == "False\n"
    assert CELL.read_bytes() == expected


def test_a_stage_ignores_a_plan_file_that_predates_an_edit():
    train.main("simulated", "ktm")
    plan.main()
    replace_text(layout.PARAMS, "ktm: {}", "ktm: {rank: 3}")
    train.main("simulated", "ktm")
    assert read_cell("ktm").rows[0].records[0].training.settings["rank"] == 3


def test_a_result_file_of_a_later_format_is_skipped_with_a_note(capsys):
    CELL.parent.mkdir(parents=True)
    CELL.write_text(json.dumps({"format": 99}))
    plan.main()
    assert f"note: {CELL} has format 99" in capsys.readouterr().out


def test_retraining_a_cell_leaves_its_ablation_alone(count_trainings):
    train.main("simulated", "ktm")
    ablate.main("ranks")
    expected = layout.get_result_path("ablate", "ranks").read_bytes()
    assert count_trainings() == 2
    record = json.loads(expected)["rows"][0]["records"][0]
    assert ("valid" in record, "test" in record, record["hit_epoch_limit"]) == (True, False, True)
    CELL.unlink()
    simulate_fresh_clone()
    train.main("simulated", "ktm")  # the ablation's record of this training has no test scores
    assert count_trainings() == 1
    assert "test" in read_json(CELL)["rows"][0]["records"][0]
    ablate.main("ranks")
    assert count_trainings() == 0
    assert layout.get_result_path("ablate", "ranks").read_bytes() == expected


def test_a_kqn_analysis_is_reused_whole_until_its_version_or_a_skill_name_changes(count_trainings, monkeypatch):
    analyse_kqn.main("toy")
    expected = layout.get_result_path("analyse_kqn", "toy").read_bytes()
    assert count_trainings() == 6
    simulate_fresh_clone()
    analyse_kqn.main("toy")
    assert count_trainings() == 0
    assert layout.get_result_path("analyse_kqn", "toy").read_bytes() == expected

    def count_pending():
        return len(plans.plan_kqn_analysis(read_params(), "toy").find_pending_trainings())

    assert count_pending() == 0
    with monkeypatch.context() as patch:
        patch.setattr(kqn_cache, "ANALYSIS_VERSION", kqn_cache.ANALYSIS_VERSION + 1)
        assert count_pending() == 5
    skills = pq.read_table(path := layout.CLEAN / "simulated/skills.parquet")
    pq.write_table(skills.drop_columns("name").append_column("name", pc.utf8_rpad(skills["name"], 9, "x")), path)
    assert count_pending() == 5


def test_a_version_invalidates_exactly_the_trainings_that_it_covers(monkeypatch):
    before, directory = describe_plans(), make_training().directory
    monkeypatch.setattr(load_model("ktm"), "version", load_model("ktm").version + 1)
    assert find_changed_stages(before) == {"train@simulated-ktm", "ablate@ranks"}
    assert make_training().directory != directory
    before = describe_plans()
    monkeypatch.setattr(training_module, "PROTOCOL_VERSION", training_module.PROTOCOL_VERSION + 1)
    assert find_changed_stages(before) == set(before)


def test_editing_a_custom_model_or_its_helpers_invalidates_that_model_alone():
    sources = {"skill_bias": CUSTOM_MODEL, "_tables": HELPER, "_sizes": "WIDTH = 1\n", "_unused": "WIDTH = 1\n"}
    Path("models").mkdir()
    for name, source in sources.items():
        Path(f"models/{name}.py").write_text(source)
    replace_text(layout.PARAMS, "  ktm: {}\n", "  ktm: {}\n  skill_bias: {}\n")
    assert list_custom_models() == ["skill_bias"]
    inputs = {path.name for path in make_training("skill_bias").inputs if path.suffix == ".py"}
    assert inputs == {"skill_bias.py", "_tables.py", "_sizes.py"}

    before = describe_plans()
    replace_text("models/skill_bias.py", "(Model):\n", "(Model):  # A comment.\n    # Another.\n\n")
    replace_text("models/_tables.py", "\n", "\r\n")
    replace_text("models/_unused.py", "1", "20")
    assert find_changed_stages(before) == set()
    for path, old, new in [("skill_bias", ".squeeze(-1)", ".sum(-1)"), ("_sizes", "1", "20")]:
        before, directory = describe_plans(), make_training("skill_bias").directory
        replace_text(f"models/{path}.py", old, new)
        assert find_changed_stages(before) == {"train@simulated-skill_bias"}
        assert make_training("skill_bias").directory != directory
    training = make_training("skill_bias")
    assert training.model(training.settings, load_dataset("simulated").catalogue).logits.embedding_dim == 20


@pytest.mark.parametrize("statement", ["import models._a.b", "from models._a.b import x", "from ._a import b"])
def test_a_helper_in_a_package_is_hashed(statement):
    Path("models/_a").mkdir(parents=True)
    Path("models/mine.py").write_text(statement)
    Path("models/_a/b.py").write_text("from .._c import y")
    hashes = set()
    for source in ("y = 1", "y = 2"):
        Path("models/_c.py").write_text(source)
        hashes.add(compute_source_hash(Path("models/mine.py")))
    assert len(hashes) == 2


@pytest.mark.parametrize(("table", "column"), [("answers", "correct"), ("answers", "question"), ("folds", "split")])
def test_the_data_hash_covers_content_and_not_encoding(table, column):
    expected, path = summarise_dataset("simulated").data_hash, get_data_paths("simulated")[table]
    original_bytes, content = path.read_bytes(), pq.read_table(path)
    pq.write_table(content, path, compression="gzip", row_group_size=1000)
    assert path.read_bytes() != original_bytes
    assert summarise_dataset("simulated").data_hash == compute_data_hash("simulated") == expected
    values = content[column].to_pylist()
    values[0] = next(value for value in values if value != values[0])
    pq.write_table(content.drop_columns(column).append_column(column, pa.array(values, content[column].type)), path)
    assert summarise_dataset("simulated").data_hash == compute_data_hash("simulated") != expected


@pytest.mark.parametrize("file_name", ["record.json", "weights.safetensors"])
def test_a_truncated_cache_file_is_trained_again_with_a_note(file_name, capsys):
    training = make_training()
    expected = training.run(SERIAL).test
    path = training.directory / file_name
    path.write_bytes(path.read_bytes()[:100])
    capsys.readouterr()
    training.load_trained_model(load_dataset("simulated"), SERIAL)
    output = capsys.readouterr().out
    assert f"note: {path} is" in output
    assert output.count("validation AUC") == 1
    assert training.run(SERIAL).test == expected


@pytest.mark.parametrize(
    "content", ['{"format": 2, "rows": [', "[]", *(json.dumps({"format": n, "rows": [{}]}) for n in (1, 2))]
)
def test_a_damaged_result_file_is_trained_again_with_a_note(content, capsys):
    CELL.parent.mkdir(parents=True)
    CELL.write_text(content)
    plan.main()
    train.main("simulated", "ktm")
    output = capsys.readouterr().out
    assert f"note: {CELL} is truncated or damaged" in output
    assert output.count("validation AUC") == 1


def test_threads_that_request_one_training_run_it_once(count_trainings):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(TrainingRun.run, [make_training(), make_training()], [SERIAL] * 2)
    assert count_trainings() == 1
    assert first == second


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_is_a_clear_error(monkeypatch):
    def write_to_full_device(write):
        with write_atomically(Path("out")) as temporary_path:
            temporary_path.symlink_to("/dev/full")
            write(temporary_path)

    with pytest.raises(KnowtraceError, match="cannot write out: the disk is full") as raised:
        write_to_full_device(lambda path: path.write_text("text"))
    assert raised.value.__cause__.errno == errno.ENOSPC
    # torch reports no errno, so the error is attributed to the disk only if it has no free space.
    with pytest.raises(RuntimeError):
        write_to_full_device(lambda path: torch.save(torch.ones(10**4), path))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(KnowtraceError, match="cannot write out: the disk is full"):
        write_to_full_device(lambda path: torch.save(torch.ones(10**4), path))
    assert not list(Path().glob("*out*"))
