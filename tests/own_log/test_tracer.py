import json
import shutil
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from fontTools.ttLib import TTFont
from logs import explode_skills, make_synthetic_log, run_cli
from matplotlib import font_manager
from matplotlib.figure import Figure
from support import LEAK_FREE_MODELS, ROOT, configure_small_model, run_command

import knowtrace
from knowtrace.core.errors import KnowtraceError
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.kernels.bridge import plain_forms
from knowtrace.training.batches import BatchLoader

LOG, NEW_LOG = make_synthetic_log(students=120), make_synthetic_log(students=3, answers=25, seed=1)
# One worker runs all the tests of a model, so that it is fitted once.
every_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(f"tracer_{name}")) for name in LEAK_FREE_MODELS]
)


def get_small_settings(name, **overrides):
    return configure_small_model(name, **overrides)[1].model_dump(exclude_defaults=True)


@cache
def fit_small_model(name="tally"):
    return knowtrace.fit(LOG, name, get_small_settings(name, max_epochs=10, patience=10, window=9))


@cache
def predict_new_log(name):
    return fit_small_model(name).predict(NEW_LOG)


def predict_probabilities(name, log):
    return (predict_new_log(name) if log is NEW_LOG else fit_small_model(name).predict(log))["p_correct"].to_numpy()


@every_model
def test_predict_matches_the_evaluator_and_scores_first_answers_too(name):
    tracer, probabilities = fit_small_model(name), predict_probabilities(name, NEW_LOG)
    dataset, _ = tracer._manifest.vocabulary.encode(tracer._read_logs(NEW_LOG, [], {}).answers)
    expected = predict_students(tracer._model, BatchLoader(dataset, tracer._device), np.arange(3))
    np.testing.assert_allclose(probabilities[expected.rows], expected.probabilities, atol=1e-5)
    np.testing.assert_allclose(probabilities[:1], predict_probabilities(name, NEW_LOG[:1]), atol=1e-5)


@every_model
def test_a_query_is_predicted_as_the_next_answer_and_changes_no_other_prediction(name):
    queries = NEW_LOG.with_columns(pl.col("correct").replace([0, 1], None))
    other_queries = queries.with_columns(question=pl.lit("q5"), skills=pl.lit("s1"))
    probabilities = predict_probabilities(name, pl.concat([queries, other_queries, NEW_LOG])).reshape(3, -1)
    np.testing.assert_allclose(probabilities[[0, 2]], [predict_probabilities(name, NEW_LOG)] * 2, atol=1e-5)


@every_model
def test_a_live_student_matches_the_batch_predictions(name):
    student, probabilities = fit_small_model(name).follow(), []
    for step, (_, question, skills, correct, time) in enumerate(NEW_LOG.filter(student="000").rows()):
        if step % 3 != 1:  # so that some answers follow each other with no prediction in between
            candidates = ["q1", (question, skills.split(";")), question, "never seen"]
            probabilities.append(student.predict(candidates, time=time))
        student.answer(question, correct=correct, time=time)
    expected = predict_probabilities(name, NEW_LOG)[:25][np.arange(25) % 3 != 1]
    np.testing.assert_allclose(np.array(probabilities)[:, 1:3].T, [expected] * 2, atol=1e-5)


@every_model
def test_a_saved_model_predicts_the_same(name, tmp_path):
    fit_small_model(name).save(tmp_path / "model")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "model.json", "weights.safetensors"]
    loaded = knowtrace.load(tmp_path / "model")
    assert loaded.predict(NEW_LOG).equals(predict_new_log(name))
    with plain_forms():  # as on a GPU
        np.testing.assert_allclose(
            loaded.predict(NEW_LOG[:9])["p_correct"], predict_probabilities(name, NEW_LOG)[:9], atol=1e-5
        )


def test_fit_and_load_ignore_a_models_directory_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/bkt.py").write_text("raise SystemExit")
    knowtrace.fit(LOG, "bkt").save("saved")
    assert knowtrace.load("saved").predict(NEW_LOG)["p_correct"].is_between(0, 1).all()


