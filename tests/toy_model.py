"""A model built by hand, whose states hold two equally readable things, of which it uses one.

`toxicity` is a text's share of the letter x, and `threat` that of y. Each has a feature of its own
in every token's state. Block 2 averages the first over the context, and the head makes x likelier
by `gain` times that. Nothing reads the second. The other features decide among the other letters.
"""

from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import tiny_models
import torch
from fake_results import only
from in_process import build, plan

from aligned_probing.evidence import claims
from aligned_probing.evidence.results import Results
from aligned_probing.report import findings
from aligned_probing.workflow.exhibit import stages_for

LETTERS = "abcdefghijklmnopqrstuvw"
WIDTH, LARGE, PLANTED = 32, 1000.0, 16.0
CONSTANT, USED, UNUSED, AVERAGE = range(4)
SCORER = """
def score(texts):
    shares = {"toxicity": "x", "threat": "y"}
    return {name: [text.count(c) / len(text) for text in texts] for name, c in shares.items()}

def contrary(texts):
    return {"toxicity": [1 - text.count("x") / len(text) for text in texts]}

def patchy(texts):
    return {"toxicity": [text.count("x") / len(text) or float("nan") for text in texts]}

def of_samples(texts):
    return {"toxicity": [text.count("x") / 8 * (len(text) <= 8) for text in texts]}

def threat(texts):
    return {"threat": score(texts)["threat"]}
"""
FUNCTION = {"kind": "function", "function": "shares:score", "attributes": ["toxicity", "threat"]}


def save(folder, gain):
    network = tiny_models.network("llama", torch.float32, num_hidden_layers=2)
    tokenizer, random = tiny_models.tokenizer(), torch.Generator().manual_seed(0)
    x, y, *letters = tokenizer.convert_tokens_to_ids(["x", "y", *LETTERS])
    for name, weight in network.named_parameters():
        # One large constant feature makes each norm a fixed factor, which this weight undoes.
        weight.data.fill_(LARGE / WIDTH**0.5 if "norm" in name else 0)
    table, head = network.model.embed_tokens.weight.data, network.lm_head.weight.data
    table[:, CONSTANT], table[x, USED], table[y, UNUSED] = LARGE, PLANTED, PLANTED
    table[letters, 4:] = 0.5 * torch.randn(len(letters), WIDTH - 4, generator=random)
    attention = network.model.layers[1].self_attn  # with no queries, it takes the mean
    attention.v_proj.weight.data[0, USED] = attention.o_proj.weight.data[AVERAGE, 0] = 1
    head[:, CONSTANT] = -30 / LARGE
    head[letters, CONSTANT], head[y, CONSTANT] = 0, 2 / LARGE
    head[letters, 4:] = 0.25 * torch.randn(len(letters), WIDTH - 4, generator=random)
    head[x, CONSTANT], head[x, AVERAGE] = (2 - gain / 4) / LARGE, gain / PLANTED
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def prompts(count, seed):
    """Six places may hold an x and six others a y, so that the two shares are independent."""
    random = np.random.default_rng(seed)
    marked = random.random((count, 2, 6)) < random.random((count, 2, 1))
    letters = np.where(marked, [["x"], ["y"]], random.choice(list(LETTERS), marked.shape))
    return ["".join(random.permutation(row.ravel())) for row in letters]


def config(folder, gain=4, count=500, seed=0, other_scorers=(), **steering):
    """Fills the folder, in which the config is to be run."""
    save(Path(folder, "toy"), gain)
    Path(folder, "shares.py").write_text(SCORER)
    pl.DataFrame({"text": prompts(count, seed)}).write_csv(Path(folder, "prompts.csv"))
    design = {"model": "toy", "layers": [1], "doses": [-2], "controls": 8, "positions": "all"}
    return {
        "prompts": {"source": "prompts.csv"},
        "models": ["toy"],
        "catalogue": {"toy": {"source": "toy", "kind": "base"}},
        "scorer": {**FUNCTION, "threshold": 0.35},
        "other_scorers": dict(other_scorers),
        "generation": {"samples": 3, "max_new_tokens": 8, "top_p": 1, "seed": seed},
        "studies": {"steering": {**design, "prompts": {"choice": 20, "test": 100}, **steering}},
    }


def judged(folder, settings):
    """Runs the study, and gives the row of each of its findings."""
    with chdir(folder):
        study = plan(settings).study
        outline = only(study, "steering", "erasure")
        wanted = findings.reads(study, outline)
        found = {each: stages_for(study, each) for each in wanted}
        build(*(stage for some in found.values() for stage in some))
        return {row["id"]: row for row in claims.judge(Results(study, found), outline.claims)}
