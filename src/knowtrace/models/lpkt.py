"""Learning process-consistent knowledge tracing (Shen et al. 2021).

H has one row per skill. ρ_tk is 1 for the question's skills and γ for the others. m_t embeds the answer's duration and
i_t the interval since the previous answer; each is omitted where the dataset lacks it, and neither enters p_t.

    r_t = Σ_k ρ_tk·H_(t−1)[k] / Σ_k ρ_tk;  p_t = mean of the entries of σ(W₅[E_q[q_t]; r_t])
    l_t = W₁[E_q[q_t]; m_t; a_t repeated];  u_t = [r_t; l_(t−1); l_t; i_t];  g_t = σ(W₃u_t) ⊙ (1 + tanh(W₂u_t)) / 2
    H_t[k] = ρ_tk·dropout(g_t) + σ(W₄[H_(t−1)[k]; g_t; i_t]) ⊙ H_(t−1)[k]

All rows of H₀ are one learned vector. The public code draws H₀ at random in every pass, in evaluation too.
"""

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP
from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.linear import linear
from knowtrace.kernels.lpkt_scan import run_lpkt_scan
from knowtrace.kernels.lpkt_scan.reference import LPKTWeights, update_rows
from knowtrace.models.base import Batch, Model, Rate, Schedule, State
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.history import BUCKET_COUNT, make_log_boundaries
from knowtrace.models.layers.sequence import previous
from knowtrace.models.layers.state import init_table, read_table, write_table
from knowtrace.models.layers.tables import Embedding

MAX_INTERVAL_MINUTES = 43200


class LPKTSettings(Schedule):
    embedding: PositiveInt = 64  # d
    answer_embedding: PositiveInt = 64  # d_a, the number of times that the answer is repeated
    gamma: float = Field(default=0.03, ge=0, le=1)
    dropout: Rate = 0.2
    learning_rate: PositiveFloat = 3e-3
    halve_every: PositiveInt | None = 10

    search = Schedule.search | {"gamma": [0.0, 0.003, 0.03], "dropout": [0.1, 0.2, 0.4]}


class BucketEmbedding(Embedding):
    """Embeds round(log₂(1 + x))."""

    boundaries: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(BUCKET_COUNT, size)
        self.register_buffer("boundaries", make_log_boundaries().float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.bucketize(x.contiguous(), self.boundaries))


