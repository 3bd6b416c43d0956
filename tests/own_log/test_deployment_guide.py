"""Runs the commands and the service of docs/deployment.md, with bkt in place of the slower default model."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import polars as pl
import pytest
from logs import make_synthetic_log, run_cli
from support import ROOT

import knowtrace

GUIDE = (ROOT / "docs/deployment.md").read_text()


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def run_commands(block):
    lines = [line.removeprefix("knowtrace ") for line in block.splitlines()]
    return "".join(run_cli(line + " --model bkt" * line.startswith("fit")) for line in lines)


@contextmanager
def run_server(service):
    def post(path, **request):
        with closing(HTTPConnection(*server.server_address)) as connection:
            connection.request("POST", path, json.dumps(request))
            response = connection.getresponse()
            return response.status, json.load(response)

    with service["make_server"](0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield post
        finally:
            server.shutdown()


def read_stored_student(service, student_id):
    with service["connect"]() as database:
        (state,) = database.execute("SELECT state FROM states WHERE student = ?", [student_id]).fetchone()
        return state, pl.read_database("SELECT * FROM answers", database).filter(student=student_id)


def assert_matches_batch_predictions(recommendations, history):
    queries = pl.DataFrame({"student": history["student"][0], "question": list(recommendations), "correct": None})
    expected = knowtrace.load("model").predict(queries, history, copies="none")["p_correct"]
    assert list(recommendations.values()) == pytest.approx(expected.to_list(), abs=1e-5)
    assert len(recommendations) == 3


def test_the_guide_from_the_first_model_to_a_service_after_a_refit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = make_synthetic_log()
    log.filter(pl.col("time") < "2026-03-22").write_csv("term.csv")
    log.filter(pl.col("time") >= "2026-03-20").write_csv("week.csv")
    (first_commands, weekly_commands), service = find_code_blocks("sh"), {"__name__": "service"}
    assert "again on all 40 students" in run_commands(first_commands)
    assert pl.read_csv("items.csv").height == 12

    exec(find_code_blocks("python")[0], service)
    service["import_log"]("term.csv")
    with run_server(service) as post, ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda i: post("/answer", student="007", question=f"q{i}", correct=i % 2 == 0), range(8))
        assert [status for status, _ in responses] == [200] * 8
        assert post("/answer", student="007", question="q1", correct=2)[0] == 400
        state, history = read_stored_student(service, "007")
        assert history.height == knowtrace.load("model").follow(state=state).answer_count == 23 + 8
        assert_matches_batch_predictions(post("/next", student="007")[1], history)

    output = run_commands(weekly_commands)
    assert "40 have answers in the history" in output
    assert "answers       1,200" in output
    assert Path("class.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(knowtrace.KnowtraceError):
        knowtrace.load("model").follow(state=state)
    with run_server(service) as post:
        assert_matches_batch_predictions(post("/next", student="007")[1], history)
    assert knowtrace.load("model").follow(state=read_stored_student(service, "007")[0]).answer_count == 31