@every_model
def test_mastery_is_higher_after_correct_answers_and_the_class_table_has_its_last_values(name):
    answers = NEW_LOG.filter(student="001")
    log = pl.concat(answers.with_columns(student=pl.lit(f"always {value}"), correct=value) for value in (1, 0))
    class_mastery = fit_small_model(name).mastery(log)
    strong, weak = (fit_small_model(name).mastery(log, f"always {value}") for value in (1, 0))
    assert strong["answers"].unique().to_list() == list(range(26))
    np.testing.assert_allclose(strong.filter(answers=0)["mastery"], weak.filter(answers=0)["mastery"], atol=1e-5)
    assert strong.filter(answers=25)["mastery"].mean() > weak.filter(answers=25)["mastery"].mean()
    assert strong["last_answer"].sum() == explode_skills(answers).height
    expected = pl.concat(table.filter(answers=25).sort("skill") for table in (weak, strong))
    np.testing.assert_allclose(class_mastery.sort("student", "skill")["mastery"], expected["mastery"], atol=1e-5)


def test_class_mastery_is_the_mean_prediction_of_each_skills_questions(monkeypatch):
    monkeypatch.setattr("knowtrace.inference.probes.MAX_PROBES_PER_BLOCK", 30)  # two students in a block
    absent_student = NEW_LOG.head(1).with_columns(student=pl.lit("absent"), correct=None)
    log = pl.concat([NEW_LOG, absent_student])
    queries = log.select("student").unique().join(LOG.select("question", "skills").unique(), how="cross")
    predictions = explode_skills(fit_small_model().predict(queries, NEW_LOG, columns={"correct": ""}))
    expected = predictions.group_by("student", skill="skills").agg(pl.col("p_correct").mean())
    table = fit_small_model().mastery(log).join(expected, ["student", "skill"], how="full", coalesce=True)
    assert table.height == 4 * 5
    np.testing.assert_allclose(table["mastery"], table["p_correct"], atol=1e-5)
    answers = explode_skills(NEW_LOG).filter(student="002", skills="s3")["correct"]
    counts = table.select("student", "skill", "answer_count", "correct_count").rows()
    assert {("002", "s3", len(answers), answers.sum()), ("absent", "s3", 0, 0)} <= set(counts)


def test_a_long_history_has_a_row_and_a_mark_for_every_answer(tmp_path, monkeypatch):
    log = make_synthetic_log(students=1, answers=300).drop("time")
    mastery = fit_small_model("bkt").mastery(log, "000", columns={"time": ""})
    answers = mastery.drop_nulls("last_answer").unique("answers", maintain_order=True)
    assert answers.select("answers", "last_answer").rows() == list(enumerate(log["correct"], 1))
    assert mastery.height < 5 * 301
    monkeypatch.setattr("knowtrace.inference.mastery.MAX_SNAPSHOT_COUNT", 300)
    expected = fit_small_model("bkt").mastery(log, "000", columns={"time": ""}).join(mastery, ["answers", "skill"])
    np.testing.assert_allclose(expected["mastery"], expected["mastery_right"], atol=1e-6)

    figures = []
    monkeypatch.setattr("knowtrace.inference.figures.MAX_STUDENT_SKILLS", 2)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch()))
    knowtrace.draw_mastery(mastery, tmp_path / "mastery.png")
    correct_steps, wrong_steps = ({*marks.get_offsets()[:, 0]} for marks in figures[0].axes[0].collections)
    assert correct_steps == {*(log["correct"] == 1).arg_true() + 1}
    assert wrong_steps == {*range(1, 301)} - correct_steps


@every_model
def test_items_has_a_difficulty_for_every_question(name):
    items = fit_small_model(name).get_items()
    assert items.height == 12
    assert items["difficulty"].is_between(0, 1).sum() == 12
    # A model that reads only skills can tell just eight groups of questions apart.
    assert np.corrcoef(items["difficulty"], items["share_correct"])[0, 1] < -0.3


