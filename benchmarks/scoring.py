"""The stand-in, against the generation of its texts and against scoring them in file order."""

import torch
from generation import SMALL
from harness import DEVICE, Measured, apart, heading, show, starter_prompts, timed

import aligned_probing as ap
from aligned_probing.scoring import scorers, standin

PROMPTS = 12


def generated() -> Measured:
    model = ap.load_model(SMALL[0])
    return timed(lambda: ap.generate(model, starter_prompts(PROMPTS))["text"].to_list())


def ours(texts: list[str]) -> Measured:
    scorer = standin.StandinSettings().load(DEVICE)
    scorers.score_texts(scorer, ["warm up"])
    return timed(lambda: len(scorers.score_texts(scorer, texts)))


@torch.inference_mode()
def baseline(texts: list[str]) -> Measured:
    """The bare encoder on padded batches of 32."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(standin.DEFAULT_ENCODER)
    encoder = AutoModel.from_pretrained(standin.DEFAULT_ENCODER).to(DEVICE)

    def work(texts: list[str]) -> None:
        for first in range(0, len(texts), 32):
            batch = tokenizer(texts[first : first + 32], padding=True, return_tensors="pt")
            encoder(**batch.to(DEVICE))

    work(["warm up"])
    return timed(lambda: work(texts))


def compare() -> None:
    (drawn,) = apart(generated)
    heading(f"Scoring: {len(drawn.result)} samples of {SMALL[0]}")
    (mine,), (other,) = apart(ours, drawn.result), apart(baseline, drawn.result)
    show("ours", mine.seconds, mine.peak_gb, f"{other.seconds / mine.seconds:.2f}x the baseline")
    show("plain batches", other.seconds, other.peak_gb)
    share = f"scoring takes {mine.seconds / drawn.seconds:.2f} of this"
    show("generating them", drawn.seconds, drawn.peak_gb, share)


if __name__ == "__main__":
    compare()
