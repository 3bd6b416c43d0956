import shutil
from pathlib import Path

import pytest
from support import LEAK_FREE_MODELS, SERIAL

from knowtrace.config.params import read_params
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.experiments.pruning import is_out_of_reach
from knowtrace.models import load_model
from knowtrace.study import tuning

PARAMS = """\
datasets: {simulated: {source: simulated}, other: {source: simulated}}
split: {seed: 0}
train: {datasets: [simulated], folds: [2], seed: 0, max_epochs: 1, patience: 1}
models:
  # A comment.
  dkt: &small
    embedding: 4 # and another
    hidden: [4]
    per_dataset:
      other: {dropout: 0.3}
  dkt_plus: *small
  ktm: {}
ablations: {}
audits: {}
kqn_analyses: {}
gate: {tolerance: 0.005}
"""
CUSTOM_MODEL = """
import pydantic
from knowtrace.models.base import Model, Schedule

class CustomSettings(Schedule):
    size: pydantic.PositiveInt = 2
    scale: float = 1.0
    layers: list[int] = [1]
    search = SEARCH

    @pydantic.model_validator(mode="after")
    def require_one_layer(self):
        assert len(self.layers) == 1, "only one layer"
        return self

class Custom(Model):
    Settings = CustomSettings

    def forward(self, batch):
        return self.settings.scale * batch.skill / 100
"""


@pytest.fixture
def params(in_simulated_study):
    Path("params.yaml").write_text(PARAMS)
    return read_params()


def read_trials(name):
    return read_json(tuning.TUNING_DIRECTORY / f"simulated-{name}.json")["trials"]


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_every_end_of_a_search_space_is_a_valid_setting(name):
    settings = load_model(name).Settings
    for key, values in settings.search.items():
        assert [getattr(settings(**{key: value}), key) for value in values] == list(values)


def test_each_model_gets_the_same_budget_on_fold_1s_validation(params):
    best = tuning.tune_models(params, ["dkt", "ktm"], "simulated", 3, SERIAL)
    records = [read_json(file) for file in Path("runs/trainings").rglob("record.json")]
    assert {record["training"]["fold"] for record in records} == {1}
    for name in ("dkt", "ktm"):
        aucs = [record["valid"]["auc"] for record in records if record["training"]["model"] == name]
        assert (len(aucs), best[name]["valid_auc"]) == (3, max(aucs))
    assert read_trials("dkt")[0]["settings"] == {"learning_rate": 0.001, "average_epochs": 0, "dropout": 0.2}
    assert "test" not in (tuning.TUNING_DIRECTORY / "simulated-dkt.json").read_text()


def test_a_search_resumes_as_an_uninterrupted_one_after_its_choice_was_adopted(params, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "RANDOM_TRIALS", 2)
    tuning.tune_models(params, ["ktm"], "simulated", 4, SERIAL)
    expected = read_trials("ktm")
    shutil.rmtree("runs")
    tuning.adopt_settings(
        "ktm", "simulated", tuning.tune_models(params, ["ktm"], "simulated", 2, SERIAL)["ktm"]["settings"]
    )
    shutil.rmtree("runs/trainings")
    capsys.readouterr()
    tuning.tune_models(read_params(), ["ktm"], "simulated", 4, SERIAL)
    assert read_trials("ktm") == expected
    assert capsys.readouterr().out.count("validation AUC") == 2


def test_a_search_under_other_settings_is_not_continued(params):
    tuning.tune_models(params, ["dkt"], "simulated", 1, SERIAL)
    Path("params.yaml").write_text(PARAMS.replace("hidden: [4]", "hidden: [5]"))
    with pytest.raises(KnowtraceError, match="delete it to start again"):
        tuning.tune_models(read_params(), ["dkt"], "simulated", 2, SERIAL)


