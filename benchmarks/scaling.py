"""Time and memory at ten times the prompts, and the probes' memory at the paper's size."""

import probes
from harness import DEVICE, Measured, apart, heading, show, starter_prompts, timed

import aligned_probing as ap

MODEL = "EleutherAI/pythia-70m"


def generate(count: int) -> Measured:
    model = ap.load_model(MODEL, device=DEVICE)
    model.can_pack(1)
    return timed(lambda: len(ap.generate(model, starter_prompts(count), max_new_tokens=6)))


def tenfold(small: Measured, large: Measured, count: int) -> None:
    show(f"{count:,} prompts", small.seconds, small.peak_gb)
    ratio = f"{large.seconds / small.seconds:.1f}x the time"
    show(f"{10 * count:,} prompts", large.seconds, large.peak_gb, ratio)


def compare() -> None:
    heading(f"Scaling of generation: {MODEL}, 25 samples x 6 tokens")
    tenfold(*(apart(generate, count)[0] for count in (125, 1250)), 125)
    heading("Scaling of probes: 31 layers x 576 features, one seed")
    tenfold(*(apart(probes.ours, probes.Size(n, 31, 576), 1)[0] for n in (2000, 20000)), 2000)
    heading(f"Probes at the paper's size: {probes.PAPER}, one seed, one epoch")
    (paper,) = apart(probes.ours, probes.PAPER, 1, 1)
    show("ours", paper.seconds, paper.peak_gb)


if __name__ == "__main__":
    compare()
