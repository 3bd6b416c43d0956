"""Perturbed copies of histories, and the comparison of their logits with the original's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from knowtrace.data.columns import Availability, Column
from knowtrace.data.encoded import Dataset

TOLERANCE = 1e-4  # in logits, between batches of one shape

BEFORE: tuple[Availability, ...] = ("before",)
AFTER: tuple[Availability, ...] = ("after",)


@dataclass(frozen=True)
class Perturbation:
    """Which columns to replace at a target step and after it. No logit up to that step may depend on them."""

    name: str
    at_target: tuple[Availability, ...] = ()
    after_target: tuple[Availability, ...] = ()

    def get_mask(self, column: Column, offsets: np.ndarray) -> np.ndarray:
        """Where `column` is replaced. `offsets` counts steps from the target step."""
        return (offsets == 0) & (column.known in self.at_target) | (offsets > 0) & (column.known in self.after_target)


SECOND_RUN = Perturbation("nothing (a second run)")
SINGLE_PERTURBATIONS = (
    Perturbation("the answer being predicted", at_target=AFTER),
    Perturbation("later answers", after_target=AFTER),
    Perturbation("later questions and skills", after_target=BEFORE),
)
COMBINED = Perturbation("several inputs together", AFTER, BEFORE + AFTER)


@dataclass(frozen=True)
class Leak:
    """The largest difference that one perturbation caused in a logit that must not depend on it."""

    mode: str  # "evaluation" or "training"
    perturbation: str
    step: int  # from 1
    history_length: int
    difference: float

    def __str__(self) -> str:
        effect = f"moved step {self.step} of {self.history_length} by {self.difference:.2g}"
        return f"{self.mode:<10} {self.perturbation:<27} {effect}"


def compare_logits(
    mode: str, perturbation: str, differences: np.ndarray, tolerance: np.ndarray | float, history_length: int
) -> list[Leak]:
    """One leak if any of `differences`, which has an entry per step, exceeds `tolerance`, and none otherwise."""
    excessive = np.where(differences > tolerance, differences, 0)
    if not excessive.any():
        return []
    return [Leak(mode, perturbation, int(excessive.argmax()) + 1, history_length, float(excessive.max()))]


class Perturber:
    """Copies `histories` with some values replaced by different ones, which are drawn from `donors`."""

    def __init__(self, histories: Dataset, donors: Dataset, random: np.random.Generator) -> None:
        self.histories = histories
        self.replacements: dict[str, np.ndarray] = {}
        values, donor_values = histories.columns, donors.columns
        # A question and its skills come from one row, so that every pair is one that the data holds.
        item = "question", "joint_skill"
        for group in (item, *((name,) for name in values if name not in item)):
            key = next((name for name in reversed(group) if np.ptp(donor_values[name])), group[0])
            rows = _draw_different_rows(values[key], donor_values[key], random)
            self.replacements |= {name: donor_values[name][rows] for name in group}

    def perturb_from_steps(
        self, perturbation: Perturbation, students: np.ndarray, target_steps: np.ndarray, lengths: np.ndarray
    ) -> Dataset:
        """Copy i is the first `lengths[i]` steps of `students[i]`, perturbed from `target_steps[i]` on."""
        rows = self.histories.get_prefix_rows(students, lengths)
        offsets = rows - np.repeat(self.histories.starts[students] + target_steps, lengths)
        masks = {column.name: perturbation.get_mask(column, offsets) for column in self.histories.catalogue.columns}
        return self.replace_values(rows, lengths, masks)

    def replace_values(self, rows: np.ndarray, lengths: np.ndarray, masks: Mapping[str, np.ndarray]) -> Dataset:
        """`select_rows` of the histories, with each column replaced where its mask is true."""
        copies = self.histories.select_rows(rows, lengths)
        columns = copies.columns
        columns |= {name: np.where(mask, self.replacements[name][rows], columns[name]) for name, mask in masks.items()}
        return Dataset.from_columns(copies.catalogue, copies.starts, columns)


def _draw_different_rows(values: np.ndarray, donor_values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each of `values`, a random index at which `donor_values` differs from it, if there is one."""
    order = np.argsort(donor_values, kind="stable")
    first, end = (np.searchsorted(donor_values[order], values, side) for side in ("left", "right"))
    return order[(end + random.integers(np.maximum(1, len(order) - (end - first)))) % len(order)]