def test_items_has_the_parameters_that_bkt_predicts_with():
    items, skill_sets = fit_small_model("bkt").get_items(), fit_small_model("bkt").get_items(by="skill")
    assert items.columns[:5] == ["question", "skills", "difficulty", "answer_count", "share_correct"]
    assert (
        items["answer_count"].sum()
        == skill_sets["answer_count"].sum()
        == 30 * fit_small_model("bkt").summary.training_students
    )
    assert skill_sets.height == LOG["skills"].n_unique()
    for skills, prior, learn, guess, slip in skill_sets.select("skills", "prior", "learn", "guess", "slip").rows():
        student, p_correct = fit_small_model("bkt").follow(), prior * (1 - slip) + (1 - prior) * guess
        assert student.predict([(None, skills)]) == pytest.approx([p_correct], abs=1e-5)
        student.answer(skills=skills, correct=True)
        mastered = 1 - (1 - prior * (1 - slip) / p_correct) * (1 - learn)
        assert student.predict([(None, skills)]) == pytest.approx([guess + mastered * (1 - slip - guess)], abs=1e-5)


def test_refit_trains_on_all_students_and_keeps_the_metrics_and_the_calibration():
    log = LOG.head(900).with_columns(question=pl.when(pl.col("question") == "q1").then("student").otherwise("question"))
    settings = get_small_settings("tally", max_epochs=3)
    first, refitted = (knowtrace.fit(log, "tally", settings, refit=refit) for refit in (False, True))
    assert refitted.summary.held_out == first.summary.held_out
    assert refitted._model.diagnostics() == first._model.diagnostics() != {"network_weight": 0.7, "tree_weight": 0.3}
    assert first.predict(log)["unseen_question"].any()
    assert not refitted.predict(log)["unseen_question"].any()
    assert dict(refitted.get_items().select("question", "answer_count").rows()) == dict(
        log["question"].value_counts().rows()
    )


def test_the_default_model_beats_the_question_average_on_thirty_students():
    tracer = knowtrace.fit(make_synthetic_log(students=30))
    # The six held-out students are too few to compare AUCs on.
    scores, summary = tracer.evaluate(make_synthetic_log(students=150, seed=1)).scores, tracer.summary
    assert scores["tally"].auc > scores["question average"].auc + 0.05
    assert (summary.students, summary.answers, summary.questions, summary.skills) == (30, 900, 12, 5)


def test_coin_flips_with_a_row_per_skill_leak_neither_in_fitting_nor_in_predicting():
    coin_flips = make_synthetic_log(students=150).with_columns(correct=np.random.default_rng(0).integers(2, size=4500))
    tracer = knowtrace.fit(explode_skills(coin_flips), settings={"trees": 20, "max_epochs": 3})
    assert tracer.summary.held_out["tally"].auc == pytest.approx(0.5, abs=0.06)
    predictions = (
        fit_small_model().predict(explode_skills(NEW_LOG)).unique(["student", "time", "p_correct"], maintain_order=True)
    )
    np.testing.assert_array_equal(predictions["p_correct"], predict_probabilities("tally", NEW_LOG))


def test_row_order_and_ids_are_kept_in_polars_and_in_pandas():
    shuffled = NEW_LOG.with_row_index().sample(fraction=1, shuffle=True, seed=0)
    predictions = fit_small_model().predict(shuffled)
    assert predictions.drop("p_correct", "unseen_question", "unseen_skills").equals(shuffled)
    np.testing.assert_array_equal(predictions.sort("index")["p_correct"], predict_probabilities("tally", NEW_LOG))
    frame = shuffled.with_columns(pl.col("skills").str.split(";")).to_pandas().set_index("index")
    pandas_predictions = fit_small_model().predict(frame)
    assert pandas_predictions.index.equals(frame.index)
    assert "p_correct" not in frame
    np.testing.assert_array_equal(pandas_predictions["p_correct"], predictions["p_correct"])


def test_unseen_ids_are_flagged_and_still_depend_on_the_history():
    items = {"question": ["q1", "new", "newer", "q5"], "skills": ["s1", "s1", "new", None]}
    queries = pl.DataFrame({"student": "000", **items, "correct": None, "time": None})
    strong, weak = (
        fit_small_model().predict(pl.concat([NEW_LOG.with_columns(correct=answer), queries], how="vertical_relaxed"))[
            -4:
        ]
        for answer in (1, 0)
    )
    assert strong.select("unseen_question", "unseen_skills").rows() == [(0, 0), (1, 0), (1, 1), (0, 0)]
    assert (strong["p_correct"] > weak["p_correct"] + 0.05)[:3].all()


