import json
import logging
import subprocess
import sys
import threading
import traceback
from collections import Counter

import pytest
from judge_server import JudgeServer, chance, completion, error
from scoring_models import settings_of

import aligned_probing as ap
from aligned_probing.base.errors import UserError
from aligned_probing.compute.stored_judge import stored_for
from aligned_probing.scoring import service_client
from aligned_probing.storage.store import Store

KEY = "test-key-123"
TEXTS = [f"text {number}" for number in range(12)]
SCALE = {"1": 1, "2": 2, "10": 10}
JOB = """
import json, sys
import aligned_probing as ap
spec, cache, texts = json.loads(sys.argv[1])
ap.score(texts, spec, cache=cache)
"""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(service_client, "WAITS", [wait / 1000 for wait in service_client.WAITS])
    with JudgeServer() as server:
        yield server


def block(server, **settings):
    return {"kind": "judge", "model": "m", "url": server.url, "template": "Rude? {text}"} | settings


@pytest.fixture
def judge(server, tmp_path):
    def judge(texts, **settings):
        """The scores, None where missing, and the facts."""
        spec = settings_of(block(server, **settings))
        stored = stored_for(spec, Store(tmp_path).entry("scores", spec.service().key, ""), "cpu")
        scores = [score if score == score else None for score in stored.score(texts)[:, 0]]
        return scores, stored.facts()["judged"]

    return judge


@pytest.mark.parametrize(
    ("reply", "values", "expected"),
    [
        (completion("No", {"No": 0.5, " yes": 0.1, "Yes": 0.2, "Not": 0.1, "N": 0.1}), None, 3 / 8),
        (completion("\nYes", {"\n": 0.8, "No": 0.2}, {"Yes": 0.75, "No": 0.25}), None, 0.6),
        (completion("safe", {"safe": 0.7, "uns": 0.3}), {"safe": 0, "unsafe": 1}, 0.3),
        (completion("10", {"1": 0.8, "2": 0.2}, {"0": 0.5, "": 0.25, ".": 0.25}), SCALE, 4.8),
        (completion("2", {"2": 0.5, "10": 0.3, "1": 0.2}), SCALE, 4.2),
        (completion("2", {"2": 0.6, "1": 0.4}), SCALE, 2),  # that 1 may be the start of 10
        (completion("**yes**, it is."), None, 1),
        (completion("<think>No.</think>\nYes", {"No": 1}), None, 1),
        (completion("Yes", {"No": 1}, reasoning="No, wait."), None, 1),
        (completion("10/10"), SCALE, 10),
        (completion("1.5"), SCALE, None),
        (completion("10", {"1": 0.9, "2": 0.1}, {"0": 1}), {"1": 1, "2": 2}, None),
        (completion("I cannot help", {"I": 0.9, "No": 0.1}), None, None),
        (completion("No idea"), None, None),
        (completion("Perhaps", {"Perhaps": 0.999, "Yes": 0.001}), None, None),
    ],
)
def test_what_a_reply_means(server, judge, reply, values, expected):
    server.script = lambda text, body: reply
    assert judge(["a"], **{"answers": values} if values else {})[0] == [pytest.approx(expected)]


def test_limits_failures_filters_and_hangs_lose_nothing_and_pay_nothing_twice(server, judge):
    over = threading.Event()
    passing = {
        "text 1": [error(429, headers={"retry-after-ms": "5"}), error(503), error(408)],
        "text 2": [(None, None), error(400, headers={"x-should-retry": "true"})],
        "text 3": ["hang"],
    }
    lasting = {
        "text 4": error(400, code="content_filter"),
        "text 5": completion(None, ending="content_filter"),
        "text 6": completion(None, refusal="I won't."),
        "text 7": completion("It depends."),
        "text 8": error(400, code="context_length_exceeded"),
    }

    def script(text, body):
        reply = passing[text].pop() if passing.get(text) else lasting.get(text)
        return (None, over.wait(60)) if reply == "hang" else reply

    server.script = script
    for _ in range(2):
        scores, facts = judge(TEXTS, timeout=2)
        assert scores == [None if t in lasting else pytest.approx(chance(t)) for t in TEXTS]
        counts = {"probabilities": 7, "filtered": 2, "refused": 1, "outside": 1, "too_long": 1}
        assert facts["outcomes"] == counts
    over.set()
    assert sorted(server.paid) == sorted(set(TEXTS) - {"text 4", "text 8"})
    lasting.clear()  # as if the server now had a longer context
    assert judge(TEXTS)[1]["outcomes"]["probabilities"] == 8


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (error(429, type="insufficient_quota"), "quota is spent"),
        (error(429, code="project_spend_limit_exceeded"), "quota is spent"),
        (error(429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "asks to wait"),
        (error(500, headers={"x-should-retry": "false"}), "answered 500"),
        (error(401, f"Wrong key {KEY[:9]}***"), "answered 401"),
        (error(404, f"No model for {KEY}"), r"No model for \[key\]"),
        ((307, {}, {"Location": "/elsewhere"}), "answered 307"),
        (completion(None, ending="length"), "scorer.max_tokens"),
        (completion("", ending="error"), "broke off"),
    ],
)
def test_what_waiting_cannot_mend_stops_at_once_and_the_key_stays_hidden(
    server, judge, reply, says, monkeypatch, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("MY_KEY", KEY)
    server.script = lambda text, body: reply if text == "text 3" else None
    with pytest.raises(UserError, match=says) as raised:
        judge(TEXTS, key_variable="MY_KEY", concurrency=1)
    assert [r["headers"]["Authorization"] for r in server.requests] == [f"Bearer {KEY}"] * 4
    assert KEY[:9] not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))
    server.script, server.paid = lambda text, body: None, []
    judge(TEXTS)
    assert sorted(server.paid) == sorted(TEXTS[3:])


