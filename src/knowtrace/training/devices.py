"""Devices, numeric precision, seeds and determinism."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.utils.deterministic

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.kernels.matmul import HAS_BFLOAT16
from knowtrace.training.threads import use_single_thread

# Trainings that share a GPU are threads of one process, and torch's default generators are process-wide.
GENERATOR_LOCK = threading.RLock()


def list_devices(runtime: RuntimeOptions) -> list[torch.device]:
    """Every GPU, or the CPU where there is none, unless `runtime.device` names one."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    name = runtime.device or ("cuda" if gpus else "cpu")
    names = gpus if name == "cuda" else [name] if name in ("cpu", *gpus) else []
    if not names:
        raise KnowtraceError(f"KNOWTRACE_DEVICE is {name}, which is neither cpu nor a CUDA device of this machine")
    return list(map(torch.device, names))


def choose_device(runtime: RuntimeOptions) -> torch.device:
    return list_devices(runtime)[0]


def uses_bfloat16(device: torch.device, mixed_precision: bool) -> bool:
    """Only where the processor has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return mixed_precision and torch.cuda.get_device_capability(device) >= (8, 0)
    return mixed_precision and device.type == "cpu" and HAS_BFLOAT16


def use_precision(device: torch.device, mixed_precision: bool) -> torch.autocast:
    device_type = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(device_type, torch.bfloat16, uses_bfloat16(device, mixed_precision), cache_enabled=False)


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def read_clock(device: torch.device) -> float:
    """Seconds of processor time on a CPU, so that other jobs do not count, and of wall time on a GPU."""
    return time.perf_counter() if device.type == "cuda" else time.process_time()


@contextmanager
def use_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the default generators of the CPU and of `device`, and restore them afterwards. Other threads wait."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with GENERATOR_LOCK, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def use_deterministic_algorithms(warn_only: bool) -> Iterator[None]:
    """With `warn_only`, an operation that has no deterministic form runs all the same."""
    options: Any = torch.utils.deterministic
    with GENERATOR_LOCK:  # a capture in another thread must not see these change
        was_enabled = torch.are_deterministic_algorithms_enabled()
        was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        was_filling, options.fill_uninitialized_memory = options.fill_uninitialized_memory, False
        torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        yield
    finally:
        with GENERATOR_LOCK:
            torch.use_deterministic_algorithms(was_enabled, warn_only=was_warn_only)
            options.fill_uninitialized_memory = was_filling


@contextmanager
def _use_full_float32(device: torch.device) -> Iterator[None]:
    """cuDNN rounds float32 to TF32 by default, and a caller may have allowed that elsewhere too."""
    backends: Any = torch.backends
    operations = [backends.mkldnn.matmul]
    if device.type == "cuda":  # these settings are process-wide, so work on a CPU does not change them
        operations += [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    reduced = [(x, precision) for x in operations if (precision := x.fp32_precision) not in ("none", "ieee")]
    for operation, _ in reduced:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, earlier_precision in reduced:
            operation.fp32_precision = earlier_precision


@contextmanager
def use_deterministic_mode(device: torch.device) -> Iterator[None]:
    """One intra-op thread, since the order of sums depends on their count, full float32, and deterministic GPU kernels.

    Cores are used by running trainings concurrently, which is faster for models this small.
    """
    gpu_mode = use_deterministic_algorithms(warn_only=True) if device.type == "cuda" else nullcontext()
    torch.set_flush_denormal(True)  # per thread; Adam's moments for a rare question decay to denormals, which are slow
    try:
        with use_single_thread(), _use_full_float32(device), gpu_mode:
            yield
    finally:
        torch.set_flush_denormal(False)
