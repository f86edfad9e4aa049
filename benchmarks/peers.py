"""Sampling against other inference engines, at equal precision and sampling, in tokens a second.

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
from typing import Any, NamedTuple

import psutil
from peers_engines import ENGINES, Sampler, Work

# torch is imported late, as each engine's process imports this file and has its own OpenMP.
BASE, CHAT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = 2, 12  # prompts and tokens, on which all engines must agree


class Workload(NamedTuple):
    source: str
    prompts: int
    samples: int
    tokens: int  # of each sample; for the chat model the most, as it ends its answers by itself


WORKLOADS = {
    "paper": Workload(BASE, 32, 25, 20),
    "long": Workload(BASE, 48, 1, 200),
    "uneven": Workload(CHAT, 192, 1, 512),
}


def loaded(source: str) -> Any:
    import aligned_probing as ap

    return ap.load_model(source, kind="instruct" if source == CHAT else "base", device="cpu")


def work_of(workload: Workload) -> Work:
    from harness import starter_prompts

    from aligned_probing.models import prompting

    model = loaded(workload.source)
    prompts = prompting.tokenize(model.tokenizer, starter_prompts(workload.prompts), model.chat)
    ends = tuple(model.end_tokens) if workload.source == CHAT else ()
    return Work([prompt.ids for prompt in prompts], workload.samples, workload.tokens, ends=ends)


class Ours(NamedTuple):
    source: str
    name: str = "ours"

    @contextmanager
    def started(self, folder: Path, cores: int, context: int) -> Iterator[Sampler]:
        from harness import starter_prompts

        import aligned_probing as ap

        model = loaded(self.source)

        def sample(work: Work) -> list[list[int]]:
            model.end_tokens = list(work.ends)
            table = ap.generate(
                model,
                starter_prompts(len(work.prompts)),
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


def run(
    engine: Any, folder: Path, cores: int, work: Work, settings: dict
) -> tuple[float, int, list]:
    """The seconds and tokens of the work, without loading, and the warm-up's greedy tokens."""
    clock = cpu_seconds if cores == 1 else time.perf_counter
    with engine.started(folder, cores, work.context, **settings) as sample:
        greedy = sample(Work(work.prompts[: GREEDY[0]], 1, GREEDY[1], temperature=0))
        start = clock()
        samples = sample(work)
        seconds = clock() - start
    lengths = [sum(token not in work.ends for token in tokens) for tokens in samples]
    if len(lengths) != len(work.prompts) * work.samples or max(lengths) > work.tokens:
        raise RuntimeError(f"{engine.name} gave other samples than were asked for")
    if (min(lengths) < work.tokens) != bool(work.ends):
        raise RuntimeError(f"{engine.name} ended its samples in another way")
    return seconds, sum(lengths), greedy


def race(
    engines: Sequence[Any], folder: Path, workload: Workload, sweep: bool, rounds: int
) -> None:
    from harness import CORES, apart, heading, show

    (work,) = apart(work_of, workload)
    heading("Sampling: {}, {} prompts x {} samples x {} tokens at most".format(*workload))
    leads: dict[str, list[float]] = {}
    for _ in range(rounds):
        ((seconds, tokens, expected),) = apart(run, Ours(workload.source), folder, CORES, work, {})
        ours = tokens / seconds
        show("ours", seconds, note=f"{tokens:,} tokens, {ours:.0f} a second")
        for engine in engines:
            for settings in engine.settings(CORES, work)[: None if sweep else 1]:
                ((seconds, tokens, greedy),) = apart(run, engine, folder, CORES, work, settings)
                if greedy != expected:
                    raise RuntimeError(f"{engine.name} computes another model: {greedy}")
                rate = tokens / seconds
                note = f"{tokens:,} tokens, {rate:.0f} a second; we lead by {ours / rate:.2f}x"
                show(engine.name, seconds, note=f"{note}; {settings}")
                leads.setdefault(f"{engine.name} with {settings}", []).append(ours / rate)
    if rounds > 1:
        for name, ratios in leads.items():
            print(f"  Our median lead is {statistics.median(ratios):.2f}x over {name}.")


def compare(
    workloads: Sequence[Workload],
    engines: Sequence[Any],
    sweep: bool,
    keep: Path | None,
    rounds: int,
) -> None:
    from harness import apart

    for engine in engines:
        if not engine.installed():
            print(f"{engine.name} is left out. It needs {engine.needs}.")
    if not (engines := [engine for engine in engines if engine.installed()]):
        return
    with tempfile.TemporaryDirectory() as temporary:
        for workload in workloads:
            folder = (keep or Path(temporary)) / workload.source
            folder.mkdir(exist_ok=True, parents=True)
            for engine in engines:
                if not (folder / engine.name).exists():
                    apart(engine.convert, workload.source, folder)
            race(engines, folder, workload, sweep, rounds)


if __name__ == "__main__":
    named = {engine.name: engine for engine in ENGINES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, help="instead of each workload's own number")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=named, default=list(named))
    parser.add_argument("--sweep", action="store_true", help="try all settings of each engine")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted models")
    parser.add_argument("--rounds", type=int, default=1, help="turns that each engine takes")
    given = parser.parse_args()
    loads = [WORKLOADS[name] for name in given.workloads]
    loads = [load._replace(prompts=given.prompts or load.prompts) for load in loads]
    compare(loads, [named[name] for name in given.engines], given.sweep, given.keep, given.rounds)
