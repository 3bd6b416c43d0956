"""The KQN paper's analyses of the skill vectors on one dataset."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import safetensors.torch
import torch

from knowtrace.analyses import skill_geometry as geometry
from knowtrace.analyses.kqn_cache import ANALYSIS_VERSION, compute_skills_hash
from knowtrace.analyses.kqn_result import DistanceComparison, KQNResult, StudentTrace
from knowtrace.analyses.kqn_rows import get_vectors_file, make_transfer_row, read_skills
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_atomically
from knowtrace.data.encoded import Dataset, load_dataset, load_split
from knowtrace.experiments.planned_rows import PlannedRow
from knowtrace.experiments.results import make_result_row
from knowtrace.experiments.workers import run_trainings
from knowtrace.models.base import Batch
from knowtrace.models.kqn import KQN

TRACE_STEP_COUNT, TRACE_SKILL_COUNT = 50, 6


def run_kqn_analysis(rows: Sequence[PlannedRow], runtime: RuntimeOptions) -> KQNResult:
    """Train `rows`, which come from `make_kqn_rows`, and analyse the skill vectors of their KQN models."""
    kqn_rows, reference = rows[:-1], rows[0].trainings[0]
    dataset, split = load_dataset(reference.dataset), load_split(reference.dataset, reference.fold)
    run_trainings([row.trainings[0] for row in rows], runtime)
    models = [
        cast(KQN, row.trainings[0].load_trained_model(dataset, runtime)).requires_grad_(False) for row in kqn_rows
    ]

    # Only joint skills with one member are analysed: a set of skills has no single name or cluster.
    members, skills = dataset.catalogue.members, read_skills(reference.dataset)
    has_one_member = (members < dataset.catalogue.skills).sum(1) == 1
    single_skills = np.intersect1d(np.flatnonzero(has_one_member), dataset.select_students(split.train).joint_skill)
    if len(single_skills) < 3:
        raise KnowtraceError(
            f"KQN's analyses need 3 skills that occur alone; {reference.dataset} has {len(single_skills)}"
        )
    names, true_clusters = ([skills[column][i] for i in members[single_skills, 0]] for column in ("name", "cluster"))
    vectors = [model.compute_skill_vectors().numpy()[single_skills] for model in models]

    cluster_scores, student = {}, None
    if None not in true_clusters:  # the dataset is simulated, so a student's answers may be committed too
        cluster_scores = geometry.compute_cluster_scores(vectors[0], np.array(true_clusters))
        student = _trace_student(models[0], dataset, split.test, dict(zip(single_skills, names, strict=True)))

    with write_atomically(get_vectors_file(reference)) as temporary_path:
        safetensors.torch.save_file({"vectors": models[0].compute_skill_vectors().contiguous()}, temporary_path)
    transfer_row = make_transfer_row(rows)
    run_trainings(transfer_row.trainings, runtime)
    return KQNResult(
        format=2,
        # The local records, not imported ones: they belong to the weights that were analysed.
        rows=[make_result_row(row.spec, [row.trainings[0].read_record()]) for row in [*rows, transfer_row]],
        analysis_version=ANALYSIS_VERSION,
        skills_hash=compute_skills_hash(reference.dataset),
        skills=names,
        tree=geometry.compute_linkage(vectors[0]).round(5).tolist(),
        sensitivity={
            row.spec.variant: _compare_distances(vectors[0], variant_vectors)
            for row, variant_vectors in zip(kqn_rows, vectors, strict=True)
        },
        cluster_scores=cluster_scores,
        student=student,
    )


def _compare_distances(reference_vectors: np.ndarray, vectors: np.ndarray) -> DistanceComparison:
    """Both arguments are [skills, vector size]."""
    reference_distances = geometry.compute_distances(reference_vectors, "euclidean")
    distances = geometry.compute_distances(vectors, "euclidean")
    rho, p_value = geometry.run_mantel_test(reference_distances, distances)
    measures = {
        "eta": distances.mean(),
        "eta_cosine": geometry.compute_distances(vectors, "cosine").mean(),
        "xi": np.abs(reference_distances - distances).mean(),
        "mantel_rho": rho,
        "mantel_p": p_value,
    }
    return DistanceComparison.model_validate(
        {name: None if value is None else round(float(value), 4) for name, value in measures.items()}
    )


def _trace_student(model: KQN, dataset: Dataset, students: np.ndarray, skill_names: dict[int, str]) -> StudentTrace:
    """σ(k_t · v_s) after each first answer t of the longest history of `students`, for its most frequent skills s."""
    student = students[dataset.lengths[students].argmax()]
    rows = np.arange(*dataset.starts[student : student + 2])[:TRACE_STEP_COUNT]
    columns = {name: torch.tensor(values[rows])[None] for name, values in dataset.columns.items()}
    is_real = torch.ones(1, len(rows), dtype=torch.bool)
    asked_skills = dataset.joint_skill[rows].tolist()
    traced_skills = sorted(skill_names, key=lambda skill: -asked_skills.count(skill))[:TRACE_SKILL_COUNT]
    states = model.compute_knowledge_states(Batch.from_columns(columns, is_real, is_real))[0]
    return StudentTrace(
        skills=[skill_names[skill] for skill in traced_skills],
        asked=[traced_skills.index(skill) if skill in traced_skills else -1 for skill in asked_skills],
        correct=dataset.correct[rows].tolist(),
        probabilities=(model.compute_skill_vectors()[traced_skills] @ states.T)
        .sigmoid()
        .double()
        .round(decimals=3)
        .tolist(),
    )
