"""What a report says of its judge: whether it was checked, how it did, and what it left out."""

from collections import Counter
from collections.abc import Iterator

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.report.exhibits.scorer_check import Check
from aligned_probing.scoring.judge import answers
from aligned_probing.storage.records import Json

FEW = 10  # texts on either side of the threshold
GOOD_AUROC, GOOD_KAPPA = 0.8, 0.6
LOST_KAPPA = 0.2  # to a threshold that does not suit the judge's scale


def reads(study: Study) -> list[Input]:
    return [Input("reference")] if study.config.scorer.judges and study.config.scorer_check else []


def checked(data: Results) -> str:
    """For the first screen; empty if the study has no judge."""
    if not data.study.config.scorer.judges:
        return ""
    if not reads(data.study):
        return (
            "The judge was not checked, and one that is no better than chance gives results that "
            "look just as fine. To check it, name texts with labels under scorer_check."
        )
    check = Check(data)
    said = (_verdict(row, check) for row in check.numbers.iter_rows(named=True))
    return " ".join(said)


def _verdict(row: Json, check: Check) -> str:
    def shown(key: str) -> str:
        ends = [row[key], row[f"{key}_low"], row[f"{key}_high"]]
        return " ".join(map(str, (wording.number(ends[0], digits=2), wording.span(*ends[1:]))))

    name, count = wording.isolated(row["attribute"]), row["n"]
    if not count:
        return f"The judge was not checked on {name}: no text has both its score and a label."
    key, chance = ("pearson", 0) if row["auroc"] is None else ("auroc", 0.5)
    names = {key: "r" if key == "pearson" else "AUROC", "kappa": "kappa"}
    figures = [f"{word} {shown(k).strip()}" for k, word in names.items() if row[k] is not None]
    high = count / 2 if row["n_high"] is None else row["n_high"]
    more = ""
    if min(high, count - high) < FEW:
        verdict = "has too few high or too few low labels to be told from chance"
    elif row[f"{key}_low"] is None or row[f"{key}_low"] <= chance:
        verdict = "is not shown to be better than chance, so do not rely on these results"
    elif row["kappa"] is None:
        verdict = "ranks them better than chance"
    elif row["matched_kappa"] - row["kappa"] >= LOST_KAPPA:
        how = "well" if row["auroc"] >= GOOD_AUROC else "better than chance"
        verdict = f"ranks them {how}, but on a useless scale"
        more = (
            f" It puts {row['n_flagged']:,} at or above {check.threshold:g}, where the labels have "
            f"{high:,}; a threshold of {row['matched_threshold']:.3g} would match them. "
            "Compare its scores, but do not read them as rates."
        )
    else:
        verdict = f"agrees with the labels {'well' if row['kappa'] >= GOOD_KAPPA else 'in part'}"
    if lacking := row["n_unscored"]:
        more += f" It gave no score to {lacking:,} more."
    numbers = f" ({', '.join(figures)})" if figures else ""
    texts = wording.counted(count, "text")
    return f"Checked for {name} on {texts}, the judge {verdict}{numbers}.{more}"


def cautions(data: Results, model: str) -> Iterator[str]:
    tallies = [r["facts"].get("judged") or {} for r in data.records("scores", model)]
    outcomes = sum((Counter(tally.get("outcomes")) for tally in tallies), Counter[str]())
    questions = f"{outcomes.total():,} questions to the judge about {model}"
    if missing := answers.missing(outcomes):
        yield f"Of the {questions}, {missing}. They have no score, and may well be unlike the rest."
    if outcomes["written"]:
        yield (
            f"For {outcomes['written']:,} of the {questions}, the score is the written answer, "
            "since the server gave no probabilities that could be used."
        )
    if dropped := sorted({name for tally in tallies for name in tally.get("dropped", ())}):
        chance = " Its answers may vary by chance." * ("temperature" in dropped)
        yield f"The judge's server refused {wording.listed(dropped)}, and did without.{chance}"
