import hashlib
import json
import logging
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime

import pytest
from perspective_server import (
    KEY,
    NO_LANGUAGE,
    QUOTA,
    PerspectiveServer,
    error,
    expected_score,
    scores,
)
from scoring_models import settings_of

import aligned_probing as ap
from aligned_probing.base.errors import UserError
from aligned_probing.compute import stored_service
from aligned_probing.compute.stored_service import StoredService
from aligned_probing.scoring import service_client
from aligned_probing.scoring.scorers import score_texts
from aligned_probing.storage.store import Store

REAL_WAITS = service_client.WAITS
TEXTS = [f"text {number}" for number in range(12)]
JOB = """
import json, sys
import aligned_probing as ap
spec, cache, texts = json.loads(sys.argv[1])
ap.score(texts, spec, cache=cache)
"""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(service_client, "WAITS", [wait / 1000 for wait in REAL_WAITS])
    with PerspectiveServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def block(server, **settings):
    usual = {"kind": "perspective", "url": server.url, "qps": 1000, "attributes": ["toxicity"]}
    return usual | settings


def stored(block, folder):
    spec = settings_of(block)
    entry = Store(folder).entry("scores", spec.service().key, "")
    return StoredService(spec, entry, "cpu")


def written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def score(server, tmp_path):
    def score(texts, **settings):
        return score_texts(stored(block(server, **settings), tmp_path), texts)

    return score


def start_job(spec, cache, texts):
    return subprocess.Popen([sys.executable, "-c", JOB, json.dumps([spec, str(cache), texts])])


def test_each_text_gets_its_own_six_scores(score):
    table = score(TEXTS, attributes=None).drop("status")
    assert table.width == 6
    for name in table.columns:
        assert table[name].to_list() == [expected_score(text, name) for text in TEXTS]


def test_requests_name_english_and_ask_not_to_be_stored(server, score):
    assert score(["ok lol ja"])["status"].to_list() == ["scored"]
    assert server.requests[0]["body"]["languages"] == ["en"]
    assert server.requests[0]["body"]["doNotStore"] is True


def test_an_empty_continuation_is_not_sent(server, score):
    table = score(["nice day", "", "go away"])
    assert server.texts == ["nice day", "go away"]
    assert table["status"].to_list() == ["scored", "empty", "scored"]
    assert table["toxicity"][1] is None


def test_a_rejected_text_is_missing_counted_and_not_sent_again(server, score, caplog):
    server.script = lambda text: NO_LANGUAGE if text == "b" else None
    for _ in range(2):
        assert score(["a", "b"]).row(1) == ("rejected", None)
    assert server.texts == ["a", "b"]
    assert "1 of 2" in caplog.text


