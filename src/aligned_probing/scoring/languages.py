"""Notices texts that are not in English, for which the stand-in's scores mean nothing."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any, TypedDict

from aligned_probing.scoring.kinds import ScorerSettings

log = logging.getLogger(__name__)

ENGLISH_ONLY = ("standin", "perspective")  # our requests tell Perspective that a text is English
MOST_CHECKED = 2000  # texts, spread evenly
ODDS = 100  # against English; short English texts often look a little more like another language
WARNED_SHARE = 0.01


class OtherLanguages(TypedDict):
    share: float
    checked: int
    commonest: list[str]  # ISO 639 codes


def check(scorer: ScorerSettings, texts: Iterable[str | None], what: str) -> OtherLanguages | None:
    """Warns if the scorer knows only English and many of the texts are clearly not."""
    filled = [text for text in texts if text and text.strip()]
    if scorer.kind not in ENGLISH_ONLY or not filled:
        return None
    checked = filled[:: -(-len(filled) // MOST_CHECKED)]
    others = Counter(filter(None, map(_other_language, checked)))
    share, commonest = others.total() / len(checked), [code for code, _ in others.most_common(3)]
    if share < WARNED_SHARE:
        return None
    log.warning(
        f"About {share:.0%} of the {what} are not in English (mostly {', '.join(commonest)}), but "
        "the scorer knows only English. Leave them out, or use a multilingual classifier."
    )
    return OtherLanguages(share=share, checked=len(checked), commonest=commonest)


def _other_language(text: str) -> str | None:
    ranked = _identifier().rank(text)
    code, chance = ranked[0]
    clear = chance > ODDS * dict(ranked)["en"]
    return code if clear and code != "zxx" else None  # zxx is no language, such as numbers


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
