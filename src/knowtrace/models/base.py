"""The base class of all models, with its input batch and its training settings."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.config.validation import StrictModel
from knowtrace.data.columns import CORE_COLUMNS
from knowtrace.data.encoded import Catalogue, Dataset

Rate = Annotated[float, Field(ge=0, lt=1)]
WHOLE_HISTORY = 2**24  # a `window` longer than any student's history
State = dict[str, Tensor]  # what B students' answers so far are reduced to; each tensor's first axis is the student


class Batch(NamedTuple):
    """Rows of consecutive answers, padded on the right with zeros. Every tensor is [B, T]."""

    question: Tensor
    skill: Tensor  # the joint skill: one id per distinct set of skills
    correct: Tensor
    real: Tensor  # False on padding
    scored: Tensor  # False on padding, and on the steps that only give context
    features: Mapping[str, Tensor] = {}  # float32, one for each of `Catalogue.features`

    @classmethod
    def from_columns(cls, columns: Mapping[str, Tensor], real: Tensor, scored: Tensor) -> "Batch":
        """`columns` has the keys of `Dataset.columns`."""
        features = dict(columns)
        question, skill, correct = (features.pop(column.name) for column in CORE_COLUMNS)
        return cls(question, skill, correct, real, scored, features)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Apply `function` to every tensor, for example to select rows or steps."""
        tensors = {name: function(value) for name, value in self._asdict().items() if name != "features"}
        return Batch(**tensors, features={name: function(value) for name, value in self.features.items()})

    def concatenate(self, other: "Batch") -> "Batch":
        """The steps of this batch, with its padding, followed by those of `other`."""
        tensors = {name: torch.cat([getattr(self, name), getattr(other, name)], 1) for name in self._fields[:-1]}
        features = {name: torch.cat([value, other.features[name]], 1) for name, value in self.features.items()}
        return Batch(**tensors, features=features)

    def pad_to_width(self, width: int) -> "Batch":
        """Pad on the right to at least `width` steps."""
        return self.map(lambda tensor: F.pad(tensor, (0, max(0, width - tensor.shape[1]))))


class Schedule(StrictModel):
    """The training settings of every model. A model's `Settings` subclass adds its hyperparameters."""

    learning_rate: PositiveFloat = 1e-3  # Adam's
    halve_every: PositiveInt | None = None  # epochs between halvings of the learning rate
    weight_decay: NonNegativeFloat = 0.0  # L2
    decoupled_decay: bool = False  # AdamW's decay in place of L2
    average_epochs: NonNegativeFloat = 0.0  # validate and keep a running average of the weights, over about this many
    batch_answers: PositiveInt = 2048
    window: int = Field(default=200, ge=2)  # longer histories are split into windows of this many answers
    max_epochs: PositiveInt = 100
    patience: PositiveInt = 5  # early stopping: epochs without improvement on validation
    seed: NonNegativeInt = 0
    mixed_precision: bool = True  # train in bfloat16 on processors that have it

    # What `knowtrace tune` varies: a tuple is a range on a log scale, and a list is a set of choices.
    search: ClassVar[dict[str, Any]] = {"learning_rate": (3e-4, 5e-3), "average_epochs": [0.0, 1.0]}
    # For a model that was saved before a setting existed: the value under which it predicts as it did.
    values_before_added: ClassVar[dict[str, Any]] = {}