class LPKT(Model):
    Settings = LPKTSettings
    settings: LPKTSettings
    uses_questions = needs_questions = uses_times = carries_state = True
    members: Tensor

    def __init__(self, settings: LPKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size, self.skill_count = settings.embedding, catalogue.skills
        has_durations, has_times = DURATION in catalogue.features, catalogue.has_times
        self.register_buffer("members", torch.tensor(catalogue.members))
        self.question = Embedding(catalogue.questions, size)
        self.duration = BucketEmbedding(size) if has_durations else None
        self.interval = BucketEmbedding(size) if has_times else None
        self.initial = nn.Parameter(torch.empty(1, size))
        self.learning = Linear((1 + has_durations) * size + settings.answer_embedding, size)  # W₁
        self.gain = Linear((3 + has_times) * size, 2 * size)  # W₃ above W₂
        self.forget = Linear((2 + has_times) * size, size)  # W₄
        self.output = Linear(2 * size, size)  # W₅
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.xavier_uniform_(parameter)

    def embed_learning(self, batch: Batch, e: Tensor) -> Tensor:
        """l [..., d], from the question embeddings e."""
        m = [] if self.duration is None else [self.duration(batch.features[DURATION.name])]
        a = batch.correct[..., None].expand(*batch.correct.shape, self.settings.answer_embedding)
        return self.learning(torch.cat([e, *m, a], -1))

    def compute_recurrence_inputs(
        self, batch: Batch, previous_learning: Tensor, learning: Tensor
    ) -> tuple[Tensor, Tensor, LPKTWeights]:
        """The terms of W₃ and W₂, and of W₄, that do not depend on the state, and the weights of the other terms."""
        size, gain, forget = self.settings.embedding, self.gain, self.forget
        u, forget_inputs = [previous_learning, learning], forget.bias.expand_as(learning)
        if self.interval is not None:
            minutes = (batch.features[GAP.name] + batch.features[HIDDEN_GAP.name]) // 60
            u.append(self.interval(minutes.clamp(max=MAX_INTERVAL_MINUTES)))
            forget_inputs = linear(u[-1], forget.weight[:, 2 * size :], forget.bias)
        weights = LPKTWeights(gain.weight[:, :size], forget.weight[:, size : 2 * size], forget.weight[:, :size])
        return linear(torch.cat(u, -1), gain.weight[:, size:], gain.bias), forget_inputs, weights

    def compute_logits(self, e: Tensor, r: Tensor) -> Tensor:
        return self.output(torch.cat([e, r], -1)).float().sigmoid().mean(-1).logit(eps=1e-6)

    def forward(self, batch: Batch) -> Tensor:
        e, skills = self.question(batch.question), self.members[batch.skill]
        learning = self.embed_learning(batch, e)
        gain_inputs, forget_inputs, weights = self.compute_recurrence_inputs(batch, previous(learning), learning)
        gamma, rate = self.settings.gamma, self.settings.dropout * self.training
        r = run_lpkt_scan(gain_inputs, forget_inputs, skills, self.skill_count, gamma, self.initial[0], weights, rate)
        return self.compute_logits(e, r)

    def init_state(self, batch_size: int) -> State:
        """l_(t−1), Σ_k H[k], and the rows of H as a table, whose default row stands for every unpractised skill."""
        initial = self.initial.detach()
        return init_table("H", initial[0], batch_size) | {
            "learning": initial.new_zeros(batch_size, initial.shape[1]),
            "row_sum": self.skill_count * initial.expand(batch_size, -1),
        }

    def step(self, state: State, answers: Batch) -> None:
        learning = self.embed_learning(answers, self.question(answers.question))
        inputs = self.compute_recurrence_inputs(answers, state["learning"], learning)
        skills, skill_rows, r = self._read_rows(state, answers.skill[:, None])
        # Every stored row is updated with ρ = γ. Copies of the question's rows, updated with ρ = 1, replace theirs.
        sizes = [state["H.rows"].shape[1], skills.shape[2]]
        relevance = F.pad(r.new_ones(sizes[1]), (sizes[0], 0), value=self.settings.gamma)
        rows = update_rows(torch.cat([state["H.rows"], skill_rows[:, 0]], 1), relevance, r[:, 0], *inputs)
        state["H.rows"], state["learning"] = rows[:, : sizes[0]].contiguous(), learning
        write_table(state, "H", skills, rows[:, sizes[0] :])
        rows, practised_count = state["H.rows"], state["H.count"]
        multiplicities = (torch.arange(rows.shape[1], device=rows.device) <= practised_count).to(rows)
        multiplicities[:, :1] = self.skill_count - practised_count
        state["row_sum"] = (multiplicities[..., None] * rows).sum(1)

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        return self.compute_logits(self.question(candidates.question), self._read_rows(state, candidates.skill)[2])

    def _read_rows(self, state: State, joint_skills: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For `joint_skills` [B, K]: their skills [B, K, S], padded by repetition, those rows of H, and r [B, K, d]."""
        members, gamma = self.members[joint_skills], self.settings.gamma
        is_member = members < self.skill_count
        skills = torch.where(is_member, members, members[..., :1])
        rows, extra_relevance = read_table(state, "H", skills), (1 - gamma) * is_member[..., None]
        weighted_sum = (extra_relevance * rows).sum(2) + gamma * state["row_sum"][:, None]
        return skills, rows, weighted_sum / (extra_relevance.sum(2) + gamma * self.skill_count)
