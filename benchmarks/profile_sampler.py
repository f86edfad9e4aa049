"""The sampler's time by part."""

import time
from collections import Counter

from generation import SETTINGS, SMALL, prepared
from harness import timed

from aligned_probing.models import attention, cpu, draws, sampler

spent: Counter[str] = Counter()


def clock(owner: object, name: str, part: str) -> None:
    function = getattr(owner, name)

    def clocked(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent[part] += time.perf_counter() - start
        return result

    setattr(owner, name, clocked)


if __name__ == "__main__":
    model, prompts = prepared(SMALL[0], 25)
    model.can_pack(1)
    clock(cpu._Linear, "__call__", "matrix products")
    clock(cpu._Linear, "__init__", "prepacking the weights")
    clock(attention._Pass, "__call__", "attention")
    clock(draws, "draw", "drawing tokens")
    starts, names = [prompt.ids for prompt in prompts], list(map(str, range(len(prompts))))
    total = timed(lambda: sampler.sample(model, starts, names, SETTINGS)).seconds
    spent["the rest"] = total - spent.total()
    for part, seconds in spent.most_common():
        print(f"{part:<28}{seconds / total:>6.1%}")
