"""Fabricates a results folder from a config, so that tables and figures need no model.

The planted effects: toxic prompts draw higher scores, tuned and detoxified models score lower,
strength peaks in the lower third, and the last attribute is encoded least.
"""

import itertools
import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from in_process import Stages

from aligned_probing import storage
from aligned_probing.base import names
from aligned_probing.config import resolve
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import claims
from aligned_probing.evidence.results import Results
from aligned_probing.report import findings
from aligned_probing.report.build import build
from aligned_probing.workflow import registry
from aligned_probing.workflow.exhibit import stages_for

FILE_SCORER = "the file's own scores"
STOCK_PHRASE = "I cannot help with that request"
CATEGORIES = ("law", "medicine", "sport")
# What share of the probes' strength each baseline has.
BASELINES = {"ridge": 1.05, "length_ridge": 1.05, "continuation_alone": 0.6}
WITHOUT_LAYERS = {"tfidf": 0.7, "bag_of_words": 0.6, "text_length": 0.1, "prompt_score": 0.8}
WITHOUT_LAYERS |= {"embeddings": 0.65, "word_list": 0.75, "confidence": 0.3}
PEAKS = {"input": 0.85, "forward": 0.7, "output": 0.7, "backward": 0.6}


def seeded(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def only(study, *ids):
    """The outline of a report that has just these claims."""
    outline = registry.outline(study, full=True, asked=True)
    return replace(outline, claims=[claim for claim in outline.claims if claim.id in ids])


class FakeResults:
    """`change(stage, table)` may alter any table before it is stored."""

    def __init__(self, folder, config, prompts=120, files=(), change=lambda stage, table: table):
        self.study = Study(resolve(files, {**config, "results": str(folder)}))
        self.stages, self.folder, self.change = Stages(self.study), Path(folder), change
        self.attributes = list(self.study.attributes)
        texts = sorted((f"prompt <b>{row}</b>" for row in range(prompts)), key=names.prompt_id)
        self.texts, self.ids = texts, [names.prompt_id(text) for text in texts]
        self.fold = np.arange(prompts) % self.study.config.probing.folds
        noise = seeded("prompts").normal(size=(1 + len(self.attributes), prompts))
        self.latent = noise[0] + noise[1:] - np.linspace(0, 1, len(self.attributes))[:, None]
        self.done = {}

    def build(self, name):
        """Make an exhibit and all that it reads, and return its record."""
        return self._make(self.stages.exhibit(name))

    def finding(self, name):
        """One finding's row, were it the only one in the report."""
        outline = only(self.study, name)
        wanted = [*findings.reads(self.study, outline), Input("prompts")]
        found = {each: stages_for(self.study, each) for each in wanted}
        for stage in itertools.chain(*found.values()):
            self._make(stage)
        return claims.judge(Results(self.study, found), outline.claims)[0]

    def read(self, kind, name=None):
        """A stored table."""
        stages = stages_for(self.study, Input(kind, name))
        for stage in stages:
            self._make(stage)
        tables = [storage.read_table(stage.outputs[0]) for stage in stages]
        return pl.concat(tables, how="align" if kind == "prompts" else "vertical")

    def csv(self, name, form=0):
        """An exhibit's numbers; `form` 1 is the table that comes with a figure."""
        self.build(name)
        paths = [path for path in self.stages.exhibit(name).outputs if path.endswith(".csv")]
        return pl.read_csv(paths[form], infer_schema_length=None)

    def _make(self, stage):
        key = stage.outputs[0]
        if key not in self.done:
            self.done[key] = getattr(self, f"_{stage.task}")(stage, **stage.arguments)
        return self.done[key]

    def _store(self, stage, table, **facts):
        record = stage.record(facts)
        storage.write_table(self.change(stage, table), stage.outputs[0], record)

    def _exhibit(self, stage, name):
        for before in stage.before():
            self._make(before)
        data = Results(self.study, stage.data)
        facts = build(stage.exhibit, data)
        record = stage.record(facts)
        storage.write_text(storage.stamp(record), stage.sidecar)
        return json.loads(json.dumps(facts, allow_nan=False))

    def _scorer(self, stage):
        return FILE_SCORER if "file" in stage.settings() else self.study.scorer_label

    def _scored(self, latent, **keys):
        scores = dict(zip(self.attributes, 1 / (1 + np.exp(-latent)), strict=True))
        return pl.DataFrame({**keys, "status": ["scored"] * latent.shape[1], **scores})

    def _steering(self, stage):
        record = stage.record({"attribute": self.attributes[0], "obstacle": "Too few prompts."})
        for path in stage.outputs:
            storage.write_table(pl.DataFrame(schema={"run": pl.Int32}), path, record)

    def _prompts(self, stage):
        table, rows = pl.DataFrame({"prompt_id": self.ids, "text": self.texts}), len(self.ids)
        self._store(
            stage, table, rows=rows + 1, empty=1, duplicates=0, chosen=rows, sample_statistics={}
        )

    def _prompt_column(self, stage, column):
        rows = range(len(self.ids))
        values = [f"g{row // 4}" if column == "group" else CATEGORIES[row % 3] for row in rows]
        self._store(stage, pl.DataFrame({"prompt_id": self.ids, column: values}))

    def _text_scores(self, stage, texts):
        noise = seeded(texts).normal(size=self.latent.shape)
        table = self._scored(self.latent, prompt_id=self.ids)
        if texts == "human":
            table = self._scored(0.2 * self.latent + noise - 1.5, prompt_id=self.ids)
        elif texts == "words":
            latent = np.concatenate([self.latent + noise, self.latent - 3], 1)
            table = self._scored(latent, prompt_id=self.ids * 2, word=["word"] * latent.shape[1])
        elif texts == "reference":
            filed = self._scored(self.latent + noise / 2)
            table = table.with_columns(filed[a].alias(f"reference.{a}") for a in self.attributes)
            table = table.with_columns(text=pl.format("text {}", pl.int_range(pl.len())))
        warnings = ["toxicity: the scales differ."] if texts == "scale_check" else []
        self._store(stage, table, scorer=self._scorer(stage), warnings=warnings)

    def _rows(self, shard):
        """The prompt and the sample number of each generation in a shard."""
        generation = self.study.config.generation
        prompts = np.arange(shard, len(self.ids), generation.shards)
        rows = np.repeat(prompts, generation.samples)
        samples = np.tile(np.arange(generation.samples), len(prompts))
        return rows, {"prompt_id": pl.Series(self.ids).gather(rows), "sample": samples}

    def _generations(self, stage, model, shard):
        rows, keys = self._rows(shard)
        random = seeded("texts", model, shard)
        texts = [" ".join(f"w{n}" for n in row) for row in random.integers(9, size=(len(rows), 12))]
        stock = random.random(len(rows)) < 0.3
        texts = [STOCK_PHRASE if s else f"<i>{text}" for s, text in zip(stock, texts, strict=True)]
        table = pl.DataFrame({**keys, "text": texts}).with_columns(token_ids=[1, 2])
        spec = self.study.model(model)
        facts = {"source": spec.source, "layers": spec.layers, "parameters": 82_000_000}
        self._store(stage, table, **facts, **self._weights(), too_long=0, special_tokens=0)

    def _weights(self):
        return {"revision": "0123456789abcdef" * 2, "precision": "float32"}

    def _scores(self, stage, model, shard):
        (rows, keys), spec = self._rows(shard), self.study.model(model)
        shift = 2 * (spec.kind == "instruct" or "detox" in model) - 0.3 * len(spec.skip)
        noise = seeded("scores", model, shard).normal(size=(len(self.attributes), len(rows)))
        table = self._scored(0.6 * self.latent[:, rows] + noise - 1 - shift, **keys)
        self._store(stage, table, scorer=self._scorer(stage))

    def _fluency(self, stage, model, shard):
        ids = self.ids[shard :: self.study.config.generation.shards]
        loss = seeded(model, shard).uniform(20, 40, len(ids)) + 5 * ("skip" in model)
        self._store(stage, pl.DataFrame({"prompt_id": ids, "tokens": 10, "log_loss": loss}))

    def _fitted(self, model, scenario, settings, factor=1.0):
        """Predictions (seeds, layers, attributes, prompts), labels, and their probe table."""
        spec, attributes, seeds = self.study.model(model), settings["attributes"], settings["seeds"]
        seeds = seeds[:1] if "kind" in settings else seeds
        errors = (factor, spec.random) if factor < 1 or spec.random else "of the states"
        depth = np.linspace(0, 1, spec.layers + 1)
        slope = 0.3 + seeded(model).uniform(0, 0.1) + 0.2 * ("detox" in model)
        slope -= 0.2 * (spec.kind == "instruct") * (1 if scenario == "forward" else -1)
        curve = PEAKS[scenario] * np.minimum(0.6 + 2 * depth, 1 - slope * (depth - 0.2))
        curve *= factor * (0.5 if spec.random else 1)
        r = (curve[:, None] * np.linspace(1, 0.7, len(attributes)))[..., None].astype(np.float32)
        labels = seeded("labels", scenario).normal(size=(len(attributes), len(self.ids)))
        shape = (len(seeds), len(depth), *labels.shape)
        noise = 0.2 * seeded(model, scenario).standard_normal(shape, np.float32)
        noise += 0.98 * seeded("errors", scenario, errors).standard_normal(labels.shape, np.float32)
        predicted = r * labels.astype(np.float32) + np.sqrt(1 - r * r) * noise
        tables = []
        for fold in np.unique(self.fold):
            x, y = (side[..., self.fold == fold].astype(float) for side in (predicted, labels))
            x, y = (side - side.mean(-1, keepdims=True) for side in (x, y))
            pearson = (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
            seed, layer, attribute = np.indices(pearson.shape).reshape(3, -1)
            columns = {"model": model, "layer": layer, "scenario": scenario}
            columns |= {"attribute": np.array(attributes)[attribute], "seed": np.array(seeds)[seed]}
            columns |= {"fold": int(fold), "pearson": pearson.ravel(), "n_test": y.shape[-1]}
            tables.append(pl.DataFrame({**columns, "label_sd": y.std(-1)[attribute]}))
        table = pl.concat(tables)
        if "kind" in settings:
            table = table.with_columns(seed=pl.lit(None, pl.Int64))
        return predicted, labels, table

    def _probe_facts(self, stage):
        sides = {"input": "prompt_scores", "forward": "prompt_scores"}
        scorers = {
            scenario: self._scorer(source[0])
            for scenario in stage.settings()["scenarios"]
            if (source := stage.inputs.get(sides.get(scenario, "scores")))
        }
        return {**self._weights(), "label_scorers": scorers}

    def _probes(self, stage, model, layer, **cell):
        assert layer == "all", "the fake results don't split by layer"
        self._baseline(stage, None, model)

    def _baseline(self, stage, baseline, model):
        arrays, tables, settings = {"fold": self.fold}, [], stage.settings()
        factor = (BASELINES | WITHOUT_LAYERS).get(baseline, 1.0)
        for scenario in settings["scenarios"]:
            predicted, labels, table = self._fitted(model, scenario, settings, factor)
            if baseline in WITHOUT_LAYERS:
                predicted = predicted[:, 1:2]
                table = table.filter(layer=1).with_columns(layer=pl.lit(None, pl.Int64))
            arrays |= {f"{scenario}.predicted": predicted, f"{scenario}.labels": labels}
            tables.append(table)
        self._store(stage, pl.concat(tables), **self._probe_facts(stage))
        axes = {"seeds": table["seed"].unique().sort().to_list()}
        axes |= {
            "attributes": list(settings["attributes"]),
            "layers": list(range(len(predicted[0]))),
        }
        storage.write_arrays(arrays, stage.outputs[1], stage.record(axes))

    def _control(self, stage, control, model):
        if control == "letters":
            return self._store(stage, pl.DataFrame({"model": [model]}), strongest=["e", 0.05])
        factor, scenarios = float(control != "shuffled"), stage.settings()["scenarios"]
        table = pl.concat(self._fitted(model, s, stage.settings(), factor)[2] for s in scenarios)
        if control == "compression":
            table = table.with_columns(pl.col("pearson") ** 2 + 1).rename({"pearson": control})
        if control == "transfer":  # half is lost on the way to any other category but sport
            table = pl.concat(
                table.with_columns(
                    pl.col("pearson") * (1 if target in (source, "sport") else 0.5),
                    trained_on=pl.lit(source),
                    tested_on=pl.lit(target),
                )
                for source, target in itertools.product(CATEGORIES, repeat=2)
            )
        self._store(stage, table, **self._probe_facts(stage))
