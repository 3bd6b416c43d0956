"""Tiny models for the leak check: one with each kind of leak, and causal ones that resemble them."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from knowtrace.models.base import Model, cross_entropy
from knowtrace.models.layers.sequence import previous


def get_steps(batch):
    return torch.arange(batch.real.shape[1])


def get_signs(batch):
    return (2.0 * batch.correct - 1) * batch.real


def get_next(values):
    return previous(values.flip(1)).flip(1)


def normalise_over_time(values):
    return values - values.mean(1, keepdim=True)


class Causal(Model):
    """A question's difficulty and the mean of the earlier answers, plus `compute_term`."""

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.difficulty = nn.Parameter(torch.zeros(catalogue.questions))
        self.weight = nn.Parameter(torch.ones(()))

    def compute_ability(self, batch):
        return previous(get_signs(batch).cumsum(1)) / (1 + get_steps(batch))

    def compute_term(self, batch):
        return 0

    def forward(self, batch):
        return self.weight * self.compute_ability(batch) - self.difficulty[batch.question] + self.compute_term(batch)


def define_model(compute_term, carries_state=False):
    return type("Defined", (Causal,), {"compute_term": compute_term, "carries_state": carries_state})


def leak_answer_where(condition, carries_state=False, size=1.0):
    return define_model(lambda _, batch: size * get_signs(batch) * condition(batch), carries_state)


class GatedBidirectional(Causal):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.gru = nn.GRU(1, 2, batch_first=True, bidirectional=True)
        self.output = nn.Linear(4, 1)
        self.gate = nn.Parameter(torch.tensor(-10.0))

    def compute_term(self, batch):
        return self.gate.sigmoid() * self.output(self.gru(get_signs(batch)[..., None])[0]).squeeze(-1)


class AfterUpdates(Causal):
    threshold = 10

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.register_buffer("update_count", torch.zeros(()))

    def compute_term(self, batch):
        self.update_count += self.training
        return get_signs(batch) * (self.update_count > self.threshold)


class AfterCalibration(Causal):
    calibrated = False

    def finish(self, validate):
        self.calibrated = True

    def compute_term(self, batch):
        return get_signs(batch) * self.calibrated


class BatchNormOverTime(Causal):
    """Its running statistics make evaluation causal."""

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.norm = nn.BatchNorm1d(1)

    def compute_ability(self, batch):
        return F.dropout(self.norm(super().compute_ability(batch)[:, None])[:, 0], 0.2, self.training)


class LeakInLosses(Causal):
    def losses(self, batch):
        yield cross_entropy(self(batch) + get_next(get_signs(batch)), batch.correct, batch.scored)


class LeakInSelectedLosses(Causal):
    def losses(self, batch):
        probabilities = (self(batch) + get_signs(batch)).sigmoid()
        yield F.binary_cross_entropy(probabilities[batch.scored], batch.correct[batch.scored].float())


class LeakInHandwrittenLoss(Causal):
    def compute_term(self, batch):
        return get_signs(batch) * self.training

    def losses(self, batch):
        yield F.softplus(-get_signs(batch) * self(batch))[batch.scored].mean()


class BatchNormWithCausalAuxiliaryLoss(BatchNormOverTime):
    def losses(self, batch):
        auxiliary = cross_entropy(-self.difficulty[batch.question], batch.correct, batch.real)
        yield (auxiliary + cross_entropy(self(batch), batch.correct, batch.scored)) / 2


class LeakInSlicedLosses(Causal):
    def losses(self, batch):
        logits = self(batch) + get_signs(batch)
        yield cross_entropy(logits[:, 1:], batch.correct[:, 1:], batch.scored[:, 1:])


def is_context_window(batch):
    return ~batch.scored[:, 1:2]


def count_later_in_run(batch):
    """A run on one skill often ends with a right answer."""
    return (get_next(batch.skill) == batch.skill) & get_next(batch.real)


ANSWER, LATER_ANSWERS, LATER_QUESTIONS = "the answer being predicted", "later answers", "later questions and skills"

