"""Training steps as CUDA graphs: a step of a few hundred small kernels then costs the host one launch."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader, WindowGroup, Windows
from knowtrace.training.devices import GENERATOR_LOCK, use_deterministic_algorithms
from knowtrace.training.steps import TrainStep

Shape = tuple[int, int]  # rows and width
CAPTURE_COST = 12  # of one more graph, per epoch, in full batches


def choose_padded_shapes(shapes: list[Shape]) -> list[Shape]:
    """For each batch, a shape that holds it, from a few that minimise the padded slots plus the cost of capturing."""
    counts = Counter(shapes)
    by_width = sorted(counts, key=lambda shape: shape[::-1])
    capture_cost = CAPTURE_COST * max(rows * width for rows, width in counts)
    # best[n] is the cost and the padded shapes of the best partition of the n narrowest shapes into runs.
    best: list[tuple[int, list[Shape]]] = [(0, [])]
    for end, (_, width) in enumerate(by_width, 1):
        candidates, rows, batch_count = [], 0, 0
        for start in reversed(range(end)):
            rows, batch_count = max(rows, by_width[start][0]), batch_count + counts[by_width[start]]
            cost = best[start][0] + capture_cost + batch_count * rows * width
            candidates.append((cost, best[start][1] + [(rows, width)] * (end - start)))
        best.append(min(candidates))
    padded = dict(zip(by_width, best[-1][1], strict=True))
    return [padded[shape] for shape in shapes]


def pack_bounds(windows: Windows, groups: list[WindowGroup], shapes: list[Shape]) -> np.ndarray:
    """`Windows.stack` of all groups in order, each filled up to its shape's rows with windows of length 0."""
    padded_counts = np.array([rows for rows, _ in shapes])
    counts = np.array([len(group.windows) for group in groups])
    shifts = np.repeat((padded_counts - counts).cumsum() - (padded_counts - counts), counts)
    bounds = np.zeros((3, padded_counts.sum()), np.int64)
    bounds[:, np.arange(counts.sum()) + shifts] = windows.stack(np.concatenate([group.windows for group in groups]))
    return bounds


class CaptureStream:
    """A stream, and the memory pool that all graphs captured on it share, as they never run at the same time."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        # torch abandons a pool with its last graph. This one keeps it for the thread's next training.
        with GENERATOR_LOCK, torch.cuda.stream(self.stream):
            self._anchor = self.capture(lambda: torch.zeros((), device=device))

    def capture(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        """Unlike `torch.cuda.graph`, this waits for no other stream, and lets other threads use the GPU."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            work()
        except BaseException:
            with suppress(RuntimeError):  # which would only say that the capture failed
                graph.capture_end()
            raise
        graph.capture_end()
        return graph


_THREAD_STATE = threading.local()


def get_capture_stream(device: torch.device) -> CaptureStream:
    """The calling thread's own."""
    streams = vars(_THREAD_STATE)
    if str(device) not in streams:
        streams[str(device)] = CaptureStream(device)
    return streams[str(device)]


@dataclass(frozen=True)
class CapturedStep:
    graph: torch.cuda.CUDAGraph
    bounds: Tensor  # its input


class GraphedTrainStep(TrainStep):
    """Captures the whole step, from gathering the batch to Adam's update, once per padded shape.

    It has a random generator of its own, so its result does not depend on other trainings in the process.
    """

    def __init__(self, model: Model, steps_per_epoch: int = 1) -> None:
        super().__init__(model, steps_per_epoch)
        self.optimiser.param_groups[0]["lr"] = torch.tensor(model.settings.learning_rate, device=self.device)
        self.generator = torch.Generator(self.device)
        self.capture_stream = get_capture_stream(self.device)
        self.steps: dict[Shape, CapturedStep] = {}
        self.total_loss, self.answer_weight = torch.zeros(2, device=self.device)

    def set_seed(self, seed: int) -> None:
        self.generator.manual_seed(seed)

    def set_learning_rate(self, rate: float) -> None:
        self.optimiser.param_groups[0]["lr"].fill_(rate)

    def run_epoch(self, loader: BatchLoader, windows: Windows, groups: list[WindowGroup]) -> Iterator[Tensor]:
        """The graphs read `loader`'s tensors, so it must be the same in every epoch."""
        shapes = choose_padded_shapes([(len(group.windows), group.width) for group in groups])
        bounds = pack_bounds(windows, groups, shapes)
        self.total_loss.zero_()
        self.answer_weight.fill_(len(groups) / (bounds[1] - bounds[2]).sum())
        by_group = torch.tensor(bounds, device=self.device).split([rows for rows, _ in shapes], 1)
        for shape, group_bounds in zip(shapes, by_group, strict=True):
            if step := self.steps.get(shape):
                step.bounds.copy_(group_bounds)
                step.graph.replay()
            else:
                self.steps[shape] = self._run_and_capture(loader, group_bounds.contiguous().clone(), shape[1])
            yield self.total_loss

    def close(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()
        with GENERATOR_LOCK:
            self.optimiser.zero_grad()
            self.steps.clear()

    def _run_and_capture(self, loader: BatchLoader, bounds: Tensor, width: int) -> CapturedStep:
        """A shape's first step runs eagerly, which also loads the kernels and creates Adam's state."""

        def run_step() -> None:
            weight = (bounds[1] - bounds[2]).sum() * self.answer_weight
            self.total_loss += weight * self(*loader.gather_batch(bounds, width), weight)

        with self._prepare_capture():
            run_step()
            self.optimiser.param_groups[0]["capturable"] = True  # Adam warns of an eager step while this is set
            graph = self.capture_stream.capture(run_step)
            self.optimiser.param_groups[0]["capturable"] = False
        return CapturedStep(graph, bounds)

    @contextmanager
    def _prepare_capture(self) -> Iterator[None]:
        """Run on the capture stream, in this thread, with this training's generator in place of the default one."""
        stream, current_stream = self.capture_stream.stream, torch.cuda.current_stream(self.device)
        default_generator = torch.cuda.default_generators[self.device.index]
        stream.wait_stream(current_stream)
        with (
            GENERATOR_LOCK,
            torch.cuda.stream(stream),
            torch.autograd.set_multithreading_enabled(False),
            use_deterministic_algorithms(warn_only=False),  # with a mere warning, SDPA's gradient would vary
        ):
            default_state = default_generator.graphsafe_get_state()
            default_generator.graphsafe_set_state(self.generator)
            try:
                yield
            finally:
                default_generator.graphsafe_set_state(default_state)
        current_stream.wait_stream(stream)
