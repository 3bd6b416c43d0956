"""A user's model under `fit` and `load`, and the time features that it declares."""

from pathlib import Path

import polars as pl
import pytest
from logs import make_synthetic_log, run_cli

import knowtrace
from knowtrace import KnowtraceError

LOG = make_synthetic_log(students=20, answers=10).with_columns(duration=pl.int_range(pl.len()) % 7 + 1)
MODEL = """
from pathlib import Path
from torch import nn
from knowtrace.models.base import Model
from ._scale import SCALE

Path("executed").touch()

class GapModel(Model):
    FLAG = True

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.bias, self.has_times = nn.Embedding(len(catalogue.question_ids), 1), catalogue.has_times

    def forward(self, batch):
        return self.bias(batch.question)[..., 0] + (SCALE * batch.features["gap"] if self.has_times else 0)
"""


@pytest.fixture(autouse=True)
def in_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/_scale.py").write_text("SCALE = 1e-6")
    for name in ("capturable", "uses_times", "needs_times"):
        Path(f"models/{name}.py").write_text(MODEL.replace("FLAG", name))
    LOG.write_csv("log.csv")


def fit_briefly(log, name):
    return knowtrace.fit(log, name, {"max_epochs": 1})


def test_every_command_takes_a_custom_model_by_name_or_by_file():
    assert "uses_times" in run_cli("fit log.csv --model uses_times --set max_epochs=1 --out saved")
    Path("models").rename("elsewhere")
    for command in (
        "predict saved log.csv --out p.csv",
        "mastery saved log.csv --out m.csv",
        "items saved --out i.csv",
    ):
        assert "add --model FILE.py" in run_cli(command, status=1)
        run_cli(f"{command} --model elsewhere/uses_times.py")
    assert "question average" in run_cli("evaluate saved log.csv --model elsewhere/uses_times.py")
    assert [pl.read_csv(name).height for name in ("p.csv", "m.csv", "i.csv")] == [200, 100, 12]


def test_loading_runs_only_the_named_and_unchanged_source():
    (tracer := fit_briefly(LOG, Path("models/uses_times.py"))).save("saved")
    Path("executed").unlink()
    for name, cause in [(None, "only if you name its file"), ("bkt", "name its file"), ("needs_times", "differs")]:
        with pytest.raises(KnowtraceError, match=cause):
            knowtrace.load("saved", name)
    Path("models/_scale.py").write_text("SCALE = 2e-6")
    with pytest.raises(KnowtraceError, match="a helper module that it imports differs"):
        knowtrace.load("saved", "uses_times")
    assert not Path("executed").exists()
    Path("models/_scale.py").write_text("SCALE = 1e-6  # a comment is no change")
    assert knowtrace.load("saved", "uses_times").predict(LOG).equals(tracer.predict(LOG))


@pytest.mark.parametrize("statement", ["from models._scale import SCALE", "from _scale import SCALE"])
def test_an_absolute_import_of_a_helper_is_refused_wherever_the_command_runs(statement, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())  # as under `python -m`, which DVC's stages use
    Path("models/absolute.py").write_text(MODEL.replace("from ._scale import SCALE", statement))
    with pytest.raises(KnowtraceError, match=r"from \._scale import"):
        fit_briefly(LOG, "absolute")


def test_times_reach_a_model_that_declares_them_across_a_history():
    tracer, history = fit_briefly(LOG, "uses_times"), LOG.head(1)
    queries = pl.DataFrame({"student": "000", "question": "q1", "correct": None, "time": ["2026-03-05", "2026-03-15"]})
    logits = tracer.predict(queries, history).select((pl.col("p_correct") / (1 - pl.col("p_correct"))).log())
    assert logits.to_series().diff()[1] == pytest.approx(1e-6 * 10 * 86_400, abs=1e-3)
    with pytest.raises(KnowtraceError, match="no duration column"):
        tracer.predict(LOG.drop("duration"))


def test_a_model_that_reads_no_times_requires_none():
    tracer = fit_briefly(LOG, "capturable")
    counted_log = LOG.drop("duration").with_columns(time=pl.int_range(pl.len()))
    assert tracer.predict(counted_log)["p_correct"].equals(tracer.predict(LOG)["p_correct"])


def test_a_model_that_needs_times_refuses_a_log_without_them():
    with pytest.raises(KnowtraceError, match="needs_times needs times"):
        fit_briefly(LOG.drop("time"), "needs_times")
