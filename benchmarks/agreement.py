"""pyKT's weights in our models: the two should predict alike.

DKVMN is absent, as ours is the authors' network and pyKT's is not. LPKT is absent, as pyKT's draws its initial state at
random. pyKT's `atkt` is our `atkt_released`.
"""

import re
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks import pykt_peer as pykt
from benchmarks.common import DEVICE, Selection, build_model, make_row_key, record_row
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset, load_dataset
from knowtrace.models.base import Batch, Model
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode

TOLERANCE, WINDOW_COUNT = 1e-4, 8
_DKT = {"interaction_emb": "embedding", "lstm_layer": "lstm.layers.0", "out_layer": "output"}
# Substrings of pyKT's parameter names, and their replacements in ours. The first that matches is used.
RENAMINGS = {
    "dkt": _DKT,
    "dkt_plus": _DKT,
    "kqn": {"linear": "knowledge", "skill_encoder.0": "skill_hidden", "skill_encoder.2": "skill_output"},
    "atkt": {"rnn": "lstm", "fc": "output", "_emb": "", "mlp": "score.0", "similarity": "score.2"},
    "sakt": {
        "exercise_emb": "skill",
        "_emb": "",
        "attn.out_proj": "attention.output",
        "attn.in_proj": "attention.in_proj",
        "attn_layer_norm": "norms.0",
        "FFN_layer_norm": "norms.1",
        "FFN.FFN.0": "feed_forward.0",
        "FFN.FFN.3": "feed_forward.2",
        "pred": "output.1",
    },
    "akt": {
        "qa_embed": "g",
        "q_embed": "c",
        "model.blocks_1.0": "network.knowledge_encoder.0",
        "model.blocks_2.0": "network.question_encoder.0",
        "model.blocks_2.1": "network.retriever.0",
        "masked_attn_head": "attention",
        "k_linear": "key",
        "v_linear": "value",
        "out_proj": "output",
        "gammas": "theta",
        "layer_norm1": "norms.0",
        "layer_norm2": "norms.1",
        "linear1": "feed_forward.0",
        "linear2": "feed_forward.2",
        "out.0": "network.head.0",
        "out.3": "network.head.2",
        "out.6": "network.head.4",
    },
    "saint": {
        "encoder.0.embd_ex": "question",
        "encoder.0.emb_cat": "skills",
        "decoder.0.embd_res": "answer",
        "embd_pos": "position",
        "multi_en": "attention",
        "multi_de1": "attention",
        "multi_de2": "cross_attention",
        "out_proj": "output",
        "layer_norm1": "input_norm",
        **{f"encoder.{index}.layer_norm2": f"encoder.{index}.output_norm" for index in range(2)},
        "layer_norm2": "encoded_norm",
        "layer_norm3": "output_norm",
        "ffn_en.FFN.0": "feed_forward.0",
        "ffn_en.FFN.3": "feed_forward.2",
        "out.": "output.1.",
    },
    "dkt_forget": _DKT | {"c_integration.cemb": "context"},
}


def copy_weights(name: str, peer: nn.Module, model: Model) -> None:
    """Load the weights of pyKT's `peer` into `model`."""
    renamings, targets, weights = RENAMINGS[name], model.state_dict(), {}
    for peer_key, tensor in peer.state_dict().items():
        key = re.sub("|".join(map(re.escape, renamings)), lambda match: renamings[match[0]], peer_key)
        module, is_packed, parameter = key.partition("in_proj_")  # torch's attention packs its three projections
        if is_packed:
            projections = zip(("query", "key", "value"), tensor.chunk(3), strict=True)
            weights |= {f"{module}{projection}.{parameter}": x for projection, x in projections}
        weights[key] = tensor
    if name == "kqn":
        weights["input_weights.weight"] = weights["rnn.weight_ih_l0"].T
        weights["rnn.weight_ih_l0"] = targets["rnn.weight_ih_l0"]
    if name == "atkt":  # pyKT's embeddings end with a row for padding
        weights["input_weights.weight"] = weights["lstm.weight_ih_l0"]
        weights |= {key: targets[key] for key in ("lstm.weight_ih_l0", "padding")}
        weights |= {key: weights[key][:-1] for key in ("skill.weight", "answer.weight")}
    if name == "saint":  # here it is our table that ends with a row for padding
        weights["skills.weight"] = F.pad(weights["skills.weight"], (0, 0, 0, 1))
        weights["skills.members"] = targets["skills.members"]
    model.load_state_dict({key: weights[key].reshape(x.shape) for key, x in targets.items()})


def compute_peer_probabilities(name: str, peer: nn.Module, dataset: Dataset, batch: Batch) -> Tensor:
    """[B, T − 1], of each answer but the first. `batch` holds all of `dataset`."""
    skill, correct = batch.skill, batch.correct
    if name == "akt":
        return peer(skill, correct)[0][:, 1:]
    if name == "saint":
        return peer(batch.question, skill, correct[:, :-1])[:, 1:]
    if name in ("kqn", "sakt"):
        return peer(skill[:, :-1], correct[:, :-1], skill[:, 1:])
    if name == "dkt_forget":  # with the features that pyKT's loader computes
        _, features = next(iter(DataLoader(pykt.make_training_rows(name, dataset, np.arange(len(skill))), len(skill))))
        by_skill = peer(skill[:, :-1], correct[:, :-1], features)
    else:
        by_skill = (peer(skill, correct)[0] if name == "atkt" else peer(skill, correct))[:, :-1]
    return by_skill.gather(2, skill[:, 1:, None])[..., 0]


@torch.no_grad()
def measure_largest_difference(name: str, dataset: Dataset) -> float:
    """In probability, over the first windows of some long histories, with perturbed initial weights."""
    students = np.flatnonzero(dataset.lengths >= pykt.WINDOW)[:WINDOW_COUNT]
    lengths, skill_count = np.full(len(students), pykt.WINDOW), dataset.catalogue.joint_skills
    # As pyKT sees the data: one concept per joint skill, and no features.
    catalogue = replace(dataset.catalogue, skills=skill_count, members=np.arange(skill_count)[:, None], features=())
    dataset = replace(dataset, catalogue=catalogue).select_rows(dataset.get_prefix_rows(students, lengths), lengths)
    model = build_model("atkt_released" if name == "atkt" else name, dataset).eval()
    peer = pykt.build_model(name, catalogue).eval()
    for weight in peer.parameters():
        weight += 0.03 * torch.randn_like(weight)
    copy_weights(name, peer, model)
    windows = make_windows(dataset, np.arange(len(students)), pykt.WINDOW, overlap=1)
    batch, _ = next(BatchLoader(dataset, DEVICE).iterate_batches(windows, group_by_length(windows, lengths.sum())))
    with use_deterministic_mode(DEVICE):
        expected = compute_peer_probabilities(name, peer, dataset, batch)
        return float((model(batch)[:, 1:].sigmoid() - expected).abs().max())


def run(selection: Selection) -> None:
    for dataset_name in selection.datasets:
        for name in (name for name in selection.models if name in RENAMINGS):
            difference = measure_largest_difference(name, load_dataset(dataset_name))
            key = make_row_key(name, dataset_name)
            record_row("benchmarks/agreement", key, largest_difference_in_probability=difference)
            if not difference < TOLERANCE:
                raise KnowtraceError(f"{name} differs from pyKT's by {difference:.2g} in probability on {dataset_name}")
