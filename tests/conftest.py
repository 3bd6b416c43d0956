import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import write_dataset

from knowtrace.config.params import DatasetParams, Simulation
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.data.sources import find_source

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import


@pytest.fixture(autouse=True)
def _reset_environment(monkeypatch):
    monkeypatch.delenv("KNOWTRACE_MIRROR", raising=False)
    monkeypatch.setenv("KNOWTRACE_DEVICE", "cpu")
    monkeypatch.setenv("KNOWTRACE_JOBS", "1")


@pytest.fixture(scope="session")
def simulated_directory(tmp_path_factory):
    """A directory with the data of a dataset named `simulated`."""
    from knowtrace.data.clean import clean_dataset  # needs polars, which the CUDA tests' machine may lack

    params = DatasetParams(source="simulated", simulation=Simulation(students=500, mean_answers=40, clusters=2))
    directory = tmp_path_factory.mktemp("simulated")
    with contextlib.chdir(directory):
        write_dataset(clean_dataset(find_source("simulated", params), Path(), params, seed=0), "simulated")
    return directory


@pytest.fixture(scope="session")
def simulated(simulated_directory):
    with contextlib.chdir(simulated_directory):
        return load_dataset("simulated"), load_split("simulated", 1)


@pytest.fixture
def in_simulated_study(simulated_directory, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(simulated_directory / "data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def fork_server_environment():
    """The variables with which a subprocess's stages and commands start quickly, in a fork server."""
    server_directory = Path(__file__).with_name("fork_server")
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path := f"{directory}/socket")
        listener.listen()
        command = [sys.executable, server_directory / "server.py", str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()  # so that a client fails, and does not block, if the server exits
            python_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(server_directory)]))
            yield {"FORK_SERVER_SOCKET": socket_path, "PYTHONPATH": python_path}
