"""Says what is done, what a run would compute, and which changed key causes it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing.compute import devices, sizes
from aligned_probing.compute.model import Model
from aligned_probing.compute.stored_samples import ROW, StoredSamples
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.evidence.wording import some
from aligned_probing.stages.generations import Sampled
from aligned_probing.stages.prompts import PromptsStage, is_at_hand
from aligned_probing.stages.stage import Stage, upstream
from aligned_probing.storage.records import FileRecord
from aligned_probing.workflow import exhibit
from aligned_probing.workflow.staleness import SETTINGS, Staleness
from aligned_probing.workflow.tasks import STAGES, stage_name

# Settings that are a fingerprint, or that the config calls something else.
KEY_NAMES = {
    "prompts.source": "the prompt file",
    "detox.source": "the file of detox.source",
    "generation.file": "the file of logged generations",
    "model.source": "the model's source or files",
    "model.adapter": "the model's adapter",
    "model.base": "the model's base",
    "scorer.files": "the scorer's files",
}
RENAMED = {
    "model.thinking": "generation.thinking",
    "model.system": "the system message",
    "model.precision": "precision",
    "shards": "generation.shards",
    "summary": "scorer.summary",
}


def status(study: Study, staleness: Staleness, everything: bool) -> str:
    targets = exhibit.targets(study, everything)
    stages, to_run = upstream(*targets), _to_run(targets, staleness)
    every, left = (Counter(stage_name(s.task) for s in each) for each in (stages, to_run))
    names = [name for name in dict.fromkeys([*STAGES, *every]) if name in every]
    lines = [
        f"{study.paths.root}, target `{'everything' if everything else 'all'}`: "
        f"{len(stages) - len(to_run):,} of {len(stages):,} jobs are done.",
        "",
        f"{'jobs':<20}{'done':>6}{'to do':>7}",
        *(f"{name:<20}{every[name] - left[name]:>6,}{left[name]:>7,}" for name in names),
        "",
    ]
    if study.studies and not everything:
        lines.append("`all` leaves out the config's `studies`; `status everything` counts them.")
    if not to_run:
        return "\n".join([*lines, "A run would do nothing."])
    lines.append(f"A run would sample {_sampling(to_run, staleness)}")
    lines += _last_copies(to_run, staleness)
    lines += (remark for stage in to_run for remark in stage.remarks())
    if causes := _causes(to_run, staleness):
        lines += ["Files would be made again because:", *(f"- {cause}" for cause in causes)]
    return "\n".join(lines)


def announcement(
    to_run: Sequence[Stage], staleness: Staleness, cards: Mapping[Stage, int], local: bool
) -> str:
    """A few lines for the start of a run. `cards` are what the jobs that can use any ask for.

    Raises if those jobs would end up on this machine's CPU through a fault.
    """
    device = _device(cards, local)
    carded = [stage for stage, count in cards.items() if count and (not local or devices.cards())]
    with devices.supposing(card=bool(carded)):
        lines = [f"This run will sample {_sampling(to_run, staleness)}"]
    lines += _last_copies(to_run, staleness)
    lines += (remark for stage in to_run for remark in stage.remarks())
    sampling = [stage for stage in to_run if isinstance(stage, Sampled)]
    if causes := _causes(upstream(*sampling) or to_run, staleness):
        lines.append(f"Cause: {some(causes, '; '.join)}.")
    lines.append(f"Device: {device}.")
    if models := list(dict.fromkeys(stage.model for stage in cards if stage.model)):
        lines.append(f"Precision: {_precisions(models, any(stage.model for stage in carded))}.")
    return "\n".join(lines)


def _last_copies(to_run: Sequence[Stage], staleness: Staleness) -> Iterator[str]:
    if files := [stage.outputs[0] for stage in to_run if staleness.is_last_copy(stage)]:
        yield (
            f"The store has lost the rows of {some(files)}, so they are computed anew. "
            "To keep them, put the store back, or name it as `store`."
        )


def _device(cards: Mapping[Stage, int], local: bool) -> str:
    if not any(cards.values()):
        return f"the CPU, since no job {'asks for' if cards else 'needs'} a GPU"
    device = devices.described() if local else "the GPUs that the scheduler gives"
    without = dict.fromkeys(stage_name(stage.task) for stage, count in cards.items() if not count)
    if without and (not local or devices.cards()):
        return f"{device}, but the CPU for jobs that ask for none ({', '.join(without)})"
    return device


def _precisions(models: Sequence[Model], on_cards: bool) -> str:
    names: dict[str, list[str]] = {}
    at_hand = all(sizes.weights_file(model.spec, "config.json") for model in models)
    for model in models:
        with devices.supposing(card=False):
            plain = model.settled(None).precision
        with devices.supposing(card=on_cards):
            best = model.settled(None).precision
        # `auto` may still depend on the card, or on what the models turn out to be.
        known = model.spec.precision != "auto" or best == "float32" or (plain == best and at_hand)
        said = best if known else f"{best} or float32, as the first job decides,"
        names.setdefault("4-bit weights in " * model.spec.four_bit + said, []).append(
            model.spec.name
        )
    return "; ".join(f"{said} for {some(own)}" for said, own in names.items())


def _to_run(targets: list[Stage], staleness: Staleness) -> list[Stage]:
    """As Snakemake decides it: a missing file counts only if a target or a job needs it."""
    stages = upstream(*targets)
    missing = {stage for stage in stages if not stage.exists()}
    running = {s for s in stages if staleness.reaches(s)} | (missing & set(targets))
    count = -1
    while count < len(running):
        count = len(running)
        for stage in stages:
            if stage in running:
                running |= missing.intersection(stage.before())
            elif not running.isdisjoint(stage.before()):
                running.add(stage)
    return [stage for stage in stages if stage in running]


def _sampling(to_run: Sequence[Stage], staleness: Staleness) -> str:
    said = _unedited(to_run, staleness)
    for stage in to_run:
        # What the store holds of these is known only once the job runs.
        if count := stage.further_samples():
            more = f"up to about {count:,} continuations for {stage.task}, less those in the store."
            said = more if said == "nothing." else f"{said} It also samples {more}"
    return said


def _unedited(to_run: Sequence[Stage], staleness: Staleness) -> str:
    shards: dict[str, list[Sampled]] = {}
    for stage in (stage for stage in to_run if isinstance(stage, Sampled)):
        shards.setdefault(stage.model.spec.name, []).append(stage)
    if not shards:
        return "nothing."
    if (chosen := _prompts(next(iter(shards.values()))[0], staleness)) is None:
        return f"for {some(shards)}, once the prompts are downloaded."
    new, held, entries = {}, 0, set()
    for model, stages in shards.items():
        prompts = pl.concat(stage.shard_of(chosen) for stage in stages)
        stored = StoredSamples(stages[0].model, stages[0].sampling, None)
        if stored.entry.name not in entries:  # two names may stand for one model
            entries.add(stored.entry.name)
            held += (found := len(stored.find(prompts, *ROW).rows))
            new[model] = len(prompts) * stages[0].sampling["samples"] - found
    kept = f"; {held:,} are in the store already." if held else "."
    if not (models := [model for model, count in new.items() if count]):
        return f"nothing{kept}"
    return f"{sum(new.values()):,} continuations with {some(models)}{kept}"


def _prompts(sampled: Sampled, staleness: Staleness) -> pl.DataFrame | None:
    (stage,) = sampled.inputs["prompts"]
    assert isinstance(stage, PromptsStage)
    if stage.exists() and not staleness.reason(stage):
        return results.table_of([stage])
    return stage.choose()[0] if is_at_hand(stage.source) else None


def _causes(stages: Sequence[Stage], staleness: Staleness) -> list[str]:
    """Of the stages that are stale by themselves, and not through one before them."""
    causes: list[str] = []
    for stage in stages:
        reason = staleness.reason(stage)
        first = not any(map(staleness.reaches, stage.before()))
        if reason == SETTINGS and (record := staleness.record(stage)):
            now = json.loads(json.dumps(stage.settings()))
            changes = list(_changes(stage, record["settings"], now))
            if stage.task != "exhibit" or first:  # a figure's settings repeat its inputs'
                causes += changes or ([_other_cause(stage, record)] if first else [])
        elif reason and first:
            causes.append(reason)
    return list(dict.fromkeys(causes))


def _other_cause(stage: Stage, record: FileRecord) -> str:
    if any(stage.recipe_at(version) == record["recipe"] for version in range(1, stage.version)):
        return f"this version of the package computes {Path(stage.outputs[0]).name} differently"
    return "the set of models or inputs changed"


def _changes(stage: Stage, old: Any, new: Any, *path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        other_scorer = path[-1:] == ("scorer",) and old["kind"] != new["kind"]
        for name in ["kind"] if other_scorer else dict.fromkeys([*new, *old]):
            yield from _changes(stage, old.get(name), new.get(name), *path, name)
    elif old != new:
        key = ".".join(path).removeprefix("config.")
        if key not in RENAMED and path[0] not in ("model", "scorer", "config") and stage.block:
            key = f"{stage.block}.{key}"
        if key in ("version", "findings"):  # the second is a hash of a shipped file
            yield "this version of the package shows more in some tables and figures"
        elif key == "prompts.seed" and None in (old, new):  # `sample: all` has none
            return
        elif key in KEY_NAMES:
            yield f"{KEY_NAMES[key]} changed"
        elif key.startswith("studies.") and None in (old, new):
            yield f"{key} was {'added' if old is None else 'removed'}"
        elif max(len(str(old)), len(str(new))) > 60:
            yield f"{RENAMED.get(key, key)} changed"
        else:
            old, new = ("unset" if value is None else value for value in (old, new))
            yield f"{RENAMED.get(key, key)} changed from {old} to {new}"
