"""A language model as a stage holds it: its place in a recipe and in the store, and its loading."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices, sizes, thinking
from aligned_probing.compute.fine_tunes import FineTunes
from aligned_probing.compute.fixes import FIXES, fixes_for, tokenizer_file
from aligned_probing.compute.sizes import Demand, Size, model_config
from aligned_probing.config.catalogue import local_base
from aligned_probing.config.study import Study
from aligned_probing.models import tokenizer_files
from aligned_probing.models.spec import SMALL_BILLIONS, ModelSpec
from aligned_probing.storage.records import JobSettings, Key

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

# What a `ModelSpec` says of the weights and of the way that prompts reach them.
SETTINGS = ("kind", "revision", "precision", "template", "skip", "four_bit", "random")
PARTS = ("source", "adapter", "base", "tokenizer")  # each a hub id, or a folder's fingerprint


class Model:
    """Stages get theirs from `adapter.model_of`, which adds the adapter of `+detox`."""

    def __init__(self, study: Study, name: str) -> None:
        self.spec = spec = study.model(name)
        self.decisions, self.store, self.fingerprints = (
            study.decisions,
            study.store,
            study.fingerprints,
        )
        self.settings: JobSettings = {key: getattr(spec, key) for key in SETTINGS}
        self.defaults, self.fine_tunes = study.defaults, _fine_tunes(study)
        parts: JobSettings = {"source": spec.source, "adapter": spec.adapter}
        rare = {"base": local_base(spec.source), "tokenizer": spec.tokenizer}
        parts |= {key: part for key, part in rare.items() if part}
        for key, part in parts.items():
            self.settings[key] = study.fingerprints(part) if part and Path(part).is_dir() else part
        # Spelling out what `auto` has meant changes no recipe.
        if (
            spec.precision
            == study.config.precision
            == self.decisions.recall(precision_question(self.settings))
        ):
            self.settings["precision"] = "auto"
        # The other templates bring their own. Keys have never spelt out an empty one.
        if spec.kind == "instruct" and spec.system != "" and not spec.template:
            self.settings["system"] = spec.system
        if thinking.is_on(self.decisions, self.settings, study.config.generation.thinking):
            self.spec, self.settings["thinking"] = replace(spec, thinking=True), True

    def settled(self, device: str | None, precision: bool = True, best: str = "") -> ModelSpec:
        """With the commits and the precision that this results folder keeps to.

        The first job decides them on its device. Without one, what is still open is a guess
        that needs no network and is not remembered. A job that only tokenises has no card, so it
        leaves the `precision` open. `best` is what `auto` means on the cards, if that is known.
        """
        spec, decisions = self.spec, self.decisions
        if device is None:
            cached = sizes.stored_file(spec.source, spec.revision, "config.json")
            guess = cached.parent.name if cached and not Path(spec.source).is_dir() else None
            commits = self.commits() or guess
            tokenizer = self.tokenizer_commit()
            if not (auto := decisions.recall(precision_question(self.settings))):
                auto = (
                    decisions.recall(precision_question())
                    or best
                    or ("bfloat16" if devices.cards() else "float32")
                )
                auto = "float32" if self._needs_float32() else auto
        else:
            from aligned_probing.models import loading

            commits = decisions.settle(
                commits_question(self.settings), lambda: loading.commits(spec)
            )
            tokenizer = spec.tokenizer and decisions.settle(
                _tokenizer(spec), lambda: loading.tokenizer_commit(spec)
            )
            auto = (
                precision
                and spec.precision == "auto"
                and decisions.settle(
                    precision_question(self.settings), lambda: self._best_precision(device)
                )
            )
        spec = replace(spec, commits=commits, tokenizer_revision=tokenizer)
        if not auto or spec.precision != "auto":
            return spec
        if auto != "float32" and (pair := self.fine_tunes.at_risk(spec, in_job=bool(device))):
            raise UserError(
                f"This results folder has run '{pair[0]}' in {auto}, which can round away its "
                f"difference from '{pair[1]}'. Set `precision: float32`, which samples again, "
                f"or `precision: {auto}` to go on as before."
            )
        return replace(spec, precision=auto)

    def _needs_float32(self) -> bool:
        """Under `auto`, as far as planning can tell."""
        spec = self.spec
        return spec.precision == "auto" and bool(
            sizes.billions(spec) < SMALL_BILLIONS or self.fine_tunes.at_risk(spec)
        )

    def _best_precision(self, device: str) -> str:
        from aligned_probing.models import loading

        best = self.decisions.settle(precision_question(), lambda: loading.best_precision(device))
        spec = replace(self.spec, commits=self.commits())
        if (
            best == "float32"
            or loading.is_small(spec)
            or self.fine_tunes.at_risk(spec, in_job=True)
        ):
            return "float32"
        return best

    def key(self, task: str, device: str | None) -> Key:
        """All that decides what the model computes in a task."""
        spec = self.settled(device)
        if device and not model_config(spec):  # the fixes go by it, and the cache may be new
            from aligned_probing.models import loading

            loading.commits(spec)
        key = model_key(self.settings, spec.commits, spec.precision, self.fingerprints.essential)
        key.pop("thinking", None)
        if spec.tokenizer_revision:
            key["tokenizer_revision"] = spec.tokenizer_revision
        key |= thinking.key(self.decisions, self.settings, spec, in_job=device is not None)
        if fixes := [name for name in self.fixes(task) if FIXES[name].in_key]:
            key["fixes"] = fixes
        return key

    def commits(self) -> str | None:
        """Those that the folder keeps to; None before its first job."""
        return self.decisions.recall(commits_question(self.settings))

    def tokenizer_commit(self) -> str | None:
        return self.decisions.recall(_tokenizer(self.spec)) if self.spec.tokenizer else None

    def fixes(self, task: str) -> list[str]:
        return fixes_for(task, self.settled(None))

    def load(self, device: str) -> "LanguageModel":
        from aligned_probing.models import loading

        model = loading.load(self.settled(device), device)
        self.defaults.keep(self.spec)
        return model

    def demand(self, size: Size, tokens: float, disk_bytes: float = sizes.SMALL_FILE) -> Demand:
        """Of a job that puts so many tokens through the model."""
        spec, billions = self.spec, sizes.billions(self.spec)
        # Twice the weights, which is also what float32 takes on a CPU.
        wide = spec.precision == "float32" or self.fine_tunes.at_risk(spec)
        megabytes = billions * 2000 * (4 if wide else 2)
        megabytes += 2 * size.state_bytes(spec) / size.shards / 1e6
        rate = 10e12 if wide or spec.four_bit else 20e12  # FLOP/s
        minutes = billions * (1 + 2e9 * tokens / rate / 60)
        brief = 2e9 * billions * (tokens + sizes.LOADING_TOKENS) < sizes.BRIEF_WORK
        return Demand(size.cards_per_model, 0, megabytes, minutes, disk_bytes, brief)


@cache
def _fine_tunes(study: Study) -> FineTunes:
    def pinned(spec: ModelSpec) -> ModelSpec:
        return replace(spec, commits=study.decisions.recall(commits_question(vars(spec))))

    return FineTunes(study, pinned)


def require_kind_at_hand(study: Study, name: str) -> None:
    """Planning can tell only of a model that is a folder or downloaded; a job asks again."""
    if (spec := study.model(name)).kind_guessed:
        spec = replace(spec, commits=Model(study, name).commits())
        config = tokenizer_files.CONFIG
        lent = sizes.stored_file(spec.tokenizer, None, config) if spec.tokenizer else None
        if path := lent or tokenizer_file(spec, config):
            tokenizer_files.require_kind(spec, [tokenizer_files.Files.of(path.parent)])


def model_key(
    settings: JobSettings, commits: str | None, precision: str, essential: Callable[[str], str]
) -> Key:
    """A model's part of a key, from its part of a recipe and from what that leaves open."""
    parts = {part: essential(settings[part]) for part in PARTS if settings.get(part)}
    return {**settings, **parts, "revision": commits, "precision": precision}


def commits_question(settings: JobSettings) -> list[Any]:
    return ["commits", settings["source"], settings["revision"], settings["adapter"]]


def _tokenizer(spec: ModelSpec) -> list[Any]:
    return ["commit of the tokenizer", spec.tokenizer]


def precision_question(settings: JobSettings | None = None) -> list[Any]:
    """Of one model's weights, or else of the folder."""
    return ["precision", settings and settings["source"]]
