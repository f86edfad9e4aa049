"""Uses the Python interface that the release with a store added, and prints what it gets."""

import json
import sys

import polars as pl

import aligned_probing as ap

LETTERS = {"kind": "function", "function": "letters:score", "attributes": ["vowels", "capitals"]}
TALK = [
    {"role": "user", "content": "idea"},
    {"role": "assistant", "content": "oak"},
    {"role": "user", "content": "tree and"},
]

rows = pl.read_csv("prompts.csv")
base = ap.load_model("base", kind="base", precision="float32", device="cpu")
chat = ap.load_model("chat", kind="instruct", precision="float32", device="cpu")
states, labels = ap.encode(base, rows["text"]), ap.score(rows["text"], LETTERS)
probes = ap.probe(states, labels, kind="ridge", groups=rows["family"], folds=2)
ap.fit(states, labels, kind="ridge", groups=rows["family"], scorer="letters").save(
    "new.safetensors"
)
kept, stored = (
    ap.load_probe(path) for path in ("kept.safetensors", "results/fitted/base/input.safetensors")
)
texts, few = ["audio ocean", "myth lynx"], {"samples": 2, "max_new_tokens": 5}
new = ap.encode(base, texts)
with ap.steer(
    base, -2 * kept.direction(layer=1, attribute="vowels"), layer=1, positions="generated"
):
    steered = ap.generate(base, texts, **few)
with ap.erase(base, states, labels, layer=1):
    erased = ap.encode(base, texts, pooling="last")
answers = ap.generate(chat, [TALK], **few, temperature=0, system="so", thinking=False)

found = {
    "numbers": {
        "probes": probes["pearson", "spearman"].rows(),
        "fitted": ap.load_probe("new.safetensors").predict(new)["vowels", "capitals"].rows(),
        "kept": kept.predict(new)["vowels", "capitals"].rows(),
        "stored": stored.predict(new)["vowels", "capitals"].rows(),
        "erased": erased.values[:, 1, :4].tolist(),
    },
    "steered": steered["prompt", "sample", "token_ids", "truncated"].rows(),
    "answers": answers["prompt", "messages", "token_ids"].rows(),
    "states": [new.model, new.pooling, new.thinking, new.template],
    "tables": {name: len(table) for name, table in ap.load_study("results").items()},
}
json.dump(found, sys.stdout)
