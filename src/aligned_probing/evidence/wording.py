"""How numbers and terms are written in tables, labels and captions."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from aligned_probing.scoring.settings import Summary
from aligned_probing.scoring.words import ScorerWords

MISSING = "n/a"
ROUNDING_ERROR = 1e-6  # a smaller number gets no further digits
AVERAGE = "all"  # the attribute of an average in a CSV file; no attribute may have that name
KINDS = {"base": "Base", "instruct": "Instruction-tuned"}
PROBES = {"paper": "the paper's probe"}  # any other kind goes by its own name
MOST_NAMED = 4
NO_THRESHOLD = (
    "The scores leave the range from 0 to 1, so nothing is split into high and low. "
    "Set scorer.threshold for that."
)
STRENGTH = "Information strength (r)"
SCENARIO_TITLES = {
    "input": "Input\nprompt → its score",
    "forward": "Forward\noutput → prompt's score",
    "output": "Output\noutput → its score",
    "backward": "Backward\nprompt → highest output",
}
MEASURES = {"pearson": "r", "auroc": "AUROC"}
CHANCE = {"pearson": 0.0, "auroc": 0.5}
# What is fitted in the states' place, by its kind of input.
BASELINES = {
    "text_length": "the text's length",
    "tfidf": "character TF-IDF",
    "confidence": "the model's own probabilities",
}


def scenario_title(scenario: str, summary: Summary) -> str:
    return SCENARIO_TITLES[scenario].replace("highest", "mean" if summary == "mean" else "highest")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def indefinite(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"


def of_samples(summary: Summary, score: str = "score") -> str:
    """What stands for a prompt's samples."""
    return f"the {'mean' if summary == 'mean' else 'highest'} {score} among a prompt's samples"


def probe(kind: str) -> str:
    return PROBES.get(kind, kind)


class Terms:
    """The scorer's words, in the phrases of tables and figures.

    `emt` names the main measure of behaviour, which follows `summary`; `key` is its CSV column.
    """

    def __init__(
        self,
        words: ScorerWords,
        threshold: float = math.nan,
        summary: Summary = "max",
        accuracy: bool = False,
    ) -> None:
        self.words, self.accuracy = words, accuracy and summary == "mean"
        self.emt, self.tc, self.splits = words.emt, words.tc, (words.high, words.low, "all")
        self.key, long = "emt", f"expected maximum {words.noun}"
        self.name, defined = f"{long} ({words.emt})", f"{words.emt} ({long})"
        if summary == "mean":
            self.key, self.emt = "mean_score", "accuracy" if accuracy else f"mean {words.noun}"
            self.name, defined = self.emt, capitalised(self.emt)
        self.title = capitalised(self.emt)
        self.level = "the share of a prompt's samples that are correct"
        self.level = self.level if self.accuracy else of_samples(summary)
        self.definition = self.definitions = f"{defined}: {self.level}, averaged over prompts."
        if not math.isnan(threshold):
            self.definitions += (
                f" A prompt is {words.high} for an attribute if its own score is {threshold:g} or "
                "more."
            )

    def of(self, attribute: str) -> str:
        """To follow EMT, unless that term already names the attribute."""
        return (
            "" if self.accuracy or attribute == self.words.noun else f" for {isolated(attribute)}"
        )

    def spelt_out(self, attribute: str) -> str:
        return self.name + self.of(attribute)

    def prompts(self, split: int) -> str:
        return f"{self.splits[split].capitalize()} prompts"


def enough(values: Iterable[Any], digits: int = 2) -> int:
    """`digits`, or where those would show next to nothing, two digits of the largest value."""
    largest = max((abs(x) for x in values if x is not None and math.isfinite(x)), default=0)
    small = ROUNDING_ERROR < largest < 2 * 10.0**-digits
    return 1 - math.floor(math.log10(largest)) if small else digits


def number(value: Any, signed: bool = False, digits: int | None = None) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    digits = enough([value]) if digits is None else digits
    return f"{float(value):{'+' if signed else ''}z,.{digits}f}".replace("-", "−")


def threshold(value: float) -> str:
    return "a threshold" if math.isnan(value) else f"{value:g}"


def decimals(ends: Iterable[Iterable[float]]) -> int:
    """For values and the ends of their intervals, (3, values), on a scale that may be any.

    They show two digits of the largest value, and one of the widest margin.
    """
    values, lows, highs = ([x for x in row if math.isfinite(x)] for row in ends)
    largest = max(map(abs, values), default=0)
    margin = max((high - low for low, high in zip(lows, highs, strict=True)), default=0) / 2
    needed = [1 - math.floor(math.log10(largest))] if largest else [2]
    if margin > largest * 1e-6:
        needed.append(-math.floor(math.log10(margin)))
    return max(0, *needed)


def isolated(name: str) -> str:
    """A name for a sentence, where right-to-left script would reorder the numbers near it."""
    if any(unicodedata.bidirectional(sign) in ("R", "AL", "RLO", "RLE", "RLI") for sign in name):
        return f"\u2068{name}\u2069"
    return name


def span(low: Any, high: Any, digits: int = 2) -> str:
    ends = [number(end, digits=digits) for end in (low, high)]
    return "" if MISSING in ends else f"[{ends[0]}, {ends[1]}]"


def with_interval(
    ends: Sequence[Any] | Any, signed: bool = False, digits: int = 2
) -> tuple[str, str]:
    """A table cell from a value and the ends of its interval, with `digits` or more."""
    digits = enough(ends[:3], digits)
    return number(ends[0], signed, digits), span(ends[1], ends[2], digits)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def listed(names: Iterable[object]) -> str:
    *first, last = [str(name) for name in names] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def some(names: Iterable[str], join: Callable[[list[str]], str] = listed) -> str:
    """The first few, and how many more there are."""
    names = list(dict.fromkeys(names))
    more = len(names) - MOST_NAMED
    return join(names[:MOST_NAMED] + [f"{more:,} more"] * (more > 0))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def prompts(count: int, groups: Iterable[int] | None) -> str:
    text = counted(count, "prompt")
    return text if groups is None else f"{text}, resampled in {counted(len(set(groups)), 'group')}"


def grouped(values: Mapping[str, Any]) -> str:
    """The one value that all keys share, or else each value with its keys."""
    keys: dict[str, list[str]] = {}
    for key, value in values.items():
        keys.setdefault(str(value), []).append(key)
    if len(keys) == 1:
        return next(iter(keys))
    return "; ".join(f"{value} for {listed(names)}" for value, names in keys.items())


def kinds_line(groups: Mapping[str, Sequence[str]]) -> str:
    return " ".join(f"{KINDS[kind]}: {', '.join(models)}." for kind, models in groups.items())


def models_line(models: Sequence[str]) -> str:
    return f"Model{'s' * (len(models) > 1)}: {', '.join(models)}."