# The mode and the perturbation that must be named. The tests use windows of 16 and a history of 160 answers.
LEAKY_MODELS = {
    "own answer": (leak_answer_where(lambda batch: True), "evaluation", ANSWER),
    "faint": (leak_answer_where(lambda batch: True, size=2e-4), "evaluation", ANSWER),
    "late in a history": (leak_answer_where(lambda batch: get_steps(batch) > 150, True), "evaluation", ANSWER),
    "one late step": (leak_answer_where(lambda batch: get_steps(batch) == 131, True), "evaluation", ANSWER),
    "periodic": (leak_answer_where(lambda batch: get_steps(batch) % 13 == 7), "evaluation", ANSWER),
    "late and periodic": (
        leak_answer_where(lambda batch: (get_steps(batch) > 100) & (get_steps(batch) % 32 == 5), True),
        "evaluation",
        ANSWER,
    ),
    "one skill": (leak_answer_where(lambda batch: batch.skill == 3), "evaluation", ANSWER),
    "context windows": (leak_answer_where(is_context_window), "evaluation", ANSWER),
    "one step of context windows": (
        leak_answer_where(lambda batch: is_context_window(batch) & (get_steps(batch) == 11)),
        "evaluation",
        ANSWER,
    ),
    "next answer": (define_model(lambda _, batch: get_next(get_signs(batch))), "evaluation", LATER_ANSWERS),
    "next skill": (define_model(lambda _, batch: count_later_in_run(batch)), "evaluation", LATER_QUESTIONS),
    "length": (define_model(lambda _, batch: batch.real.sum(1, keepdim=True) / 50, True), "evaluation", "length"),
    "padding": (define_model(lambda _, batch: (~batch.real).sum(1, keepdim=True) / 50, True), "evaluation", "padding"),
    "batch mean": (
        define_model(lambda _, batch: previous(get_signs(batch)).mean(0)),
        "evaluation",
        "batch companions",
    ),
    "row index": (
        define_model(lambda _, batch: torch.arange(len(batch.real))[:, None] / 50),
        "evaluation",
        "batch companions",
    ),
    "random": (define_model(lambda _, batch: torch.rand(batch.real.shape)), "evaluation", "nothing (a second run)"),
    "after many updates": (AfterUpdates, "evaluation", ANSWER),
    "after calibration": (AfterCalibration, "evaluation", ANSWER),
    "batch norm over time": (BatchNormOverTime, "training", LATER_ANSWERS),
    "mean over time in training": (
        define_model(lambda model, batch: normalise_over_time(previous(get_signs(batch))) * model.training),
        "training",
        LATER_ANSWERS,
    ),
    "next skill in training": (
        define_model(lambda model, batch: count_later_in_run(batch) & model.training),
        "training",
        LATER_QUESTIONS,
    ),
    "losses": (LeakInLosses, "training", LATER_ANSWERS),
    "losses of selected steps": (LeakInSelectedLosses, "training", ANSWER),
    "losses of sliced steps": (LeakInSlicedLosses, "training", ANSWER),
    "beside a causal auxiliary loss": (BatchNormWithCausalAuxiliaryLoss, "training", LATER_ANSWERS),
    "handwritten loss": (LeakInHandwrittenLoss, "training", ANSWER),
}


class DropoutOnDistinctPairs(Causal):
    """Which mask a step gets depends on the other questions and answers of the batch. The draws are as many."""

    def compute_term(self, batch):
        pairs, indices = (2 * batch.question + batch.correct).unique(return_inverse=True)
        kept = F.dropout(torch.ones(2 * len(self.difficulty)), 0.5, self.training)
        return previous(kept[indices] * pairs[indices] / 100)


class DropoutOnRightAnswers(Causal):
    """The number of draws depends on later answers."""

    def compute_term(self, batch):
        right = batch.correct == 1
        kept = F.dropout(torch.ones(int(right.sum())), 0.5, self.training)
        return previous(torch.zeros(right.shape).masked_scatter(right, kept))


class OtherGenerators(Causal):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.generator = np.random.default_rng(0)

    def compute_term(self, batch):
        return (random.random() + np.random.random() + self.generator.random()) / 3 if self.training else 0


class Reconstruction(Causal):
    def losses(self, batch):
        reconstruction = cross_entropy(self.weight * get_signs(batch), batch.correct, batch.real)
        yield reconstruction + cross_entropy(self(batch), batch.correct, batch.scored)


class ReconstructionBesideUnrecognisedLoss(Causal):
    def losses(self, batch):
        reconstruction = cross_entropy(self.weight * get_signs(batch), batch.correct, batch.real)
        yield reconstruction + cross_entropy(self(batch)[:, 2:], batch.correct[:, 2:], batch.scored[:, 2:])


class UnusualAttributes(Causal):
    """A sparse buffer, an expanded one, and a list that a hook refers to."""

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.register_buffer("adjacency", torch.eye(3).to_sparse(), persistent=False)
        self.register_buffer("ones", torch.ones(1).expand(3), persistent=False)
        self.identity = nn.Identity()
        self.outputs = outputs = []
        self.identity.register_forward_hook(lambda module, inputs, output: outputs.append(output))

    def compute_term(self, batch):
        self.identity(previous(get_signs(batch)))
        return self.outputs.pop()


class BatchNormOfQuestionTable(Causal):
    """It has running statistics, a counter and a tensor of its last step, none of which the check may change."""

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.norm, self.call_count = nn.BatchNorm1d(1), 0

    def compute_term(self, batch):
        self.call_count += 1
        self.table = self.norm(self.difficulty[:, None])[:, 0]
        return self.table[batch.question] / 10


class AmplifiedRounding(Causal):
    """The size of the batch changes a weight by one rounding error, which a steep function magnifies."""

    def compute_term(self, batch):
        weight = self.weight * (1 + 2.0**-23 * min(2, len(batch.real) // 100 + len(batch.real) % 2))
        return torch.sin(2e5 * weight * self.compute_ability(batch)).detach() / 4


CAUSAL_MODELS = {
    "plain": Causal,
    "dropout": define_model(lambda model, batch: F.dropout(previous(get_signs(batch)), 0.5, model.training)),
    "dropout on distinct pairs": DropoutOnDistinctPairs,
    "dropout on right answers": DropoutOnRightAnswers,
    "other generators": OtherGenerators,
    "batch mean at each step in training": define_model(
        lambda model, batch: previous(get_signs(batch)).mean(0) * model.training
    ),
    "reconstruction": Reconstruction,
    "reconstruction beside an unrecognised loss": ReconstructionBesideUnrecognisedLoss,
    "unusual attributes": UnusualAttributes,
    "batch norm of a table": BatchNormOfQuestionTable,
    "amplified rounding": AmplifiedRounding,
}
