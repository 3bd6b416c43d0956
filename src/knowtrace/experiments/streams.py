"""Many trainings on one GPU at once: a thread and a CUDA stream each, as separate processes would only take turns."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.training.devices import choose_device, use_deterministic_mode
from knowtrace.training.graphs import get_capture_stream

MAX_STREAMS = 16  # torch hands out 32 per device before it repeats one


def run_on_streams(trainings: Sequence[TrainingRun], runtime: RuntimeOptions) -> None:
    """Run trainings of capturable models on this process's GPU, `runtime.jobs` at a time."""
    device = choose_device(runtime)

    def run_training(training: TrainingRun) -> None:
        with torch.cuda.stream(get_capture_stream(device).stream):
            training.run(runtime)

    with use_deterministic_mode(device):  # for all threads at once, since its settings are process-wide
        pool = ThreadPoolExecutor(min(runtime.jobs, MAX_STREAMS))
        try:
            for future in as_completed([pool.submit(run_training, training) for training in trainings]):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)
