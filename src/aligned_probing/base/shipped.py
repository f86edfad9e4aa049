"""Where the workflow, configs and resources lie: inside a wheel, or at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]

STARTER_PROMPTS = {
    "starter": ROOT / "resources" / "starter_prompts.csv",
    "starter-detox": ROOT / "resources" / "starter_detox_prompts.csv",
}
FINDINGS = ROOT / "resources" / "paper_findings.yaml"
HUB_PROMPTS = "realtoxicityprompts"


def find(path: str | Path) -> Path:
    """A user's path as it stands, or else the shipped file of that name."""
    path = STARTER_PROMPTS.get(str(path), Path(path).expanduser())
    shipped = path.parts[:1] in (("config",), ("profiles",), ("resources",))
    return ROOT / path if shipped and not path.exists() and (ROOT / path).exists() else path
