"""The record of one training: its cache key's fields, its provenance and its scores."""

from typing import Any, Final, Literal

from knowtrace.config.validation import StrictModel

SplitName = Literal["valid", "test"]
NOT_RECORDED: Final = "not recorded"  # the value of a metric that was added after the record was written


class StoredModel(StrictModel):
    """Content of a JSON file. Defaults are not stored, so adding an optional field changes no existing file or key."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class TrainingIdentity(StoredModel):
    """`TrainingRun.identity`: the fields of the cache key."""

    dataset: str
    data_hash: str
    fold: int
    model: str
    protocol: int
    model_version: int
    source_hash: str | None = None  # of a study's own model
    settings: dict[str, Any]
    departures: dict[str, Any]  # the procedure's fields that differ from the protocol
    may_leak: bool = False  # exempt from the leak check, although there are no departures


class SubsetScore(StoredModel):
    answers: int
    auc: float


class CalibrationBins(StoredModel):
    """Per bin of predicted probability: the answer count, the sum of probabilities, and the correct answer count."""

    answers: list[int]
    expected: list[float]
    right: list[int]


class Scores(StoredModel):
    """The metrics of one split, as `compute_scores` returns them."""

    answers: int
    auc: float
    balanced_auc: float | Literal["not recorded"] | None = NOT_RECORDED  # None where it is undefined
    log_loss: float
    ece: float
    accuracy: float
    calibration: CalibrationBins
    slices: dict[str, SubsetScore]  # omits a slice that lacks either class
    multi_step: dict[str, SubsetScore] = {}  # by observed fraction, such as "0.2"
    auc_replicates: list[float]


class LearningCurves(StoredModel):
    """One value per epoch."""

    train_loss: list[float]
    valid_loss: list[float]
    valid_auc: list[float]


class Record(StoredModel):
    training: TrainingIdentity
    device: str
    precision: str
    torch: str
    seconds: float
    best_epoch: int
    hit_epoch_limit: bool
    curves: LearningCurves
    diagnostics: dict[str, Any]
    valid: Scores
    test: Scores | None = None  # None in a result row with `split: valid`

    @property
    def fold(self) -> int:
        return self.training.fold

    @property
    def seed(self) -> int:
        return int(self.training.settings["seed"])

    def has_scores(self, split: SplitName) -> bool:
        return split == "valid" or self.test is not None

    def get_scores(self, split: SplitName) -> Scores:
        """Requires `has_scores(split)`."""
        scores = self.valid if split == "valid" else self.test
        assert scores is not None, "the record has no test scores"
        return scores

    def replace_identity(self, **fields: Any) -> "Record":
        """A copy in which `fields` of `training` are replaced."""
        return self.model_copy(update={"training": self.training.model_copy(update=fields)})

    def replace_multi_step_scores(self, scores: dict[str, SubsetScore]) -> "Record":
        """A copy in which `test.multi_step` is `scores`."""
        return self.model_copy(update={"test": self.test and self.test.model_copy(update={"multi_step": scores})})
