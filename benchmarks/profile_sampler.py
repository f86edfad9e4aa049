"""The sampler's time by operator."""

from generation import SETTINGS, SMALL, prepared
from harness import timed
from torch.profiler import profile

from aligned_probing.models import sampler

if __name__ == "__main__":
    model, prompts = prepared(SMALL[0], 24)
    model.can_pack(1)
    starts, names = [prompt.ids for prompt in prompts], list(map(str, range(len(prompts))))
    with profile() as recorded:
        total = timed(lambda: sampler.sample(model, starts, names, SETTINGS)).seconds
    for entry in sorted(recorded.key_averages(), key=lambda e: -e.self_cpu_time_total)[:12]:
        print(f"{entry.key:<56}{entry.self_cpu_time_total / 1e6 / total:>6.1%}")
