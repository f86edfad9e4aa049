"""How a model, a scorer or an input file enters a step's settings: local ones by their content."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from aligned_probing import shipped
from aligned_probing.errors import UserError
from aligned_probing.model_spec import ModelSpec
from aligned_probing.planning.catalogue import local_base
from aligned_probing.planning.fingerprint import digest, fingerprint
from aligned_probing.scoring import spec as scorer_spec

# What a `ModelSpec` says of the weights and of the way that prompts reach them.
MODEL_SETTINGS = ("kind", "revision", "precision", "template", "skip", "four_bit", "random")


class Identities:
    """Hashes each file or folder once, however many steps name it."""

    def __init__(self) -> None:
        self._fingerprints: dict[Path, str] = {}

    def model(self, model: ModelSpec) -> dict[str, Any]:
        spec = asdict(model)
        settings = {key: spec[key] for key in MODEL_SETTINGS}
        for key in ("source", "adapter"):
            local = spec[key] and Path(spec[key]).is_dir()
            settings[key] = self._fingerprint(Path(spec[key])) if local else spec[key]
        if base := local_base(model.source):
            settings["base"] = self._fingerprint(base)
        return settings

    def scorer(self, scorer: dict[str, Any]) -> dict[str, Any]:
        local = scorer_spec.local_files(scorer)
        left_out = ("qps", "threshold", "weights", "source" if local else None)
        settings = {key: value for key, value in scorer.items() if key not in left_out}
        if "url" in settings:  # a URL may hold a key, and settings are stored in clear
            settings["url"] = digest(settings["url"])
        return {**settings, "files": [self._fingerprint(path) for path in local]}

    def file(self, source: str, key: str) -> str:
        """`key` is the config key that names `source`."""
        if source == shipped.HUB_PROMPTS:
            return source
        path = shipped.find(source)
        if not path.is_file():
            raise UserError(f"Config key '{key}' names {source}, which is no file. Correct it.")
        return self._fingerprint(path)

    def _fingerprint(self, path: Path) -> str:
        if path not in self._fingerprints:
            try:
                self._fingerprints[path] = fingerprint(path)
            except OSError as error:
                raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return self._fingerprints[path]
