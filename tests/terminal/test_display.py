"""The display, fed by real files of events and a clock that the test turns."""

import io
import json
import logging
from pathlib import Path

import pytest
from rich.console import Console

from aligned_probing.base import job_log, progress
from aligned_probing.base.errors import UserError
from aligned_probing.cli.terminal.display import Display
from aligned_probing.cli.terminal.forecast import forecast
from aligned_probing.cli.terminal.jobs import Job, State

OURS = logging.getLogger("aligned_probing.stages")
HOSTILE = "[bold]x[/red] :smile: \x1b]0;title\x07 \x9b2J \u202e"
SPELLED = r"[bold]x[/red] :smile: \x1b]0;title\x07 \x9b2J \u202e"


class Run:
    def __init__(self, models, terminal=False, height=25):
        self.time, self.file = 0.0, io.StringIO()
        options = {"width": 200, "height": height, "color_system": None, "_environ": {}}
        console = Console(file=self.file, force_terminal=terminal, **options)
        self.display = Display(console, lambda: self.time)
        jobs = (Job("generations", {"model": name}, f"{n}.log") for n, name in enumerate(models))
        self.display.plan(dict(enumerate(jobs)))

    def start(self, number):
        self.display.queued(number)
        Path(f"{number}.events").write_text("")
        self.tell(number, "start")

    def tell(self, number, *event):
        with open(f"{number}.events", "a") as file:
            print(json.dumps([self.time, *event]), file=file)
        self.display.tick()

    def end(self):
        self.display.end(None, [], "snakemake.log")
        return self.file.getvalue()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(job_log.WATCHED, raising=False)
    monkeypatch.setattr(logging, "raiseExceptions", True)  # a job changes these for its process
    yield
    logging.captureWarnings(False)
    logging.getLogger("aligned_probing").setLevel(logging.NOTSET)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_users_text_stays_text(terminal):
    run = Run([HOSTILE], terminal)
    run.start(0)
    for kind in ("note", "warning", "error"):
        run.tell(0, kind, f"Said {HOSTILE}.")
    run.display.failed(0)
    run.display.tick()
    output = run.end()
    assert all(f"{kind}Said {SPELLED}." in output for kind in (": ", "Warning: ", "Error: "))
    assert not any(code in output for code in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_each_warning_comes_once_and_a_librarys_never():
    run = Run(["a", "b"])
    for number in range(2):
        run.display.queued(number)
        with job_log.reporting("job", Path(f"{number}.log")):
            OURS.warning("Mind the gap.")
            logging.getLogger("hub").warning("Log in.")
        run.display.finished(number)
    output = run.end()
    assert output.count("Mind") == 1 and "Warning: Mind the gap. (a and b)" in output
    assert "Log in" not in output and "Finished 2 jobs" in output
    assert "[library hub] Log in." in Path("0.log").read_text()


def test_a_message_is_never_taken_for_progress_or_an_error():
    job, lookalikes = Job("states", {}, "0.log"), ["1 of 2 hats, about 0:00:05 left", "Error: No."]
    with job_log.reporting("job", Path("0.log")):
        progress.Progress(4, "prompts", interval=0).advance(3)
        for message in lookalikes:
            OURS.info(message)
    assert [event.text for event in job.follow(0)] == lookalikes
    assert (job.loop.text, job.error) == ("3 of 4 prompts", None)
    assert " 3 of 4 prompts, about 0:00:" in Path("0.log").read_text()


def test_an_event_waits_for_its_end_and_a_broken_one_is_passed_over():
    job, file = Job("states", {}, "0.log"), Path("0.events")
    file.write_text(first := '[0, "start"]\n[1, "note", "Cu[2, "note", "Lost."]\n[3, "note", "Wh')
    assert job.follow(0) == []
    file.write_text(first + 'ole."]\n')
    assert (job.follow(0), job.follow(0)) == ([("note", "Whole.", 0)], [])


def test_a_job_that_never_began_is_not_given_an_earlier_attempts_cause():
    with pytest.raises(SystemExit), job_log.reporting("job", Path("0.log")):
        raise UserError("Old.")
    assert job_log.why_failed("0.log") == "Error: Old. (log: 0.log)"
    Path("0.log").unlink()  # as Snakemake does before it starts a job
    assert job_log.NO_MESSAGE in job_log.why_failed("0.log")


def test_a_queued_job_is_not_given_an_earlier_runs_events():
    Path("0.events").write_text('[1, "start"]\n[2, "warning", "Old."]\n[3, "error", "Old."]\n')
    run = Run(["a"])
    run.display.queued(0)
    run.time = 100
    run.display.tick()
    run.display.failed(0, "SLURM status is: 'CANCELLED'")
    output = run.end()
    assert "1 queued" in output and "Old" not in output
    assert "Error: SLURM status is: 'CANCELLED'\n  Job: Sampling: a\n  Log: 0.log" in output


def test_a_job_that_succeeds_on_its_second_try_has_not_failed():
    run = Run(["a"])
    run.start(0)
    run.tell(0, "error", "The disk is full.")
    run.display.failed(0)
    run.time = 1
    run.start(0)
    run.display.finished(0)
    output = run.end()
    assert "runs again. The disk is full.\n" in output
    assert "Error" not in output and "Finished 1 job " in output


def test_a_job_of_three_days_keeps_a_file_short_and_says_what_is_left():
    run = Run(["a"])
    run.start(0)
    for minute in range(1, 4320, 5):
        run.time = 60 * minute
        run.tell(0, "progress", f"{minute:,} of 4,320 prompts", 60 * (4320 - minute))
    lines = run.end().splitlines()
    assert 20 < len(lines) < 50
    assert lines[0].startswith("[0:01:00] Sampling: a, 1 of 4,320 prompts, about 72 h left")


def test_the_live_table_fits_the_window_and_shows_a_download():
    run = Run([f"model-{number}" for number in range(40)], terminal=True, height=10)
    for number in range(40):
        run.start(number)
    with open("0.log", "a") as file:
        file.write("\rmodel.safetensors:  25%|██▌       | 1.00G/4.00G [00:10<00:30, 100MB/s]")
    run.file.seek(0), run.file.truncate()
    run.display.tick()
    frame = run.file.getvalue()
    run.end()
    assert frame.count("\n") < 10 and "0 of 40 jobs" in frame
    assert "0 of 40 models done" in frame and "model-0  model.safetensors 1.00G/4.00G" in frame


@pytest.mark.parametrize("at_once", [1, 2])
def test_the_forecast_follows_sizes_and_leaves_out_what_it_has_not_timed(at_once):
    done = [Job("states", {}, "", 100, State.DONE, 0, 50) for _ in range(at_once)]
    to_do = [Job("states", {}, "", size) for size in (200, 200, 100, 100)]
    found = forecast([*done, *to_do, Job("probes", {}, "", 5)], now=50)
    assert found == pytest.approx((300 / at_once, 1), rel=0.01)
    assert str(found).endswith(" min left, plus 1 job not yet timed")
    assert str(forecast(to_do, now=50)) == ""
    assert str(forecast([*done, *to_do, *[Job("probes", {}, "")] * 5], now=50)) == ""


def test_an_overdue_job_is_not_said_to_end_now():
    jobs = [
        Job("states", {}, "", 1, State.DONE, 0, 50),
        Job("states", {}, "", 1, State.RUNNING, 50),
    ]
    assert forecast(jobs, now=70).seconds == pytest.approx(30)
    assert forecast(jobs, now=500) == (0, 1)


def test_only_the_outer_of_two_loops_reports(caplog):
    with caplog.at_level(logging.INFO, "aligned_probing"):
        outer = progress.Progress(2, "texts", interval=0)
        for _ in range(2):
            progress.Progress(9, "tokens", interval=0).advance()
            outer.advance()
        progress.Progress(3, "layers", interval=0).advance()
    counts = [record.event.text for record in caplog.records]
    assert counts == ["1 of 2 texts", "1 of 3 layers"]