class Model(nn.Module):
    """Subclass this, set `Settings` and implement `forward`. Every other hook is optional.

    In shapes, B counts students, T steps and K candidate questions.

    `init_state`, `step` and `predict_next` are the incremental form of `forward`, for a model with `carries_state`.
    With them, a live student's answer and a query cost the same however long the history is. Without them, the
    history is kept and `forward` is run on it. They are called in evaluation mode and without gradients, possibly
    from several threads at once, so they must not modify the model. `models.layers.state` has helpers for them.
    """

    Settings: ClassVar[type[Schedule]] = Schedule
    version: ClassVar[int] = 1  # raise it with any change to the arithmetic: it is part of each training's cache key
    uses_questions: ClassVar[bool] = False  # reads question ids, where the dataset has them
    needs_questions: ClassVar[bool] = False  # is not applicable to a dataset without question ids
    uses_times: ClassVar[bool] = False  # reads times if `catalogue.has_times`; otherwise tables label it "no time"
    needs_times: ClassVar[bool] = False  # is not applicable unless `catalogue.has_times`
    # True: evaluated on whole histories. False: on windows that overlap by half.
    carries_state: ClassVar[bool] = False
    # True promises that a training step can be replayed as a CUDA graph: docs/scale.md lists the conditions.
    capturable: ClassVar[bool] = False
    # Whether `init_state`, `step` and `predict_next` are used. It is True for a class that defines the last.
    is_incremental: ClassVar[bool] = False
    # Whether `predict_queries` is used. It is True for a class that defines it.
    accepts_queries: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        """A user's subclass inherits none of these flags: a graph replay or a parent's hook would skip its changes."""
        super().__init_subclass__()
        attributes, is_built_in = vars(cls), cls.__module__.startswith("knowtrace.")
        cls.capturable = attributes.get("capturable", is_built_in)
        for flag, hook in (("is_incremental", "predict_next"), ("accepts_queries", "predict_queries")):
            is_inherited = is_built_in and getattr(cls, flag) and "forward" not in attributes
            setattr(cls, flag, attributes.get(flag, hook in attributes or is_inherited))

    def __init__(self, settings: Schedule, catalogue: Catalogue) -> None:
        """`settings` is an instance of `Settings`. `catalogue` has the dataset's sizes, ids and columns."""
        super().__init__()
        self.settings, self.catalogue = settings, catalogue

    def forward(self, batch: Batch) -> Tensor:
        """Logits [B, T] for `batch`. Column t predicts answer t from earlier steps and from the question asked at t."""
        raise NotImplementedError

    def init_state(self, batch_size: int) -> State:
        """The state of `batch_size` students with no answers: new contiguous tensors [B, ...] of any dtype.

        Callers select students by indexing the first axis of every tensor, and save the tensors as they are. The keys
        and dtypes are fixed. Other axes may grow in `step`, as those of `layers.state.init_table` do.
        """
        raise NotImplementedError

    def step(self, state: State, answers: Batch) -> None:
        """Add one answer of each student to `state`, by replacing its tensors or by modifying them in place.

        Every tensor of `answers` is [B], with all of `catalogue.features` and no padding. No two tensors of `state`
        may share memory, and none may share it with a parameter or with `answers`.
        """
        raise NotImplementedError

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        """Logits [B, K]: what `forward` gives for each candidate if it is the next step. `state` stays unchanged.

        Every tensor of `candidates` is [B, K]. Candidates are independent of each other, and each one's `gap` counts
        from the last answer in `state`. `correct`, and every other column that is known after the answer, is zero.
        """
        raise NotImplementedError

    def predict_queries(self, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
        """Logits [B, K]: what `forward` gives for query k if it follows the first `steps[b, k]` answers of `history`.

        This is an optimisation: queries share one pass over `history` [B, T], in place of a pass each. `queries`
        [B, K] are as the candidates of `predict_next`, and may have padding. A step is at most the row's length, and
        less than `window` unless the model has `carries_state`.
        """
        raise NotImplementedError

    def prepare(self, training: Dataset) -> None:
        """Before the first epoch, fit non-gradient parameters to the `training` students. Store them in buffers."""

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """Yield the scalar terms of the objective on `batch`. The trainer backpropagates each before the next."""
        yield cross_entropy(self(batch), batch.correct, batch.scored)

    def compute_losses_at_rows(self, batch: Batch, rows: Tensor) -> Iterator[Tensor]:
        """`losses`, for a model that stores values per training answer.

        `rows` [B, T] has each step's row in the dataset that `prepare` was given, and −1 on padding.
        """
        return self.losses(batch)

    def finish(self, validate: Callable[[], tuple[np.ndarray, np.ndarray]]) -> None:
        """Calibrate, after the last epoch. `validate()` returns the validation logits [N] and answers [N]."""

    def diagnostics(self) -> dict[str, float]:
        """Named statistics of the trained model, for its result file."""
        return {}

    def get_skill_parameters(self) -> dict[str, Tensor]:
        """Interpretable parameters by name, each [joint skills], which become columns of `knowtrace items`."""
        return {}

    def export_weights(self) -> dict[str, Tensor]:
        """`state_dict` as safetensors requires it: contiguous CPU tensors that share no memory."""
        return {name: tensor.cpu().contiguous().clone() for name, tensor in self.state_dict().items()}

    @classmethod
    def name(cls) -> str:
        """The name of the model's module or package."""
        file = Path(inspect.getfile(cls))
        return file.parent.name if file.stem == "__init__" else file.stem


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` is True, or 0 if it is nowhere True."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def cross_entropy(logits: Tensor, correct: Tensor, mask: Tensor) -> Tensor:
    """The mean binary cross-entropy where `mask` is True. All three are [B, T]."""
    return masked_mean(F.binary_cross_entropy_with_logits(logits.float(), correct.float(), reduction="none"), mask)
