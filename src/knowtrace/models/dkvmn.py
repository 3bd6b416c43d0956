"""Dynamic key-value memory networks (Zhang et al. 2017): the authors' code and sizes, with Adam in place of SGD."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.memory import read_then_write
from knowtrace.models.base import Batch, Model, Schedule, State
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.tables import Embedding, IndexedTensor, apply_per_answer


class DKVMNSettings(Schedule):
    slots: PositiveInt = 20  # N
    key_size: PositiveInt = 50  # d_k
    value_size: PositiveInt = 200  # d_v
    hidden: PositiveInt = 50
    learning_rate: PositiveFloat = 3e-3

    search = Schedule.search | {"slots": [10, 20, 50], "value_size": [50, 100, 200]}


class DKVMN(Model):
    Settings = DKVMNSettings
    carries_state = True

    def __init__(self, settings: DKVMNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.joint_skill_count = catalogue.joint_skills
        self.keys = nn.Parameter(torch.empty(settings.slots, settings.key_size))  # M^k
        self.first_values = nn.Parameter(torch.empty(settings.slots, settings.value_size))  # M₁
        self.skill = Embedding(self.joint_skill_count, settings.key_size)  # A
        self.interaction = Embedding(2 * self.joint_skill_count, settings.value_size)  # B
        self.erase = Linear(settings.value_size, settings.value_size)
        self.add = Linear(settings.value_size, settings.value_size)
        self.difficulty = Linear(settings.key_size, settings.hidden)
        self.summary = Linear(settings.value_size + settings.hidden, settings.hidden)
        self.output = Linear(settings.hidden, 1)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.1)

    def forward(self, batch: Batch) -> Tensor:
        k = IndexedTensor.from_ids(batch.skill, self.skill)
        r = read_then_write(self.first_values, self._address_slots(k), *self._compute_erase_and_add(batch))
        return self._compute_logits(r, k)

    def init_state(self, batch_size: int) -> State:
        return {"memory": self.first_values.detach().repeat(batch_size, 1, 1)}

    def step(self, state: State, answers: Batch) -> None:
        w = self._address_slots(IndexedTensor.from_ids(answers.skill, self.skill))[..., None]
        erase, add = (vectors[:, None] for vectors in self._compute_erase_and_add(answers))
        state["memory"].addcmul_(w, torch.addcmul(add, state["memory"], erase, value=-1))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        k = IndexedTensor.from_ids(candidates.skill, self.skill)
        return self._compute_logits(self._address_slots(k) @ state["memory"], k)

    def _address_slots(self, k: IndexedTensor) -> Tensor:
        """The correlation weights w [..., N]."""
        return apply_per_answer(k, lambda table: (table @ self.keys.T).float().softmax(-1))

    def _compute_erase_and_add(self, batch: Batch) -> tuple[Tensor, Tensor]:
        v = IndexedTensor.from_ids(batch.skill + self.joint_skill_count * batch.correct, self.interaction)
        return apply_per_answer(v.map(self.erase), torch.sigmoid), apply_per_answer(v.map(self.add), torch.tanh)

    def _compute_logits(self, r: Tensor, k: IndexedTensor) -> Tensor:
        """`r` [..., d_v] is what was read from the memory."""
        difficulty = apply_per_answer(k.map(self.difficulty), torch.tanh)
        return self.output(self.summary(torch.cat([r, difficulty], -1)).tanh()).squeeze(-1)
