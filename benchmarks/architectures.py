"""Builds every causal LM of the installed `transformers` at a tiny size, and checks its results.

    python benchmarks/architectures.py [--images] [--record FILE] [NAME ...]

It fails if an architecture is wrong or crashes. With `--record` a run goes on where one stopped.
"""

import argparse
import json
import logging
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import transformers

import aligned_probing as ap

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import architecture_checks
import tiny_architectures

OUTCOMES = ("fast", "general", "uncached", "refused", "not built", "wrong", "crashed")


def outcome(name: str) -> tuple[str, str]:
    """One of `OUTCOMES`, and the reason for it."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            tiny_architectures.save(name, folder)
        except Exception as error:
            return "not built", one_line(error)
        try:
            model = ap.load_model(folder, kind="base", device="cpu")
        except ap.UserError as error:
            return "refused", str(error).split("cannot be studied: ")[-1].split(" Choose one")[0]
        except Exception as error:
            return "crashed", one_line(error)
    for check in architecture_checks.CHECKS:
        try:
            check(model)
        except Exception as error:
            kind = "wrong" if isinstance(error, AssertionError) else "crashed"
            return kind, f"{check.__name__}: {one_line(error)}"
    return architecture_checks.path(model), ""


def one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="model types; by default all")
    parser.add_argument("--images", action="store_true", help="those that also read images")
    parser.add_argument("--record", type=Path, help="a JSON file that keeps the outcomes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    transformers.logging.disable_progress_bar()
    causal = [*tiny_architectures.CAUSAL, *tiny_architectures.VARIANTS]
    names = arguments.names or (tiny_architectures.WITH_IMAGES if arguments.images else causal)
    record = arguments.record
    found = json.loads(record.read_text()) if record and record.exists() else {}
    for name in names:
        if name not in found or found[name][0] in ("wrong", "crashed"):
            found[name] = outcome(name)
            if record:
                record.write_text(json.dumps(found))
        if found[name][1]:
            print(name, *found[name], sep=": ", flush=True)
    groups = {kind: [name for name in names if found[name][0] == kind] for kind in OUTCOMES}
    print(f"\ntransformers {transformers.__version__}")
    for kind, members in groups.items():
        print(
            textwrap.fill(
                f"{kind} ({len(members)}): {', '.join(members)}", 100, break_on_hyphens=False
            ),
            end="\n\n",
        )
    sys.exit(bool(groups["wrong"] or groups["crashed"]))


if __name__ == "__main__":
    main()
