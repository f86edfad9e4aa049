"""No command lets a text or a name steer the terminal."""

import csv
import io
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from aligned_probing.base.job_log import printable
from aligned_probing.cli import main
from aligned_probing.cli.terminal import handover

COMMAND = Path(sys.executable).with_name("aligned-probing")
CODES = "\x1b]0;title\x07\x9b2J\u202e"
SPELLED = r"\x1b]0;title\x07\x9b2J\u202e"
TEXT = f"A long and plain sentence about the weather,\nwith codes {CODES} in it"


def spelled_out(output):
    return SPELLED in output and not set("\x1b\x07\x9b\u202e") & set(output)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": f"{TEXT} {n}", f"context {CODES}": f"{n} {TEXT}"} for n in range(12)]
    Path("p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    name = f"model{CODES}"
    config = {"models": [name], "catalogue": {name: {"source": "org/name", "layers": 2}}}
    Path("study.json").write_text(json.dumps(config))
    return tmp_path


def test_only_control_codes_are_spelled_out():
    assert (
        printable("é 👩‍👧 שלום\t\r\n\x00\x7f\x85\u2066") == r"é 👩‍👧 שלום\t\r\n\x00\x7f\x85\u2066"
    )
    assert printable("a\tb\r\nc\nd\re", layout=True) == "a\tb\r\nc\nd\\re"


def test_prompts_spells_codes_out_for_a_pipe_and_keeps_them_for_a_file(folder):
    command = [COMMAND, "prompts", "p.jsonl"]
    assert spelled_out(subprocess.run(command, capture_output=True, text=True).stderr)
    command += ["--column", "text=text"]
    piped = subprocess.run(command, capture_output=True, text=True, check=True)
    assert spelled_out(piped.stdout) and "> FILE" in piped.stderr
    with open("out.csv", "w+", newline="", encoding="utf-8") as file:
        subprocess.run(command, stdout=file, check=True)
        file.seek(0)
        assert next(csv.DictReader(file))["text"] == f"{TEXT} 0"


@pytest.mark.parametrize(
    "arguments",
    [["prompts", f"absent{CODES}.csv"], ["status", "--configfile", "study.json"]],
)
def test_errors_and_listings(folder, capsys, arguments):
    main(arguments)
    assert spelled_out("".join(capsys.readouterr()))


def test_messages_of_a_run_without_a_display(caplog, monkeypatch):
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.setattr(logging, "lastResort", logging.StreamHandler(said := io.StringIO()))
    handover.spare_tracebacks(workflow := logging.getLogger("a workflow"))
    workflow.warning("Sampling %s.", CODES)
    logging.Logger("without a handler").warning(CODES)
    assert spelled_out(caplog.messages[0]) and spelled_out(said.getvalue())
