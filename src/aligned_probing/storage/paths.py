"""Where each file lies under `results`. Rules call these with wildcards for arguments."""

from dataclasses import dataclass
from urllib.parse import quote

TABLE_FORMATS = ("csv", "md", "tex")
FIGURE_FORMATS = ("pdf", "png", "csv")


class Wildcard(str):
    """A Snakemake wildcard, which passes into a path unescaped."""


def segment(name: object) -> str:
    """A name as part of a path: anything but plain characters is percent-encoded."""
    if isinstance(name, Wildcard):
        return name
    text = quote(str(name), safe="+")
    return f"%2E{text[1:]}" if text.startswith(".") else text


def model_path(name: str) -> str:
    """Like `segment`, but a hub id keeps its slash, so that its targets read as users type them."""
    if isinstance(name, Wildcard):
        return name
    parts = name.split("/")
    return "/".join(map(segment, parts)) if all(parts) else segment(name)


@dataclass(frozen=True)
class Paths:
    root: str

    def prompts(self) -> str:
        return f"{self.root}/prompts.parquet"

    def prompt_column(self, column: str) -> str:
        return f"{self.root}/prompt_columns/{column}.parquet"

    def text_scores(self, texts: str) -> str:
        return f"{self.root}/scores/{texts}.parquet"

    def prompt_labels(self) -> str:
        return f"{self.root}/labels/prompts.parquet"

    def sample_labels(self, model: str, shard: object) -> str:
        return f"{self.root}/labels/generations/{model_path(model)}/shard-{shard}.parquet"

    def generations(self, model: str, shard: object) -> str:
        return f"{self.root}/generations/{model_path(model)}/shard-{shard}.parquet"

    def scores(self, model: str, shard: object) -> str:
        return f"{self.root}/scores/generations/{model_path(model)}/shard-{shard}.parquet"

    def other_scores(self, scorer: str, model: str, shard: object) -> str:
        folder = f"{self.root}/scores/other/{segment(scorer)}/{model_path(model)}"
        return f"{folder}/shard-{shard}.parquet"

    def states(self, model: str, side: str, shard: object) -> str:
        return f"{self.root}/states/{model_path(model)}/{side}/shard-{shard}.safetensors"

    def fluency(self, model: str, shard: object) -> str:
        return f"{self.root}/fluency/{model_path(model)}/shard-{shard}.parquet"

    def adapter(self, model: str) -> str:
        return f"{self.root}/adapters/{model_path(model)}/detox.safetensors"

    def probes(self, model: str, layer: str, scenario: str, attribute: str, seed: str) -> list[str]:
        """A cell's probes, and their out-of-fold predictions."""
        cell = f"{model_path(model)}/layer-{layer}/{scenario}/{segment(attribute)}/seed-{seed}"
        return [f"{self.root}/probes/{cell}.parquet", f"{self.root}/predictions/{cell}.safetensors"]

    def control(self, control: str, model: str) -> str:
        return f"{self.root}/controls/{control}/{model_path(model)}.parquet"

    def baseline(self, baseline: str, model: str) -> list[str]:
        """A control's probes, and their out-of-fold predictions."""
        table = self.control(baseline, model)
        return [table, f"{table.removesuffix('.parquet')}.safetensors"]

    def fitted(self, model: str, scenario: str) -> str:
        return f"{self.root}/fitted/{model_path(model)}/{scenario}.safetensors"

    def sample_table(self, model: str) -> str:
        return f"{self.root}/tables/samples/{model_path(model)}.parquet"

    def prediction_table(self, model: str) -> str:
        return f"{self.root}/tables/predictions/{model_path(model)}.parquet"

    def probe_table(self) -> str:
        return f"{self.root}/tables/probes.parquet"

    def table(self, name: str) -> list[str]:
        return [f"{self.root}/tables/{name}.{suffix}" for suffix in TABLE_FORMATS]

    def figure(self, name: str) -> list[str]:
        return [f"{self.root}/figures/{name}.{suffix}" for suffix in FIGURE_FORMATS]

    def page(self, name: str) -> list[str]:
        return [f"{self.root}/{name}.html"]

    def record(self, name: str) -> str:
        """Says what made a table, figure or page, whose own format has no room for that."""
        return f"{self.root}/records/{name}.json"

    def standin(self) -> list[str]:
        return [f"{self.root}/standin/weights.safetensors", f"{self.root}/standin/accuracy.csv"]

    def store(self) -> str:
        return f"{self.root}/store"

    def decisions(self) -> str:
        return f"{self.root}/records/memory"

    def format(self) -> str:
        return f"{self.root}/records/format"

    def log(self, *parts: str) -> str:
        return f"{self.root}/logs/{'/'.join(parts)}.log"