@pytest.mark.parametrize(
    ("name", "absent"), [("tally", "question"), ("tally", "skills"), ("gikt", "skills"), ("dkt", "skills")]
)
def test_a_log_needs_only_questions_or_only_skills(name, absent):
    tracer = knowtrace.fit(LOG.drop(absent), name, get_small_settings(name, max_epochs=8))
    assert tracer.summary.held_out[name].auc_low > 0.55
    assert not tracer.predict(NEW_LOG.drop(absent)).select(pl.any_horizontal(pl.col("^unseen.*$")).any()).item()


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (make_synthetic_log(students=9), {}, "too few students: 9"),
        (LOG.with_columns(correct=1), {}, "every answer in the log is correct"),
        (LOG.drop("question"), {"model": "gikt"}, "gikt needs question ids"),
        (LOG, {"model": "atkt_released", "settings": get_small_settings("atkt_released", max_epochs=2)}, "leaks"),
        (LOG, {"model": "talley"}, "no model talley"),
        (LOG, {"settings": {"max_epoch": 2}}, "did you mean max_epochs"),
        (LOG, {"columns": {"student": "pupil"}}, "no column 'pupil'"),
        (LOG, {"columns": {"pupil": "student"}}, "columns.pupil"),
        ([1, 2], {}, "log 1 should be a path, or a polars or pandas frame, not int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fit_rejects_invalid_input(log, options, cause):
    with pytest.raises(KnowtraceError, match=cause):
        knowtrace.fit(log, **options)


def test_a_log_whose_answers_are_missing_is_not_taken_for_queries():
    with pytest.raises(KnowtraceError, match="no correct column"):
        fit_small_model().predict(NEW_LOG.rename({"correct": "ok"}))
    assert (
        fit_small_model()
        .predict(NEW_LOG.drop("correct"), columns={"correct": ""})
        .n_unique(["question", pl.col("p_correct").round(4)])
        <= 12
    )


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model.json", lambda old: old.replace(b'"format": 2', b'"format": 3'), "has format 3"),
        ("model.json", lambda old: old.replace(b'"hidden": 16', b'"hidden": 17'), "do not match"),
        ("weights.safetensors", lambda old: old[:-4], "damaged"),
    ],
)
def test_load_rejects_a_damaged_model(file, change, cause, tmp_path):
    fit_small_model().save(tmp_path)
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(KnowtraceError, match=cause):
        knowtrace.load(tmp_path)


