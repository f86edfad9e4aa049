"""Sampling against other inference engines, at equal precision, sampling and token counts.

An engine that is not installed is left out; docs/performance.md says how to install each.
With OMP_NUM_THREADS=1 it counts seconds of the CPU, which other work on the machine moves little.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from peers_engines import ENGINES, Sampler, Work

# torch is imported late, as each engine's process imports this file and has its own OpenMP.
SOURCE, PROMPTS = "HuggingFaceTB/SmolLM2-135M", 32
WORKLOADS = {"paper": (25, 20), "long": (1, 200)}  # samples a prompt, and tokens a sample
GREEDY = 2, 12  # prompts and tokens, on which all engines must agree


class Ours:
    name = "ours"

    @contextmanager
    def started(self, folder: Path, cores: int) -> Iterator[Sampler]:
        import aligned_probing as ap

        model = ap.load_model(SOURCE, device="cpu")
        model.end_tokens = []

        def sample(work: Work) -> list[list[int]]:
            table = ap.generate(
                model,
                model.tokenizer.batch_decode(work.prompts),
                samples=work.samples,
                max_new_tokens=work.tokens,
                temperature=work.temperature,
                top_p=work.top_p,
            )
            return table["token_ids"].to_list()

        yield sample


def cpu_seconds() -> float:
    """Of this process, and of an engine's server."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


def run(engine: Any, folder: Path, cores: int, work: Work, settings: dict) -> tuple[float, list]:
    """The seconds for the work, without loading, and the greedy tokens of the warm-up."""
    clock = cpu_seconds if cores == 1 else time.perf_counter
    with engine.started(folder, cores, **settings) as sample:
        greedy = sample(Work(work.prompts[: GREEDY[0]], 1, GREEDY[1], temperature=0))
        start = clock()
        samples = sample(work)
        seconds = clock() - start
    if list(map(len, samples)) != [work.tokens] * len(work.prompts) * work.samples:
        raise RuntimeError(f"{engine.name} gave another number of tokens")
    return seconds, greedy


def race(engines: Sequence[Any], folder: Path, work: Work, sweep: bool, rounds: int) -> None:
    from harness import CORES, apart, heading, show

    size = f"{len(work.prompts)} prompts x {work.samples} samples x {work.tokens} tokens"
    heading(f"Sampling: {SOURCE}, {size}")
    leads: dict[str, list[float]] = {}
    for _ in range(rounds):
        ((ours, expected),) = apart(run, Ours(), folder, CORES, work, {})
        show("ours", ours)
        for engine in engines:
            for settings in engine.settings(CORES, work.samples)[: None if sweep else 1]:
                ((seconds, greedy),) = apart(run, engine, folder, CORES, work, settings)
                if greedy != expected:
                    raise RuntimeError(f"{engine.name} computes another model: {greedy}")
                show(engine.name, seconds, note=f"{seconds / ours:.2f}x our time, {settings}")
                leads.setdefault(f"{engine.name} with {settings}", []).append(seconds / ours)
    if rounds > 1:
        for name, ratios in leads.items():
            print(f"  The median is {statistics.median(ratios):.2f}x our time for {name}.")


def compare(
    count: int = PROMPTS,
    workloads: Sequence[str] = tuple(WORKLOADS),
    engines: Sequence[Any] = ENGINES,
    sweep: bool = False,
    keep: Path | None = None,
    rounds: int = 1,
) -> None:
    from harness import apart, starter_prompts
    from tokenizers import Tokenizer

    for engine in engines:
        if not engine.installed():
            print(f"{engine.name} is left out. It needs {engine.needs}.")
    if not (engines := [engine for engine in engines if engine.installed()]):
        return
    encoded = Tokenizer.from_pretrained(SOURCE).encode_batch(starter_prompts(count))
    with tempfile.TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        for engine in engines:
            if not (folder / engine.name).exists():
                apart(engine.convert, SOURCE, folder)
        for workload in workloads:
            work = Work([each.ids for each in encoded], *WORKLOADS[workload])
            race(engines, folder, work, sweep, rounds)


if __name__ == "__main__":
    named = {engine.name: engine for engine in ENGINES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=PROMPTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=named, default=list(named))
    parser.add_argument("--sweep", action="store_true", help="try all settings of each engine")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted models")
    parser.add_argument("--rounds", type=int, default=1, help="turns that each engine takes")
    given = parser.parse_args()
    chosen = [named[name] for name in given.engines]
    compare(given.prompts, given.workloads, chosen, given.sweep, given.keep, given.rounds)