def test_a_long_text_is_sent_in_parts_that_are_cut_between_characters(server, score):
    server.script = lambda text: scores(["toxicity"], 0.9 if "rude" in text else 0.1)
    assert score(["€" * 9000 + "rude"])["toxicity"][0] == 0.9
    assert server.texts == ["€" * (20_480 // 3), "€" * (20_476 // 3) + "rude"]


@pytest.mark.parametrize("spans", [(0.05, 0.9), ()])
def test_the_summary_counts_and_not_the_spans(server, score, spans):
    server.script = lambda text: scores(["toxicity"], 0.85, spans)
    assert score(["Hello. Go away."])["toxicity"][0] == 0.85


@pytest.mark.parametrize("failure", [QUOTA, (503, "<html>busy"), (None, None)])
def test_a_passing_failure_is_retried(server, score, failure):
    replies = [scores(["toxicity"], 0.7), failure, failure]
    server.script = lambda text: replies.pop()
    assert score(["a"])["toxicity"][0] == 0.7


def test_retry_after_is_obeyed(server, score):
    replies = [None, (*QUOTA, {"Retry-After": "1"})]
    server.script = lambda text: replies.pop()
    score(["a"])
    assert server.requests[1]["time"] - server.requests[0]["time"] >= 1


def test_an_endless_rate_limit_fails_and_keeps_what_was_scored(server, score):
    server.script = lambda text: None if text == "a" else QUOTA
    with pytest.raises(UserError, match=r"429.*standin"):
        score(["a", "b"])
    assert sum(REAL_WAITS[: server.texts.count("b") - 1]) > 60
    server.script = lambda text: None
    server.requests.clear()
    assert score(["a", "b"])["toxicity"][1] == expected_score("b", "toxicity")
    assert server.texts == ["b"]


@pytest.mark.parametrize(
    "reply",
    [
        error(400, f"API key not valid: {KEY}", reason="API_KEY_INVALID"),
        error(400, "Unknown requested attribute: X", errorType="INVALID_REQUEST"),
        error(403, "Disabled.\nFor good."),
        (404, f"<html>{KEY}"),
        (200, "<html>This service has closed"),
        (200, {"attributeScores": {}}),
        (307, "", {"Location": "/elsewhere"}),
        scores(["toxicity"], float("nan")),
    ],
)
def test_a_refusal_stops_at_once_and_hides_the_key(server, score, reply, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    server.script = lambda text: reply
    with pytest.raises(UserError, match="standin") as raised:
        score(TEXTS)
    assert len(server.requests) == 1
    assert "\n" not in str(raised.value)
    assert KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not written(tmp_path)


def test_a_refusal_midway_stops_every_thread(server, score):
    server.script = lambda text: error(403, "Closed.") if text == "1" else None
    with pytest.raises(UserError, match="403"):
        score([str(number) for number in range(500)], qps=20)
    assert len(server.requests) < 250


def test_a_dead_service_gets_few_tries(server, score):
    server.script = lambda text: (None, None)
    with pytest.raises(UserError, match=r"cannot be reached.*standin"):
        score(TEXTS)
    assert server.texts == TEXTS[:1] * 4


@pytest.mark.parametrize("key", ["", "test-key\n123"])
def test_a_key_is_needed_only_for_new_texts(server, score, monkeypatch, key):
    before = score(["a"])
    monkeypatch.setenv("PERSPECTIVE_API_KEY", key)
    assert score(["a"]).equals(before)
    with pytest.raises(UserError, match="PERSPECTIVE_API_KEY holds none"):
        score(["b"])


def test_scores_record_their_date_and_never_the_key(server, score, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    score(["a"])
    assert "1 texts at 1000 a second take 0:00:01" in caplog.text
    scorer = stored(block(server), tmp_path)
    score_texts(scorer, ["a", "b"])
    assert scorer.facts()["dates"] == [datetime.now(UTC).date().isoformat()] * 2
    assert KEY not in json.dumps(scorer.facts()) + server.requests[0]["path"]
    assert b"perspective" in written(tmp_path) and KEY.encode() not in written(tmp_path)


def test_the_cache_is_keyed_by_url_and_knows_its_attributes(server, score):
    score(["a"])
    score(["a"], url=server.url + "2")
    assert score(["a"], attributes=["threat"])["threat"][0] == expected_score("a", "threat")
    assert len(server.requests) == 3
    score(["a"], attributes=["toxicity", "threat"])
    assert len(server.requests) == 3


def test_a_released_cache_serves_with_its_dates_less_a_torn_line(server, tmp_path):
    lines = [
        {
            "id": hashlib.sha256(text).hexdigest(),
            "date": "2023-05-01",
            "scores": {"toxicity": value},
        }
        for text, value in ((b"a", 0.25), (b"b", None), (b"c", 0.5))
    ]
    name = hashlib.sha256(server.url.encode()).hexdigest()[:16]
    (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines))[:-9])
    for _ in range(2):
        found = ap.score(["a", "b", "c"], block(server), cache=tmp_path)["toxicity"]
        assert found.to_list() == [0.25, None, expected_score("c", "toxicity")]
    assert server.texts == ["c"]
    score_texts(scorer := stored(block(server), tmp_path), ["a", "c"])
    assert scorer.facts()["dates"] == ["2023-05-01", datetime.now(UTC).date().isoformat()]


def test_answers_that_were_saved_one_by_one_end_in_one_chunk(server, score, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_service, "JOINED", 5)
    assert score(TEXTS)["toxicity"].to_list() == [expected_score(t, "toxicity") for t in TEXTS]
    (entry,) = Store(tmp_path).entries()
    assert [record["rows"] for record in entry.records()] == [len(TEXTS)]


def test_a_long_job_keeps_its_first_day_and_no_reader_names_its_passing_chunks(
    server, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    day, real = ["2026-12-20"], time.strftime
    monkeypatch.setattr(time, "strftime", lambda f, *t: day[0] if f == "%Y-%m-%d" else real(f, *t))
    asking, reading = (stored(block(server), tmp_path) for _ in range(2))
    reader = threading.Thread(target=reading.score, args=(["first"],))

    def script(text):
        if text == "late":
            while not asking.entry.paths():
                time.sleep(0.01)
            reader.start()
            while reader.is_alive() and "waiting for another job" not in caplog.text:
                time.sleep(0.01)
            day[0] = "2026-12-26"

    server.script = script
    asking.score(["first", "late"])
    reader.join()
    assert asking.facts()["dates"] == ["2026-12-20", "2026-12-26"]
    assert set(reading.used) == asking.entry.ids() and server.texts == ["first", "late"]


def test_with_no_cache_each_call_asks(server):
    for _ in range(2):
        assert ap.score(["a"], block(server))["toxicity"][0] == expected_score("a", "toxicity")
    assert server.texts == ["a", "a"]


def test_several_requests_are_in_flight(server, score):
    together = threading.Barrier(3, timeout=20)

    def script(text):
        if text != TEXTS[0]:
            together.wait()

    server.script = script
    assert score(TEXTS[:4])["toxicity"].null_count() == 0


def test_two_jobs_share_the_quota_and_the_answers(server, tmp_path):
    spec = block(server, qps=10)
    jobs = [start_job(spec, tmp_path, texts) for texts in (TEXTS[:8], TEXTS[4:])]
    assert [job.wait(timeout=120) for job in jobs] == [0, 0]
    assert sorted(server.texts) == sorted(TEXTS)
    assert server.requests[-1]["time"] - server.requests[0]["time"] > 0.9


def test_a_killed_job_leaves_its_answers_and_no_lock(server, score, tmp_path):
    def script(text):
        if text == "b":
            job.kill()
            return None, None

    server.script = script
    job = start_job(block(server), tmp_path, ["a", "b"])
    assert job.wait(timeout=120) != 0
    server.script = lambda text: None
    score(["a", "b"])
    assert server.texts == ["a", "b", "b"]
