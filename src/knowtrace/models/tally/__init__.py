"""tally: running statistics of a student's history, as features of a small LSTM network and of boosted trees.

docs/tally.md has the equations.
"""

from collections.abc import Callable, Iterator
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.columns import QUERY
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, Model, State, cross_entropy
from knowtrace.models.layers.sequence import make_step_indices
from knowtrace.models.tally.difficulty import Difficulty
from knowtrace.models.tally.features import FeatureExtractor
from knowtrace.models.tally.incremental import HostModel
from knowtrace.models.tally.network import Network
from knowtrace.models.tally.patterns import PatternTable
from knowtrace.models.tally.settings import TallySettings
from knowtrace.models.tally.tables import HostTable, Scaling, Tables
from knowtrace.models.tally.trees import Trees

# Not an attribute of the model, because a deep copy would detach the arrays from the copy's tensors.
_host_models: WeakKeyDictionary["Tally", tuple[Tensor, HostModel]] = WeakKeyDictionary()


def _clear_host_model(model: "Tally", *_: object) -> None:
    _host_models.pop(model, None)


class Tally(Model):
    Settings = TallySettings
    settings: TallySettings
    version = 2
    uses_questions = uses_times = carries_state = True
    training_features: Tensor
    blend: Tensor  # the weights of the networks' mean logit and of the trees' logit

    def __init__(self, settings: TallySettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.extractor = FeatureExtractor(settings, catalogue)
        feature_count = self.extractor.feature_count
        for name, table in Difficulty.make_zeros(catalogue)._asdict().items():
            self.register_buffer(name, torch.tensor(table))
        self.patterns = HostTable(PatternTable.make_empty() if settings.patterns else None)
        self.scaling = HostTable(Scaling.make_identity(feature_count) if settings.standardise else None)
        self.register_buffer("training_features", torch.zeros(1, feature_count), persistent=False)
        networks = nn.ModuleList(Network(settings, catalogue, feature_count) for _ in range(settings.networks))
        self.networks = cast(list[Network], networks)
        self.trees = Trees(settings.trees)
        tree_weight = settings.tree_share if settings.trees else 0.0
        self.register_buffer("blend", torch.tensor([1 - tree_weight, tree_weight]))
        self.register_load_state_dict_post_hook(_clear_host_model)

    def get_tables(self) -> Tables:
        difficulty = Difficulty(*(getattr(self, name).cpu().numpy() for name in Difficulty._fields))
        return Tables(difficulty, self.patterns.arrays, self.scaling.arrays)

    def prepare(self, training: Dataset) -> None:
        settings, (tables, features) = self.settings, self.extractor.fit_tables(training)
        for name, table in tables.difficulty._asdict().items():
            self.get_buffer(name).copy_(torch.tensor(table))
        self.patterns.arrays, self.scaling.arrays = tables.patterns, tables.scaling
        for network in self.networks:
            counts = np.bincount(training.question, minlength=len(network.question_counts))
            network.question_counts.copy_(torch.from_numpy(counts))
        if settings.trees:
            self.trees.fit(features, training.correct, settings.tree_rate, settings.seed)
        self.training_features = torch.from_numpy(features).to(self.training_features.device)
        _clear_host_model(self)

    def compute_losses_at_rows(self, batch: Batch, rows: Tensor) -> Iterator[Tensor]:
        features = self.training_features[rows]  # computed over whole histories, of which `batch` has only windows
        for network in self.networks:
            yield cross_entropy(network(batch, features), batch.correct, batch.scored)

    def finish(self, validate: Callable[[], tuple[np.ndarray, np.ndarray]]) -> None:
        """The weights need not sum to 1, so they also act as a temperature for overconfident networks."""
        from knowtrace.models.tally.blend import fit_weights  # slow to import; only training needs it

        if self.settings.fit_blend:
            prior, component_logits = np.array(self.blend.tolist()), []
            for one_hot_weights in torch.eye(2):
                self.blend.copy_(one_hot_weights)
                logits, correct = validate()
                component_logits.append(logits)
            self.blend.copy_(torch.tensor(fit_weights(np.stack(component_logits, 1), correct, prior)))

    def diagnostics(self) -> dict[str, float]:
        return {"network_weight": round(self.blend[0].item(), 4), "tree_weight": round(self.blend[1].item(), 4)}

    def forward(self, batch: Batch) -> Tensor:
        host_features = self.extractor.compute_for_batch(batch, self.get_tables())
        features = torch.from_numpy(host_features).to(batch.real.device)
        return self._blend_logits([network(batch, features) for network in self.networks], host_features)

    def init_state(self, batch_size: int) -> State:
        """The state is on the host, whatever the model's device."""
        return self._get_host_model().init_state(batch_size)

    def step(self, state: State, answers: Batch) -> None:
        self._get_host_model().step(state, answers)

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        return torch.from_numpy(self._get_host_model().predict_next(state, candidates)).to(candidates.skill.device)

    def _get_host_model(self) -> HostModel:
        """Cached while its arrays share memory with the weights. Moving the model ends that, and replaces `blend`.

        `prepare` and `load_state_dict` replace tables instead of modifying them, so they clear the cache.
        """
        if (entry := _host_models.get(self)) is None or entry[0] is not self.blend or not entry[0].is_cpu:
            host_model = HostModel(self.extractor, self.get_tables(), self.networks, self.trees, self.blend)
            entry = _host_models[self] = self.blend, host_model
        return entry[1]

    def predict_queries(self, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
        # The features are computed in one pass over each row's answers and queries, merged in order of step.
        width = history.real.shape[1]
        order = torch.cat([2 * make_step_indices(history.real) + 1, 2 * steps], 1).argsort(stable=True)
        marked_queries = queries._replace(correct=torch.full_like(queries.correct, QUERY))
        merged = history.concatenate(marked_queries).map(lambda tensor: tensor.gather(1, order))
        merged_features = self.extractor.compute_for_batch(merged, self.get_tables())
        host_features = merged_features[np.arange(len(order))[:, None], order.argsort().cpu().numpy()]
        features = torch.from_numpy(host_features).to(steps.device)
        logits = [
            network.predict_queries(history, features[:, :width], queries, features[:, width:], steps)
            for network in self.networks
        ]
        return self._blend_logits(logits, host_features[:, width:])

    def _blend_logits(self, network_logits: list[Tensor], host_features: np.ndarray) -> Tensor:
        network_weight, tree_weight = self.blend
        logits = network_weight * torch.stack(network_logits).mean(0)
        tree_logits = self.trees(np.ascontiguousarray(host_features).reshape(-1, self.extractor.feature_count))
        return logits + tree_weight * torch.from_numpy(tree_logits).to(logits.device).view_as(logits)