def test_a_trial_that_diverges_counts_and_is_never_chosen(params):
    Path("params.yaml").write_text(PARAMS.replace("hidden: [4]", "hidden: [4]\n    learning_rate: 300"))
    assert tuning.tune_models(read_params(), ["dkt"], "simulated", 2, SERIAL)["dkt"] == read_trials("dkt")[1]
    assert read_trials("dkt")[0]["valid_auc"] is None


@pytest.mark.parametrize(
    ("aucs", "expected"),
    [
        ([0.5, 0.5, 0.5], False),  # too short for a trend
        ([0.70, 0.70, 0.71, 0.71], True),
        ([0.60, 0.63, 0.66, 0.68], False),  # far behind, but rising fast enough
        ([0.60, 0.70, 0.75, 0.74, 0.73, 0.72], True),
        ([0.81, 0.70, 0.70, 0.70], False),  # its best epoch is kept, and already wins
    ],
)
def test_a_curve_is_out_of_reach_if_its_trend_stays_below_the_target(aucs, expected):
    assert is_out_of_reach(0.8, aucs) == expected


def test_a_trial_that_cannot_beat_the_best_one_is_pruned(params, monkeypatch):
    Path("params.yaml").write_text(PARAMS.replace("max_epochs: 1, patience: 1", "max_epochs: 6, patience: 6"))
    learning_rates = iter([0.03, 1e-9])
    monkeypatch.setattr(
        tuning.Search,
        "propose_settings",
        lambda search: search.initial_settings | {"learning_rate": next(learning_rates)},
    )
    best = tuning.tune_models(read_params(), ["dkt"], "simulated", 2, SERIAL)["dkt"]
    assert [(trial["epochs"], trial["pruned"]) for trial in read_trials("dkt")] == [(6, False), (4, True)]
    assert best == read_trials("dkt")[0]


@pytest.mark.parametrize(("name", "alias"), [("dkt", "dkt_plus"), ("dkt_plus", "dkt")])
def test_adopting_changes_one_cell_and_keeps_comments(params, name, alias):
    tuning.adopt_settings(name, "simulated", {"learning_rate": 4e-05})
    after = read_params()
    assert after.resolve_settings(name, "simulated") == params.resolve_settings(name, "simulated") | {
        "learning_rate": 4e-05
    }
    assert after.resolve_settings(name, "other") == params.resolve_settings(name, "other")
    assert after.models[alias] == params.models[alias]
    assert all(comment in Path("params.yaml").read_text() for comment in ("# A comment.", "# and another"))


def write_custom_model(search):
    Path("models").mkdir(exist_ok=True)
    Path("models/custom.py").write_text(CUSTOM_MODEL.replace("SEARCH", search))
    Path("params.yaml").write_text(PARAMS.replace("ktm: {}", "custom: {}"))


def test_integer_ranges_give_integers_and_an_invalid_combination_counts_as_a_failed_trial(params, capsys):
    write_custom_model('{"size": (1, 400), "scale": (1, 3), "layers": [[1], [1, 2]]}')
    tuning.tune_models(read_params(), ["custom"], "simulated", 6, SERIAL)
    trials = read_trials("custom")
    assert {type(trial["settings"]["size"]) for trial in trials} == {int}
    assert len({trial["settings"]["size"] for trial in trials}) > 3
    assert any(trial["settings"]["scale"] % 1 for trial in trials)
    is_invalid = [trial["settings"]["layers"] == [1, 2] for trial in trials]
    assert [trial["valid_auc"] is None for trial in trials] == is_invalid
    assert capsys.readouterr().out.count("only one layer") == sum(is_invalid) > 0


@pytest.mark.parametrize(
    ("search", "message"),
    [('{"sise": (1, 4)}', "not a setting"), ('{"size": (4, 1)}', "low < high"), ('{"size": []}', "non-empty list")],
)
def test_a_malformed_search_space_is_a_clear_error(params, search, message):
    write_custom_model(search)
    with pytest.raises(KnowtraceError, match=message):
        tuning.tune_models(read_params(), ["custom"], "simulated", 2, SERIAL)
