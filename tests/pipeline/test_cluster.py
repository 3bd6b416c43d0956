"""Trainings on a real Ray, started on loopback."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import configure_small_model, wait_until

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.experiments import cluster as cluster_module
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.models import load_model

# Ray reads its variables on import, so nothing may import it before the fixture has set them.
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.skipif(not find_spec("ray"), reason="ray is not installed")]

CUSTOM_MODEL = """
from torch import nn

from knowtrace.models.base import Model

from ._sizes import WIDTH


class SkillAverage(Model):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.logits = nn.Embedding(catalogue.joint_skills, WIDTH)

    def forward(self, batch):
        return self.logits(batch.skill).squeeze(-1)
"""


@pytest.fixture(scope="module")
def ray_head():
    """The head node's address, its workers' temporary directory, and its process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray from looking for an outside address
        patch.setenv("RAY_worker_niceness", "0")  # at the default of 15, concurrent tests starve the workers
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        options = f"--node-ip-address=127.0.0.1 --port={port} --num-cpus=2 --num-gpus=0 --object-store-memory=100000000"
        start = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", *options.split()]
        start += ["--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={directory}/ray"]
        # Without this file, Ray asks the clouds' metadata services where it is, even with usage statistics off.
        Path(directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | {"HOME": directory, "TMPDIR": directory, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(start, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any("Ray runtime started" in line for line in process.stdout)
                yield f"127.0.0.1:{port}", Path(directory), psutil.Process(process.pid)
            finally:
                for child in [*psutil.Process(process.pid).children(recursive=True), process]:
                    child.kill()


def read_outcomes(trainings):
    assert all(training.finished for training in trainings)
    return [
        (t.read_record().to_json() | {"seconds": 0}, (t.directory / "weights.safetensors").read_bytes())
        for t in trainings
    ]


def test_a_cluster_gives_the_results_of_a_serial_run_though_a_worker_is_killed(
    ray_head, in_simulated_study, monkeypatch
):
    address, temporary_directory, cluster = ray_head
    Path("models").mkdir()
    Path("models/skill_average.py").write_text(CUSTOM_MODEL)
    Path("models/_sizes.py").write_text("WIDTH = 1\n")
    model = load_model("skill_average")
    # ktm, because each worker would have to compile the kernels of a larger model.
    trainings = [
        TrainingRun("simulated", fold, *configure_small_model("ktm", max_epochs=20, patience=20)) for fold in (1, 2)
    ]
    trainings.append(TrainingRun("simulated", 1, model, model.Settings(max_epochs=1)))
    run_trainings(trainings, RuntimeOptions.from_environment())
    serial, killed = read_outcomes(trainings), []
    layout.TRAININGS.rename("serial")

    def kill_worker_during_training():
        pattern = "knowtrace-*/runs/*/*/ktm/*/checkpoint.pt"
        checkpoint = wait_until(lambda: next(temporary_directory.glob(pattern), None), 600)
        for worker in cluster.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if Path(worker.cwd()) == checkpoint.parents[5]:
                    worker.send_signal(signal.SIGKILL)
                    killed.append(worker.pid)
                    return

    threading.Thread(target=kill_worker_during_training, daemon=True).start()
    monkeypatch.setenv("KNOWTRACE_RAY_ADDRESS", address)
    run_trainings(trainings, RuntimeOptions.from_environment())
    assert len(killed) == 1
    assert read_outcomes(trainings) == serial
    assert not sys.modules["ray._private.ray_constants"].RAY_ENABLE_UV_RUN_RUNTIME_ENV


def test_a_trainings_own_error_comes_back_as_it_is(ray_head, in_simulated_study, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_RAY_ADDRESS", ray_head[0])
    with pytest.raises(KnowtraceError, match=r"^ktm on simulated, fold 1: the loss diverged"):
        run_trainings(
            [TrainingRun("simulated", 1, *configure_small_model("ktm", learning_rate=3000))],
            RuntimeOptions.from_environment(),
        )


def test_another_python_patch_version_is_a_clear_error(ray_head, in_simulated_study, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_RAY_ADDRESS", ray_head[0])
    monkeypatch.setattr("ray._private.utils.compute_version_info", lambda: (sys.modules["ray"].__version__, "3.14.99"))
    with pytest.raises(KnowtraceError, match=r"(?s)cannot connect to the Ray cluster.*Version mismatch.*3\.14\.99"):
        run_trainings([TrainingRun("simulated", 1, *configure_small_model("ktm"))], RuntimeOptions.from_environment())


def test_an_address_where_nothing_listens_is_refused_at_once(in_simulated_study, monkeypatch):
    with socket.socket() as unused_socket, pytest.raises(KnowtraceError, match=r"no Ray cluster at 127\.0\.0\.1"):
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("KNOWTRACE_RAY_ADDRESS", f"127.0.0.1:{unused_socket.getsockname()[1]}")
        run_trainings([TrainingRun("simulated", 1, *configure_small_model("ktm"))], RuntimeOptions.from_environment())


@pytest.mark.parametrize(("version", "ending"), [((3, 14), "extra"), ((3, 15), "Ray has no wheel for Python 3.15")])
def test_without_ray_the_error_says_what_is_missing(version, ending, in_simulated_study, monkeypatch):
    monkeypatch.setattr(cluster_module, "sys", SimpleNamespace(version_info=version))
    monkeypatch.setenv("KNOWTRACE_RAY_ADDRESS", "auto")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(KnowtraceError, match=f"`ray` .*{ending}$"):
        run_trainings([TrainingRun("simulated", 1, *configure_small_model("ktm"))], RuntimeOptions.from_environment())
