"""Counts what reaches the model and the scorer, in this process or in a run's jobs."""

import json
from pathlib import Path

from aligned_probing.models import loading

# The scorer of `studies.CONFIG`, which also writes down each text.
SCORER = """
import json

def score(texts):
    with open("scored.log", "a") as log:
        log.writelines(json.dumps(text) + "\\n" for text in texts)
    return {
        "vowels": [sum(c in "aeiou" for c in text) / len(text) for text in texts],
        "loud & <clear>": [sum(c.isupper() for c in text) / len(text) for text in texts],
    }
"""


def scored(folder="."):
    """The texts that have reached the scorer since the last call."""
    log = Path(folder, "scored.log")
    texts = list(map(json.loads, log.read_text().splitlines())) if log.exists() else []
    log.unlink(missing_ok=True)
    return texts


class Tokens:
    """Counts the models that are loaded, and the tokens that their embeddings see."""

    def __init__(self, monkeypatch):
        self.loads = self.tokens = 0
        load = loading.load

        def counted(*arguments):
            model = load(*arguments)
            model.can_pack(1)  # its trial is no sampling
            model.network.get_input_embeddings().register_forward_pre_hook(self._count)
            self.loads += 1
            return model

        monkeypatch.setattr(loading, "load", counted)

    def _count(self, module, inputs):
        self.tokens += inputs[0].numel()

    def take(self):
        """(loads, tokens) since the last call."""
        counts, self.loads, self.tokens = (self.loads, self.tokens), 0, 0
        return counts