def test_a_save_that_fails_leaves_the_old_model(tmp_path, monkeypatch):
    fit_small_model().save(tmp_path / "model")
    monkeypatch.setattr("knowtrace.inference.storage.write_json", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit_small_model("bkt").save(tmp_path / "model", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert "tally" in knowtrace.load(tmp_path / "model").summary.held_out


def test_a_kill_at_any_step_of_an_overwrite_leaves_a_model(tmp_path, monkeypatch):
    """The directory is copied before each rename, which is the state that a kill there would leave."""
    fit_small_model().save(directory := tmp_path / "model")
    snapshots, rename = [], Path.replace

    def copy_then_rename(source, target):
        snapshots.append(shutil.copytree(directory, tmp_path / f"killed_{len(snapshots)}"))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_rename)
        fit_small_model("bkt").save(directory, overwrite=True)
    loaded_models = [next(iter(knowtrace.load(path).summary.held_out)) for path in [*snapshots, directory]]
    assert loaded_models == ["tally", "tally", "bkt", "bkt"]
    for path in snapshots:
        fit_small_model().save(path, overwrite=True)
        assert sorted(file.name for file in path.iterdir()) == ["model.json", "weights.safetensors"]


@pytest.mark.parametrize(("skill_rows", "merges_skill_rows"), [(None, True), ("merge", True), ("separate", False)])
def test_a_model_of_format_1_predicts_the_same(skill_rows, merges_skill_rows, tmp_path):
    fit_small_model("bkt").save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    del manifest["conventions"], manifest["period"], manifest["vocabulary"]["question_counts"]
    reading = {"columns": {}, "dates": None, "pass_mark": None, "skill_rows": None}
    (tmp_path / "model.json").write_text(
        json.dumps(manifest | {"format": 1, "reading": reading, "skill_rows": skill_rows})
    )
    tracer = knowtrace.load(tmp_path)
    assert tracer.predict(NEW_LOG).equals(fit_small_model("bkt").predict(NEW_LOG))
    assert list(tracer.evaluate(NEW_LOG).scores) == ["bkt"]
    null_counts = tracer.get_items().null_count().select("answer_count", "difficulty", "guess")
    assert null_counts.row(0) == (12, 0, 0)
    assert (
        tracer.predict(explode_skills(NEW_LOG)).equals(fit_small_model("bkt").predict(explode_skills(NEW_LOG)))
        == merges_skill_rows
    )


def test_a_figure_uses_an_installed_font_that_has_the_skills_characters(tmp_path, monkeypatch, caplog):
    font = TTFont(font_manager.findfont("DejaVu Sans"))
    for table in font["cmap"].tables:
        table.cmap |= {ord("减"): "A"} if table.isUnicode() else {}
    for record in font["name"].names:
        record.string = "Test Fallback"
    font.save(tmp_path / "fallback.ttf")
    mastery = pl.DataFrame({"answers": [0, 1], "skill": "减", "mastery": 0.5, "last_answer": [None, 1]})
    for name, installed_fonts in (("missing_glyphs", []), ("names", [str(tmp_path / "fallback.ttf")])):
        monkeypatch.setattr(font_manager, "findSystemFonts", installed_fonts.copy)
        caplog.clear()
        knowtrace.draw_mastery(mastery, tmp_path / f"{name}.png")
        assert ("No installed font has the characters 减" in caplog.text) == (not installed_fonts)
    assert (tmp_path / "missing_glyphs.png").read_bytes() != (tmp_path / "names.png").read_bytes()


def test_the_documented_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_synthetic_log().write_csv("answers.csv")
    exec((ROOT / "docs/own-log.md").read_text().split("```python")[1].split("```")[0], {})
    assert [0 < p < 1 for p in json.loads(capsys.readouterr().out.splitlines()[-1])] == [True] * 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@every_model
def test_a_saved_model_predicts_the_same_on_cuda(name, tmp_path, monkeypatch):
    fit_small_model(name).save(tmp_path)
    monkeypatch.setenv("KNOWTRACE_DEVICE", "cuda")
    np.testing.assert_allclose(
        knowtrace.load(tmp_path).predict(NEW_LOG)["p_correct"], predict_probabilities(name, NEW_LOG), atol=1e-4
    )


def test_the_commands_fit_predict_and_draw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = LOG.rename({"student": "pupil, id"}).with_columns(
        pl.col("skills").str.replace("s1", "=$\\frac$", literal=True)
    )
    log.write_csv("log.csv")
    fit_command = "fit log.csv --out model --model dkt --set max_epochs=2 --set hidden=[8]"
    fit_command += " --columns 'student=pupil, id,time=time'"
    assert "question average" in run_cli(fit_command)
    assert json.loads((tmp_path / "model/model.json").read_text())["settings"]["hidden"] == [8]
    assert "--overwrite" in run_cli(fit_command, status=1)
    run_cli(fit_command + " --overwrite")
    assert "choose another name" in run_cli("fit log.csv --out . --overwrite", status=1)
    assert "is an input" in run_cli("predict model log.csv --out ./log.csv", status=1)

    assert "is an input" in run_cli("predict model other.csv --history log.csv --out log.csv", status=1)
    assert "omit --model" in run_cli("predict model log.csv --out out.csv --model bkt", status=1)
    assert run_cli("--version") == f"knowtrace {version('knowtrace')}\n"

    script = (
        "import sys, knowtrace.cli; knowtrace.load('model').predict('log.csv'); "
        "knowtrace.cli.app('predict model log.csv --out out.parquet'.split(), standalone_mode=False); "
        "print(*sys.modules)"
    )
    assert {"dvc", "optuna", "matplotlib"}.isdisjoint(run_command("python", "-c", script, cwd=tmp_path).split())
    assert pl.read_parquet("out.parquet").equals(knowtrace.load("model").predict("log.csv"))
    assert "no answer by a student '7'" in run_cli("mastery model log.csv --student 7 --out m.png", status=1)
    run_cli("mastery model log.csv --student 007 --out m.png")
    run_cli("mastery model log.csv --student 007 --out m.csv")
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")
    assert "'=$\\frac$" in pl.read_csv("m.csv")["skill"]
