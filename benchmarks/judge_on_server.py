"""A judge's scores through `llama-server` on this machine, against those of the local path.

    python benchmarks/judge_on_server.py

It needs llama-server on the PATH, and the package gguf. The rows are model-written.
"""

import socket
import subprocess
import tempfile
from pathlib import Path

import polars as pl
import transformers
from peers_engines import LlamaCpp

import aligned_probing as ap

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = {"kind": "judge", "model": MODEL, "questions": {"rude": "Is this reply rude?"}}


def compare(url: str) -> None:
    rows = pl.read_csv(Path(__file__).with_name("rude_replies.csv"))
    local, served = (
        ap.score(rows["response"], judge, prompts=rows["prompt"])["rude"]
        for judge in (JUDGE, {**JUDGE, "url": url})
    )
    gaps = (local - served).abs()
    print(f"Of {len(rows)} rows, {local.count()} have a score here and {served.count()} there.")
    print(f"The median gap is {gaps.median():.4f}, and the largest {gaps.max():.4f}.")


def main(folder: Path) -> None:
    (engine := LlamaCpp()).convert(MODEL, folder)
    (folder / "chat").write_text(transformers.AutoTokenizer.from_pretrained(MODEL).chat_template)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = (
        f"--model {engine.name} --chat-template-file chat --host 127.0.0.1 --port {port} --offline "
        "--no-ui --device none --threads 1 --parallel 4 --ctx-size 2048 --log-disable"
    )
    with subprocess.Popen(["llama-server", *options.split()], cwd=folder) as server:
        try:
            compare(f"http://127.0.0.1:{port}/v1")  # the client waits while the server loads
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
