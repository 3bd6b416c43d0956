"""One of `tally`'s LSTM networks."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.bridge import cast_to_autocast_dtype
from knowtrace.models.base import Batch
from knowtrace.models.layers.dense import Dropout, Linear, make_mlp
from knowtrace.models.layers.sequence import StackedLSTM, gather_previous, previous
from knowtrace.models.layers.tables import (
    Embedding,
    IndexedTensor,
    SkillMean,
    apply_per_answer,
    dot_with_candidates,
    dot_with_rows,
)
from knowtrace.models.tally.settings import TallySettings

MIN_QUERIES_TO_FACTORISE = 16
SKILL_INIT_STD = 0.3  # so that skills are distinct from the first update; question vectors start near zero
COMMON_QUESTION_ANSWERS = 100  # a question with this many training answers gets half of `common_question_gain`


class Network(nn.Module):
    question_counts: Tensor  # of training answers

    def __init__(self, settings: TallySettings, catalogue: Catalogue, feature_count: int) -> None:
        super().__init__()
        self.settings, size, hidden = settings, settings.embedding, settings.hidden
        uses_counts = bool(settings.rare_question_answers or settings.common_question_gain)
        self.register_buffer("question_counts", torch.ones(max(1, catalogue.questions)), persistent=uses_counts)
        self.question = Embedding(max(1, catalogue.questions), size, deviation=0.01)
        self.skills = SkillMean(catalogue, size, SKILL_INIT_STD)
        self.target = nn.Sequential(Linear(size + feature_count, hidden), Dropout(settings.dropout, relu=True))
        self.lstm = StackedLSTM(hidden + size + 2, [hidden], settings.dropout)
        self.head = make_mlp([3 * hidden + settings.head_features * feature_count, hidden, 1], settings.dropout)
        self.skill_output = Embedding(catalogue.joint_skills, hidden, deviation=0.01)

    def compute_question_scales(self, question: Tensor, sample: bool) -> Tensor:
        """The factor of each question's vector: with `sample`, after dropout, and otherwise its expected value."""
        settings, counts = self.settings, self.question_counts[question]
        rarity = settings.rare_question_answers / (settings.rare_question_answers + counts).clamp(min=1)
        keep_rate = (1 - settings.question_dropout) * (1 - rarity)
        gain = 1 + settings.common_question_gain * counts / (counts + COMMON_QUESTION_ANSWERS)
        return gain * (torch.rand_like(keep_rate) < keep_rate if sample else keep_rate)

    def _embed(self, question: Tensor, joint_skill: Tensor) -> Tensor:
        scales = self.compute_question_scales(question, self.training)[..., None]
        return self.question(question) * scales + self.skills(joint_skill)

    def encode_targets(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """e [..., embedding] and u [..., hidden], which encode the question of each step without its answer."""
        e = cast_to_autocast_dtype(self._embed(batch.question, batch.skill))
        return e, self.target(torch.cat([e, cast_to_autocast_dtype(features)], -1))

    def encode_answers(self, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """u, and the LSTM's input [..., hidden + embedding + 2], which adds the answer and its residual."""
        (e, u), correct = self.encode_targets(batch, features), batch.correct[..., None]
        residual = cast_to_autocast_dtype(2 * (correct - features[..., :1].sigmoid()))
        return u, torch.cat([u, e * residual, residual, (2 * correct - 1).to(u.dtype)], -1)

    def forward(self, batch: Batch, features: Tensor) -> Tensor:
        u, x = self.encode_answers(batch, features)
        h = previous(self.lstm(x))
        return self._apply_head(h, u, features) + dot_with_rows(h, self.skill_output.weight, batch.skill)

    def predict_queries(
        self, history: Batch, history_features: Tensor, queries: Batch, features: Tensor, steps: Tensor
    ) -> Tensor:
        """Logits [B, K], as in `Model.predict_queries`. `features` are those of `queries`."""
        outputs = self.lstm(self.encode_answers(history, history_features)[1])
        if steps.shape[1] >= MIN_QUERIES_TO_FACTORISE and ((steps == steps[:, :1]) | ~queries.real).all():
            return self._predict_at_one_step(gather_previous(outputs, steps[:, :1]), queries, features)
        h = gather_previous(outputs, steps)
        _, u = self.encode_targets(queries, features)
        return self._apply_head(h, u, features) + dot_with_rows(h, self.skill_output.weight, queries.skill)

    def _predict_at_one_step(self, h: Tensor, queries: Batch, features: Tensor) -> Tensor:
        """The same logits with fewer multiplications, where each row's queries share h [B, 1, hidden].

        W·[e; f] takes its e term once per distinct question, and W·[h; u; h ⊙ u] is one affine map of u per row.
        """
        target, hidden_layer, output_layer = (cast(Linear, x) for x in (self.target[0], self.head[0], self.head[2]))
        w_e, w_f = target.weight.split([self.question.embedding_dim, features.shape[-1]], 1)
        w_h, w_u, w_hu, w_skip = hidden_layer.weight.tensor_split([h.shape[-1] * i for i in (1, 2, 3)], 1)
        skill_count = self.skill_output.num_embeddings

        def project_pairs(pairs: Tensor) -> Tensor:
            return F.linear(self._embed(pairs // skill_count, pairs % skill_count), w_e, target.bias)

        u = apply_per_answer(IndexedTensor.from_ids(queries.question * skill_count + queries.skill, project_pairs))
        u = u.baddbmm_(features, w_f.T.expand(len(u), -1, -1)).relu_()
        hidden = torch.baddbmm(F.linear(h, w_h, hidden_layer.bias), u, (w_u + w_hu * h).mT)
        if self.settings.head_features:
            hidden.baddbmm_(features, w_skip.T.expand(len(u), -1, -1))
        skill_terms = dot_with_candidates(h[:, 0], self.skill_output(queries.skill))
        return features[..., 0] + output_layer(hidden.relu_()).squeeze(-1) + skill_terms

    def _apply_head(self, h: Tensor, u: Tensor, features: Tensor) -> Tensor:
        """The first feature is an average student's logit, to which the head adds a correction."""
        inputs = [h, u, h * u] + [cast_to_autocast_dtype(features)] * self.settings.head_features
        return features[..., 0] + self.head(torch.cat(inputs, -1)).squeeze(-1)