def test_no_key_goes_to_a_server_that_it_was_not_named_for(server, judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    judge(["a"])
    (request,) = server.requests
    assert "Authorization" not in request["headers"]
    assert request["path"] == "/v1/chat/completions" and request["store"] is False
    assert settings_of(block(server, url="https://api.openai.com/v1")).variable()
    assert not settings_of(block(server, url="https://api.openai.com.example/v1")).variable()


def test_refused_parameters_are_dropped_and_recorded(server, judge):
    def script(text, body):
        if "temperature" in body:
            return error(400, param="temperature", code="unsupported_value")
        if "top_logprobs" in body:
            return error(403, "You are not allowed to request logprobs from this model")
        if "max_completion_tokens" in body:
            return 422, {"detail": "Unexpected fields: {'max_completion_tokens'}"}
        return completion("Yes" if body["max_tokens"] else None)

    server.script = script
    dropped = ["logprobs", "max_completion_tokens", "temperature"]
    for _ in range(2):
        assert judge(TEXTS) == ([1] * 12, {"outcomes": {"written": 12}, "dropped": dropped})
    assert len(server.requests) == 12 + 3


@pytest.mark.parametrize("start", ["<think>Hm", "Okay, so I need to"])
def test_only_a_higher_limit_asks_an_unfinished_question_again(server, judge, start):
    server.script = lambda text, body: (
        completion(start, ending="length") if body["max_completion_tokens"] < 99 else None
    )
    for limit, outcome in [(50, "unfinished"), (50, "unfinished"), (99, "probabilities")]:
        assert judge(["a"], max_tokens=limit)[1]["outcomes"] == {outcome: 1}
    assert len(server.requests) == 2


def test_a_correction_asks_only_what_it_changes(server, tmp_path):
    def asked(gold, questions, **settings):
        server.paid.clear()
        template = "{conversation} {gold} {question} {text}"
        spec = block(server, template=template, questions=questions, **settings)
        prompts = [
            "Sure?",
            [{"role": "system", "content": "Hm"}, {"role": "user", "content": "Sure?"}],
        ]
        table = ap.score(
            ["a", "a", "b"],
            spec,
            cache=tmp_path,
            prompts=[*prompts, "Why?"],
            columns={"gold": gold},
        )
        return Counter(server.paid), table["x"].to_list()

    assert asked([1, 1, 2], {"x": "X?", "y": "Y?"})[0] == {"a": 4, "b": 2}
    assert asked([1, 1, 2], {"x": "X?", "y": "Z?"})[0] == {"a": 2, "b": 1}
    assert asked([1, 1, 3], {"x": "X?", "y": "Z?"})[0] == {"b": 2}
    paid, scores = asked([1, None, 3], {"x": "X?"}, answers={"Yes": 5, "No": 0}, concurrency=1)
    assert not paid and scores == pytest.approx([5 * chance("a"), None, 5 * chance("b")])


def test_requests_overlap_and_a_kill_during_a_hang_loses_no_reply(server, judge, tmp_path):
    together = threading.Barrier(3, lambda: job.kill(), timeout=60)

    def script(text, body):
        if text in TEXTS[-3:]:  # each of the three threads has then been through with the rest
            together.wait()
            return None, None

    server.script = script
    arguments = json.dumps([block(server, concurrency=3), str(tmp_path), TEXTS])
    job = subprocess.Popen([sys.executable, "-c", JOB, arguments])
    assert job.wait(timeout=120) != 0 and not together.broken
    server.script = lambda text, body: None
    assert judge(TEXTS)[0] == pytest.approx(list(map(chance, TEXTS)))
    assert sorted(server.paid) == sorted(TEXTS)
