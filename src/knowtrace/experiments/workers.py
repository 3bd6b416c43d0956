"""Running trainings concurrently, locally or on a Ray cluster. Either way, the results are those of a serial run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import KnowtraceError
from knowtrace.experiments.cluster import run_on_cluster
from knowtrace.experiments.streams import run_on_streams
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.training.devices import list_devices

Task = Callable[[RuntimeOptions], object]

_worker_device: str  # set in each worker process


def run_trainings(trainings: Sequence[TrainingRun], runtime: RuntimeOptions) -> None:
    """Write each training's record to its directory. Equal trainings run once, and finished ones are skipped."""
    pending = list({training.directory: training for training in trainings if not training.finished}.values())
    if pending and runtime.ray_address:
        run_on_cluster(pending, runtime.ray_address, runtime)
        return
    gpu_count = sum(device.type == "cuda" for device in list_devices(runtime))
    if gpu_count and runtime.cuda_graphs and runtime.jobs > 1 and len(pending) > 1:
        on_streams = [training for training in pending if training.model.capturable]
        pending = [training for training in pending if not training.model.capturable]
        count = min(gpu_count, runtime.jobs, len(on_streams))
        _run_in_processes([partial(run_on_streams, on_streams[index::count]) for index in range(count)], count, runtime)
    if (process_count := min(runtime.jobs, len(pending))) > 1:
        _run_in_processes([training.run for training in pending], process_count, runtime)
    else:
        for training in pending:
            training.run(runtime)


def _run_in_processes(tasks: Sequence[Task], process_count: int, runtime: RuntimeOptions) -> None:
    """Processes are assigned to the GPUs round-robin. They exit on the first error or interrupt, or with the parent."""
    if not tasks:
        return
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    devices, (pipe_reader, pipe_writer) = context.SimpleQueue(), context.Pipe(duplex=False)
    for device in islice(cycle(list_devices(runtime)), process_count):
        devices.put(str(device))
    worker_runtime = replace(runtime, jobs=runtime.jobs // process_count)
    pool = ProcessPoolExecutor(process_count, context, _start_worker, (devices, pipe_reader))
    try:
        with closing(pipe_writer):
            for future in as_completed([pool.submit(_run_task, task, worker_runtime) for task in tasks]):
                future.result()
            pool.shutdown()
    except BrokenProcessPool as error:
        raise KnowtraceError(
            f"a worker process was killed, probably out of memory; rerun with a lower --jobs (now {runtime.jobs}). "
            "Checkpoints are kept"
        ) from error
    finally:
        pool.shutdown()


def _run_task(task: Task, runtime: RuntimeOptions) -> None:
    task(replace(runtime, device=_worker_device))


def _start_worker(devices: SimpleQueue, parent_pipe: Connection) -> None:
    global _worker_device

    def exit_when_pipe_closes() -> None:
        parent_pipe.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it
    threading.Thread(target=exit_when_pipe_closes, daemon=True).start()
    _worker_device = devices.get()
    retain_freed_memory()
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # with CUDA's default of 8, streams share queues
