import shutil

import pytest
from dvc.utils.hydra import apply_overrides
from support import LEAK_FREE_MODELS, ROOT

from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_yaml, write_json
from knowtrace.plans import make_all_plans

PRESETS = layout.PIPELINE / "presets"


@pytest.fixture(autouse=True)
def _in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("preset", ["demo", "ci", "paper", "own"])
def test_presets_are_valid(preset):
    shutil.copyfile(PRESETS / f"{preset}.yaml", layout.PARAMS)
    assert make_all_plans(read_params())
    assert "dropout" in read_yaml(layout.PARAMS)["models"]["dkt"]  # `dvc exp run -S` overrides existing keys only


def test_the_paper_preset_is_the_roots_study_and_has_every_model():
    assert (PRESETS / "paper.yaml").read_bytes() == (ROOT / "params.yaml").read_bytes()
    entries = read_yaml(ROOT / "params.yaml")["models"]
    assert {entry.get("model", name) for name, entry in entries.items()} == set(LEAK_FREE_MODELS)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("models.dkt.hiden", [3], "models.dkt.hiden: unknown key; did you mean hidden?"),
        ("models.gikt.learning_rate", "fast", "models.gikt.learning_rate: Input should be a valid number"),
        ("models.gikt.attention", "no", "models.gikt.attention: Input should be a valid boolean"),
        ("models.gikt.related_skills", 9, "models.gikt: related_skills cannot exceed"),
        ("models.kqn.hidden", 2.5, "models.kqn.hidden: Input should be a valid integer"),
        ("models.kqn.dropout", 1, "models.kqn.dropout: Input should be less than 1"),
        (
            "models.kqn.per_dataset",
            {"simulated": {"sede": 1}},
            "models.kqn.per_dataset.simulated.sede: unknown key",
        ),
        ("models.kqn.datasets", ["ednet"], "models.kqn.datasets: ednet is not in datasets"),
        ("models.dtk", {}, "models.dtk: there is no model dtk"),
        ("models.twin", {"model": "dtk"}, "models.twin.model: there is no model dtk"),
        ("models.twin", {"model": "dkt", "cap": 1}, "models.twin.cap: unknown key"),
        ("models.kqn.model", "dkt", "models.kqn must not name another model"),
        ("models.dkt.label", " ", "models.dkt.label: String should match"),
        ("train.seeds", [0, 1], "train: give either seed or seeds"),
        ("train.seeds", [1, 1], "train.seeds: [1, 1] repeats an entry"),
        ("train.fold", [1], "train.fold: unknown key; did you mean folds?"),
        ("train.folds", [6], "train.folds.0: Input should be less than or equal to 5"),
        ("train.folds", [1, 1], "train.folds: [1, 1] repeats an entry"),
        ("trian", {}, "trian: unknown key; did you mean train?"),
        ("datasets.assist9", {"source": "published"}, "datasets.assist9: unknown dataset"),
        (
            "datasets.assist15",
            {"source": "raw"},
            "datasets.assist15.source: raw is not one of published, release",
        ),
        ("datasets.a;b", {"source": "simulated"}, "datasets.a;b"),
        (
            "ablations.atkt.tables.adversarial.variants.x",
            {"beat": 0},
            "adversarial.variants.x.beat: unknown key",
        ),
        (
            "ablations.atkt.tables.grid",
            {"grid": {"beta": [0]}},
            "tables.grid: a grid is for choosing settings",
        ),
        (
            "audits.repeated_rows.steps",
            [{"label": "x", "procedure": {"rows": 1}}],
            "steps.0.procedure.rows: unknown key",
        ),
    ],
)
def test_a_bad_param_is_named(key, value, message):
    params = node = read_yaml(PRESETS / "demo.yaml")
    *parents, leaf = key.split(".")
    for parent in parents:
        node = node[parent]
    node[leaf] = value
    write_json(layout.PARAMS, params)  # JSON is YAML, and is faster to write
    with pytest.raises(KnowtraceError) as raised:
        make_all_plans(read_params())
    assert message in str(raised.value)


def test_numbers_are_read_as_dvc_reads_them_and_the_nearest_setting_wins():
    text = (PRESETS / "demo.yaml").read_text()
    layout.PARAMS.write_text(
        text.replace("bkt: {cap: 0.5}", "bkt: {learning_rate: 1e-3, seed: 1, per_dataset: {simulated: {seed: 2}}}")
    )
    params = read_params()
    assert params.resolve_settings("bkt", "simulated") == {
        "learning_rate": 0.001,
        "seed": 2,
        "max_epochs": 30,
        "patience": 3,
    }


def test_a_repeated_key_is_rejected():
    layout.PARAMS.write_text((PRESETS / "demo.yaml").read_text() + "split: {seed: 1}\n")
    with pytest.raises(KnowtraceError, match=r'(?s)params\.yaml is not valid YAML.*duplicate key "split"'):
        make_all_plans(read_params())


@pytest.mark.parametrize("preset", ["ci", "demo", "own", "paper"])
def test_dvcs_override_changes_one_value_of_a_preset(preset, tmp_path):
    """DVC writes the file again, and may break a line inside a flow mapping's key."""
    params_path = tmp_path / "params.yaml"
    shutil.copyfile(layout.PIPELINE / "presets" / f"{preset}.yaml", params_path)
    expected = read_yaml(params_path)
    expected["models"]["dkt"]["dropout"] = 0.4
    apply_overrides(str(params_path), ["models.dkt.dropout=0.4"])
    assert read_yaml(params_path) == expected
