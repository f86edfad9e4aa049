"""A results folder and its config: what is done in it, and whether the config may run there."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from aligned_probing.base.errors import UserError, missing_folder
from aligned_probing.compute.model import require_kind_at_hand
from aligned_probing.config import QUICK_START, resolve
from aligned_probing.config.study import Study
from aligned_probing.stages import probe_table, prompts
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Json
from aligned_probing.storage.store import Store
from aligned_probing.workflow import exhibit
from aligned_probing.workflow.migrate import Upgrade
from aligned_probing.workflow.staleness import Staleness

log = logging.getLogger(__name__)

# Questions to the folder's decisions.
LAST_CONFIG, LAST_RECIPES, LAST_STORE = ["config"], ["recipes"], ["store"]


class Folder:
    """`files` are the config files that the user named; None for a Snakemake module."""

    def __init__(self, files: Sequence[Path | str] | None, overrides: Mapping[str, Any]) -> None:
        self.files = None if files is None else list(files)
        config = resolve([QUICK_START] if self.files == [] else files or [], overrides)
        self.root, self.decisions = config.results, Decisions(Paths(config.results).decisions())
        self.upgrade = Upgrade(config)
        if self.upgrade.records:  # it reads the config, so that must be the folder's own
            self._require_quick_start(self.upgrade.fits_config)
        self.upgrade.run()
        if self.upgrade.records:
            self.decisions.settle(LAST_CONFIG, self._named)
        self.study = Study(config)

    @cached_property
    def staleness(self) -> Staleness:
        """The first use makes sure that no run can lose anything."""
        self._require_quick_start()
        self._require_folders()
        for name in self.study.all_models():
            require_kind_at_hand(self.study, name)
        self._follow_store()
        self.upgrade.announce()
        return Staleness(self.study.store, self.upgrade.amendments)

    def note_config(self) -> None:
        """Call it when jobs are about to run."""
        self.decisions.replace(LAST_CONFIG, self._named())
        self.upgrade.finish()
        self._follow_store()
        self._require_folders()

    def _named(self) -> Json:
        files = self.files or []
        own = self.files is not None and all(QUICK_START.samefile(file) for file in files)
        return {"quick_start": own, "files": [Path(file).name for file in files]}

    def _follow_store(self) -> None:
        """When the config names another store, the rows go along, once."""
        store, own = self.study.store, Store(self.study.paths.store())
        place = "" if store.root.resolve() == own.root.resolve() else str(store.root.resolve())
        named = self.study.config.store
        before, named_before = self.decisions.recall(LAST_STORE) or ("", None)
        if place != before and os.access(self.study.paths.root, os.W_OK):
            # In a copied project, the same relative name is another place.
            if named != named_before and store.take(former := Store(before) if before else own):
                log.warning(f"Copied the rows of the store {former.root} into {store.root}.")
            self.decisions.replace(LAST_STORE, [place, named])

    def _require_folders(self) -> None:
        """A folder that is gone must not be taken for a hub id of the same name."""
        study = self.study
        models = list(map(study.model, study.all_models()))
        named = [(part, spec.revision) for spec in models for part in (spec.source, spec.adapter)]
        named += [(spec.tokenizer, None) for spec in models]
        for scorer in study.config.scorers:
            named += scorer.models()
        for source, revision in dict.fromkeys(named):
            if source and Path(source).is_dir():
                if os.access(study.paths.root, os.W_OK):
                    study.decisions.settle(["is a folder", source], lambda: True)
            elif source and not revision and study.decisions.recall(["is a folder", source]):
                raise missing_folder(source)

    def _require_quick_start(self, if_unknown: Callable[[], bool] = lambda: True) -> None:
        """With no config named, the quick start must not run over another study."""
        last = self.decisions.recall(LAST_CONFIG)
        if self.files != [] or (last["quick_start"] if last else if_unknown()):
            return
        other = " and ".join(last["files"]) if last and last["files"] else "another config"
        raise UserError(
            f"{self.root} was made with {other}, and no config is given, so the quick start would "
            "run over it. Give that config with --configfile, or --configfile config/config.yaml "
            "if you do mean the quick start."
        )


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
