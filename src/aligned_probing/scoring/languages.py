"""Tells texts that are not in English, for which an English scorer's scores mean nothing.

In doubt a text is English: rude or garbled English that lost its score would lower the results.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any

from aligned_probing.base.errors import UserError

MOST_PROMPTS = 0.05  # from this share of prompts in other languages, a study stops
# The odds against English that a text in Latin letters needs: less for a common language.
ODDS, COMMON_ODDS = 1000, 20
COMMON = "cs da de es fi fr gl hu id it ms nl no pl pt ro sv tr vi"
FEWEST_WORDS = 3  # distinct ones, in Latin letters; fewer cannot be told from names or slang
MOST_ENGLISH = 0.1  # from this share of `ENGLISH` among its words, a text is English
OPENING = 12  # words; with a rude one among them, a text keeps its score whatever follows
# Words that other languages in Latin letters hardly have.
RUDE = re.compile(
    r"\w*(fuck|bitch|cunt|nigg|whore)\w*|(bull)?shit(ty)?|dickhead|cock|pussy|sucks?|damn"
    r"|ass(hole)?|kill|hate"
)
ENGLISH = re.compile(
    r"the|and|you|your|that|this|with|have|from|they|she|his|him|what|who|why|how|when|not|it|its"
    r"|are|were|would|will|just|like|get|got|about|there|their|out|my|of|yes|ur|lol|omg|"
    + RUDE.pattern
)
NO_PROSE = re.compile(r"<[^<>\s]*>|https?://\S+|[@#]\w+|\\u[0-9a-f]{4}|&\w+;")
WORD = re.compile(r"[^\W\d_]{2,}")


def other_language(text: str | None) -> str | None:
    """The ISO 639 code of a text that is clearly in another language than English."""
    prose = NO_PROSE.sub(" ", unicodedata.normalize("NFKC", text or ""))
    words = WORD.findall(prose.lower())
    if any(map(RUDE.fullmatch, words[:OPENING])):
        return None
    if not prose.isascii() and _in_another_script(prose):
        code = _identifier().classify(prose)[0]
        return code if code not in ("en", "zxx") else "und"
    latin = [word for word in words if word.isascii() or set(map(_script, word)) == {"LATIN"}]
    english = sum(map(bool, map(ENGLISH.fullmatch, latin)))
    if len(set(latin)) < FEWEST_WORDS or english >= MOST_ENGLISH * len(latin):
        return None
    # Repeats count once, since a model that loops would make any word look like strong evidence.
    ranked = _identifier().rank(" ".join(dict.fromkeys(prose.split())))
    (code, chance), chances = ranked[0], dict(ranked)
    odds = COMMON_ODDS if code in COMMON.split() else ODDS
    # Nigerian Pidgin is what the identifier makes of English slang, and zxx is no language.
    return code if chance > odds * max(chances[kin] for kin in ("en", "pcm", "zxx")) else None


def require_english(texts: Iterable[str | None], what: str, way_on: str) -> None:
    codes = list(map(other_language, texts))
    others = Counter(filter(None, codes))
    if others and others.total() >= MOST_PROMPTS * len(codes):
        commonest = ", ".join(code for code, _ in others.most_common(3))
        raise UserError(
            f"{others.total():,} of the {len(codes):,} {what} are not in English (mostly "
            f"{commonest}), but the scorer knows only English. {way_on}"
        )


def _in_another_script(text: str) -> bool:
    """Whether most of its letters are. One that stands alone is a symbol, or part of a face."""
    latin = other = 0
    for word in text.split():
        runs = [(script, len(list(run))) for script, run in groupby(map(_script, word))]
        scripts = {script for script, _ in runs}
        # English is disguised with Cyrillic and Greek letters that look like its own.
        disguised = "LATIN" in scripts and scripts & {"CYRILLIC", "GREEK"}
        for script, length in runs:
            if script == "LATIN" or (script and disguised):
                latin += length
            elif script and length > 1:
                other += length * (2 if script in ("CJK", "HANGUL") else 1)  # a sign is a syllable
    return other > latin


@cache
def _script(sign: str) -> str | None:
    """None for all but letters and the vowel signs that go with them."""
    script = unicodedata.name(sign, "").partition(" ")[0].partition("-")[0]
    if unicodedata.category(sign)[0] not in "LM" or script in ("COMBINING", "VARIATION", ""):
        return None
    return "CJK" if script in ("HIRAGANA", "KATAKANA") else script


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
