"""Where and how trainings run. None of this is a param, so none of it makes a stage stale."""

import os
from dataclasses import dataclass
from typing import Self

import joblib

from knowtrace.core.errors import KnowtraceError


@dataclass(frozen=True)
class RuntimeOptions:
    """An entry point calls `from_environment` once, and passes the result on."""

    device: str | None = None  # cpu, cuda or cuda:N; None selects every GPU, or the CPU if there is none
    jobs: int = 1  # concurrent trainings, or threads that predict
    ray_address: str | None = None
    cuda_graphs: bool = False
    cuda_kernels: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        jobs = os.environ.get("KNOWTRACE_JOBS") or str(joblib.cpu_count())
        if not jobs.isdecimal() or int(jobs) < 1:
            raise KnowtraceError(f"KNOWTRACE_JOBS is {jobs}, not a positive integer")
        return cls(
            device=os.environ.get("KNOWTRACE_DEVICE") or None,
            jobs=int(jobs),
            ray_address=os.environ.get("KNOWTRACE_RAY_ADDRESS") or None,
            cuda_graphs=os.environ.get("KNOWTRACE_CUDA_GRAPHS") == "1",
            cuda_kernels=os.environ.get("KNOWTRACE_CUDA_KERNELS") == "1",
        )
