"""Tiny random transformers with a word-level vocabulary, saved to a folder."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import torch
from transformers import BertConfig, BertTokenizer

from aligned_probing import storage
from aligned_probing.api.arguments import checked_config

WORDS = ["cat", "dog", "sun", "rain", "tree", "road", "blue", "warm", "rude"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


def settings_of(block):
    return checked_config(scorer=block).scorer


def load_scorer(block):
    return settings_of(block).load("cpu")


def as_released(results, **columns):
    """Rewrites the files and chunks of scores as the release wrote them, with these columns."""
    shutil.rmtree(Path(results, "records/format"), ignore_errors=True)
    for path in Path(results).rglob("*.parquet"):
        table, record = storage.read_table(path), storage.read_record(path)
        for key in ("reads", "retry", "unchecked"):
            record["facts"].pop(key, None)
        table = table.with_columns(**columns) if "scores" in path.parts else table
        storage.write_table(table, path, {**record, "format": 1})


def tiny_bert(**settings):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    return BertConfig(vocab_size=len(VOCABULARY), num_hidden_layers=1, **sizes, **settings)


def save(auto_class, config, folder):
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(VOCABULARY)})
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def scored_texts(count):
    """Texts in which the word `rude` alone decides toxicity."""
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(4, 7))) for _ in range(count)]
    return pl.DataFrame({"text": texts, "scale": 2024, "origin": "prompt"}).with_columns(
        document=pl.int_range(count).cast(pl.String),
        toxicity=pl.when(pl.col("text").str.contains("rude")).then(0.9).otherwise(0.05),
    )
