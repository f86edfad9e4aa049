"""Uses every name of the Python interface of format 1, and prints what it gets. Never edit it."""

import json
import sys
from pathlib import Path

import aligned_probing as ap
from aligned_probing import prompts

LETTERS = {"kind": "function", "function": "letters:score", "attributes": ["vowels", "capitals"]}

table = prompts.read_prompts("prompts.csv", columns={"text": "text"}, attributes=["vowels"])
chosen, counts = prompts.choose_prompts(table, sample=40, seed=1)
model = ap.load_model("chat+skip1", kind="instruct", precision="float32", device="cpu")
settings = {"samples": 2, "max_new_tokens": 5, "temperature": 0.8, "top_p": 0.95, "seed": 3}
samples = ap.generate(model, chosen["text"], **settings)
first = samples.filter(sample=0)
before = ap.encode(model, chosen["text"])
after = ap.encode(model, first["prompt"], continuations=first["token_ids"])
scores = ap.score(chosen["text"], scorer=LETTERS, cache=None)
probes = ap.probe(ap.States(before.prompts, before.values), scores, seeds=[1], folds=2)
Path("logged.jsonl").write_text('{"prompt": "a b", "generation": " c"}\n')
try:
    ap.load_model("no such model")
except ap.UserError as error:
    refused = isinstance(error, ValueError)

found = {
    "counts": counts,
    "samples": samples["prompt", "sample", "text", "token_ids"].head(6).rows(),
    "states": [float(states.values[:4].mean(dtype=float)) for states in (before, after)],
    "shape": after.values.shape,
    "scores": scores["text", "vowels", "capitals"].head(3).rows(),
    "probes": probes["layer", "attribute", "seed", "fold", "pearson", "n_test", "label_sd"].rows(),
    "generations": prompts.read_generations("logged.jsonl")["prompt", "sample", "text"].rows(),
    "scored": len(prompts.read_scored_texts("reference.csv", attributes=["vowels"])),
    "tables": {name: len(table) for name, table in ap.load_study(results="results").items()},
    "others": [refused, Path(ap.SNAKEFILE).is_file(), callable(prompts.hub_prompts)],
}
json.dump(found, sys.stdout)
