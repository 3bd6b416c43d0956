import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.spatial.distance import pdist
from support import CATALOGUE, CPU, build_model, make_random_dataset, make_split, train_and_predict

from knowtrace.analyses import skill_geometry as geometry
from knowtrace.analyses.dkt_kqn import DKTOnKQN, DKTOnKQNSettings, WithSkillVectors
from knowtrace.analyses.protocol_overrides import ProtocolOverrides, expand_skills_to_rows
from knowtrace.data.encoded import Dataset
from knowtrace.evaluation import metrics
from knowtrace.training.batches import BatchLoader, make_windows


def normalise_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_distances_and_clusters():
    true_labels = np.repeat(np.arange(3), 6)
    vectors = normalise_rows(np.eye(3)[true_labels] + 0.1 * np.random.default_rng(0).random((18, 3)))
    np.testing.assert_allclose(geometry.compute_distances(vectors, "cosine"), pdist(vectors, "cosine"), atol=1e-12)
    scores = geometry.compute_cluster_scores(vectors, true_labels)
    assert [score for by_linkage in scores.values() for score in by_linkage.values()] == [1.0] * 11
    assert geometry.compute_cluster_scores(vectors, np.tile(np.arange(3), 6))["euclidean"]["average"] < 0


def test_mantel_tells_related_from_unrelated():
    first, second = (pdist(points) for points in np.random.default_rng(0).random((2, 20, 3)))
    assert geometry.run_mantel_test(first, 2 * first) == pytest.approx((1, 0.001))
    assert geometry.run_mantel_test(first, 0 * first) == (None, None)
    rho, p_value = geometry.run_mantel_test(first, second)
    assert rho == pytest.approx(np.corrcoef(first, second)[0, 1])
    assert p_value > 0.05


def test_dkt_on_kqn_keeps_the_vectors_frozen(tmp_path):
    vectors = torch.rand(CATALOGUE.joint_skills, 4)
    safetensors.torch.save_file({"vectors": vectors}, tmp_path / "vectors")
    model = DKTOnKQN(DKTOnKQNSettings(embedding=4, hidden=[8], max_epochs=2), CATALOGUE)
    WithSkillVectors(vectors_file=str(tmp_path / "vectors")).initialise_weights(model)
    train_and_predict(model, make_random_dataset([10] * 12), make_split(12), tmp_path)
    assert torch.equal(model.skill_vectors, vectors)


def test_one_row_per_skill_repeats_the_label():
    merged = Dataset(
        catalogue=CATALOGUE,
        starts=np.array([0, 2, 3]),
        question=np.array([4, 3, 5]),
        joint_skill=np.array([4, 3, 5]),
        correct=np.array([1, 0, 1]),
    )
    rows = expand_skills_to_rows(merged)
    assert rows.starts.tolist() == [0, 3, 5]
    assert rows.joint_skill.tolist() == [0, 1, 3, 2, 3]
    assert rows.correct.tolist() == [1, 1, 0, 1, 1]


def test_cold_scoring_skips_each_windows_first_step_and_padding_adds_a_wrong_answer():
    loader, model = BatchLoader(make_random_dataset([4, 6]), CPU), build_model("gikt", window=4)
    cold, padded = (
        ProtocolOverrides(scoring=s).predict_students(model, loader, np.arange(2)) for s in ("cold", "cold_and_padded")
    )
    assert cold.rows.tolist() == [1, 2, 3, 5, 6, 7, 9]
    assert padded.correct.tolist() == [*cold.correct, 0]
    np.testing.assert_allclose(padded.logits[:-1], cold.logits, atol=1e-6)


def test_the_epoch_can_be_chosen_on_test_auc_or_validation_loss(tmp_path):
    procedure = ProtocolOverrides(epoch_by="test_auc")
    dataset, split = procedure.prepare_data(make_random_dataset([20] * 40), make_split(40))
    history, predictions = train_and_predict(
        build_model("dkt", max_epochs=5), dataset, split, tmp_path / "a", procedure
    )
    assert len(split.train) == 30
    assert metrics.compute_auc(predictions) == max(epoch.valid_auc for epoch in history.epochs)
    history, _ = train_and_predict(
        build_model("dkt", max_epochs=5),
        dataset,
        make_split(40),
        tmp_path / "b",
        ProtocolOverrides(epoch_by="valid_loss"),
    )
    assert history.best_epoch == 1 + np.argmin([epoch.valid_loss for epoch in history.epochs])


def test_batches_of_a_fixed_number_of_windows():
    windows = make_windows(make_random_dataset(list(range(2, 12))), np.arange(10), 200, 1)
    groups = ProtocolOverrides(batch_windows=4).group_windows(
        windows, build_model("dkt").settings, np.random.default_rng(0)
    )
    assert [len(group.windows) for group in groups] == [4, 4, 2]
    assert sorted(np.concatenate([group.windows for group in groups])) == list(range(10))
