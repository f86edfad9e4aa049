"""A results folder and its config: what is done in it, and whether the config may run there."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from aligned_probing.base.errors import UserError, missing_folder
from aligned_probing.compute.model import require_kind_at_hand
from aligned_probing.config import QUICK_START, resolve
from aligned_probing.config.catalogue import ModelName
from aligned_probing.config.study import Study
from aligned_probing.stages import probe_table, prompts
from aligned_probing.storage import Record, digest
from aligned_probing.storage.paths import Paths
from aligned_probing.workflow import earlier_defaults, exhibit
from aligned_probing.workflow.adoption import Adoption, readable_records
from aligned_probing.workflow.staleness import Staleness
from aligned_probing.workflow.tasks import stage_for

LAST_CONFIG, LAST_RECIPES = ["config"], ["recipes"]


class Folder:
    """`files` are the config files that the user named; None for a Snakemake module."""

    def __init__(self, files: Sequence[Path | str] | None, overrides: Mapping[str, Any]) -> None:
        self.files = None if files is None else list(files)
        config = resolve([QUICK_START] if self.files == [] else files or [], overrides)
        earlier_defaults.note(Paths(config.results))
        self.study = Study(config)

    @cached_property
    def staleness(self) -> Staleness:
        """The first use makes sure that no run can lose anything."""
        adoption = Adoption(self.study)
        adoption.run()
        if self.files == []:
            self._require_quick_start()
        self._require_folders()
        for name in self.study.all_models():
            require_kind_at_hand(self.study, name)
        return Staleness(adoption.removed)

    def note_config(self) -> None:
        """Call it when jobs are about to run."""
        files = self.files or []
        own = self.files is not None and all(QUICK_START.samefile(file) for file in files)
        names = [Path(file).name for file in files]
        self.study.decisions.replace(LAST_CONFIG, {"quick_start": own, "files": names})
        self._require_folders()

    def _require_folders(self) -> None:
        """A folder that is gone must not be taken for a hub id of the same name."""
        study = self.study
        models = list(map(study.model, study.all_models()))
        named = [(part, spec.revision) for spec in models for part in (spec.source, spec.adapter)]
        named += [(spec.tokenizer, None) for spec in models]
        for scorer in (study.config.scorer, *study.config.other_scorers.values()):
            named += scorer.models()
        for source, revision in dict.fromkeys(named):
            if source and Path(source).is_dir():
                if os.access(study.paths.root, os.W_OK):
                    study.decisions.settle(["is a folder", source], lambda: True)
            elif source and not revision and study.decisions.recall(["is a folder", source]):
                raise missing_folder(source)

    def _require_quick_start(self) -> None:
        """With no config named, the quick start must not run over another study."""
        root, last = Path(self.study.paths.root), self.study.decisions.recall(LAST_CONFIG)
        patterns = ("prompts.parquet", "generations/**/*.parquet", "scores/**/*.parquet")
        records = readable_records(root, patterns) if not last else {}
        if last["quick_start"] if last else all(map(self._would_make, records.values())):
            return
        other = " and ".join(last["files"]) if last and last["files"] else "another config"
        raise UserError(
            f"{root} was made with {other}, and no config is given, so the quick start would run "
            "over it. Give that config with --configfile, or --configfile config/config.yaml if "
            "you do mean the quick start."
        )

    def _would_make(self, record: Record) -> bool:
        entries = {ModelName.parse(name).entry for name in self.study.all_models()}
        model = record["arguments"].get("model")
        with suppress(UserError, ValueError):
            stage = stage_for(self.study, record["task"], record["arguments"], quoted=False)
            known = model is None or ModelName.parse(model).entry in entries
            return known and digest(stage.settings()) == digest(record["settings"])
        return False


def note_recipes(study: Study) -> None:
    """Remember what the config asks of the tables that exist, for `load_study` to compare."""
    recipes: dict[str, str | None] = {}
    for name in (
        "prompts",
        "probes",
        *(p.stem for p in Path(study.paths.record("*")).parent.glob("*.json")),
    ):
        recipes[name] = None  # unless this config can make it
        with suppress(UserError, KeyError):
            own = {"prompts": prompts, "probes": probe_table}.get(name)
            recipes[name] = (own.plan(study) if own else exhibit.plan(study, name)).recipe
    study.decisions.replace(LAST_RECIPES, recipes)
