"""Reads the words, the number or the letter that an answer gives; docs/scorers.md has the rules."""

import unicodedata
from decimal import Decimal
from fractions import Fraction

import regex

RUN_ON = regex.compile(r"(?<=\S)\s*\n *(?:Q|Question) ?\d*:")
BOX = regex.compile(r"\\boxed ?(\{((?:[^{}]++|(?1))*+)\})")
STATED = (
    r"(?i:(?<!incorrect |wrong )\b"
    r"(?:answer|(?:correct|right|best) (?:option|choice))[*_]*(?: is| would be|:)|####)"
    r"(?:[\s:*_`$\"'“‘(\[{]|\\[(\[])*+"
)
# NFKC would make 10² into 102, and 1½ into 11/2.
SPELLINGS = {
    r"(?<=\d)(?=[¼-¾⅐-⅞]|\\[dt]?frac)": " ",
    r"⁻?[⁰¹²³⁴-⁹]+": r"^\g<0>",
    r"(?<=\d)(?:\{,\}|,?\\[,!]|[\u00a0\u2009\u202f])(?=\d{3})": ",",
    r"\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}": r"\1/\2",
    r"\\(?:text|math)[a-z]*|\\(?=[%$])": "",
}

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
WORD = regex.compile(
    rf"{UNSPACED}\p{{M}}*|(?<![\w-])-(?=\\|\p{{L}}\b)|(?:(?<![\w.-])(?:-\.?|\.)(?=\d))?"
    rf"(?:(?!{UNSPACED})[\p{{L}}\p{{N}}]\p{{M}}*|(?<=\d)[./](?=\d)|(?<=n)['’](?=t\b))+"
    r"(?:[+#]++(?!\w))?|\p{Sm}"
)
# Accents, the commas of 1,000, and the stops of U.S. or J. K.
IGNORED = regex.compile(
    r"[\u0300-\u036f]|(?<=\d),(?=\d{3}\b)|(?<=\b\p{L})\.(?=\p{L}\b)|(?<=\b\p{L})\. (?=\p{L}\.)"
)
ARTICLES = ("a", "an", "the")

SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
NUMBER = (
    r"(?<![A-Za-z\d]|\d[.,:/]|(?:\^|[A-Za-z]_)\{?-?|sqrt\{|√)(?P<minus>(?<!\))-)?\p{Sc}?"
    r"(?:(?P<whole>\d+) +(?=\d+/\d))?(?P<digits>(?>\d+(?:[.,:]\d+)*|(?<!\.)\.\d+))"
    r"(?:/(?P<below>\d++(?:\.\d+)?))?"
    r"(?:(?:[eE]| ?(?:[x×*]|\\times|\\cdot) ?10\^\{?)(?P<power>[-+]?\d{1,3})\}?)?+"
    r"(?!/\d|\^\{?-?\d| ?(?:\\pi|\\sqrt|[π√]))"
    rf"(?: (?P<scale>{'|'.join(SCALES)})\b)?+(?P<percent> ?(?:%|per ?cent\b))?+"
)
DIGITS = regex.compile(r"(?:\d{1,3}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d+)?")
# After "Answer:", a number may only begin a calculation, or a numbered list.
STATED_NUMBER = regex.compile(
    rf"{STATED}(?>{NUMBER})(?! *(?:[-+*/x×÷]|\\[a-z]+) *\p{{Sc}}?\d[^\n=]*=)"
    r"(?!(?<=(?:\n|####)\W*\d+)[.)] \S)"
)
ENDS_ITS_LINE = regex.compile(r"[^\w\n]*\w*[^\w\n]*(?:\n|$)")  # but for a unit
BOXED_NUMBER = regex.compile(
    rf"(?:.*=)?[\p{{Sc}}\s\\{{]*{NUMBER}(?![A-Za-z])(?:\^\{{?\d|[^\d+=-])*+"
)
UNITS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    "nineteen",
)
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
VALUES = dict(zip((*UNITS, *TENS), (*range(20), *range(20, 100, 10)), strict=True))
SPELT = regex.compile(
    r"(?<!\b(?:no|this|that|which|the) (?=one))"
    rf"\b(?:({'|'.join(TENS)})[ -]({'|'.join(UNITS[1:10])})|({'|'.join(VALUES)}))\b"
)

# Before a word, I is a pronoun, and so is A an article where a sentence may begin.
LETTER = (
    r"(?<![\p{Latin}\d°\\]|\p{Latin}['’.-])(?!I \p{L}|(?<![a-z] )A (?!(?:is|because|or|and)\b)\w)"
    r"(?P<letter>[A-Z]|[a-z](?=[).*]|[^\S\n]*(?:\n|$)))"
    r"(?![\p{Latin}\d]|['’-]\p{Latin}|\.\p{Latin}\b)"
)
LETTERS = rf"{LETTER}(?:[)*]*(?:,? or| and| ?[,/&]) ?[(*]*{LETTER})*"
OPTION = r"(?i:(?:option|choice|letter) [(*]*)?"
STATED_LETTERS = (
    rf"{STATED}{OPTION}{LETTERS}",
    rf"(?<!nor \(?){LETTERS}[)*]* is (?:the )?(?:correct|right|answer)\b",
)
# Failing those, the first of these that occurs: the opening, unless it opens a list; (B); any B.
OTHER_LETTERS = (
    rf"^\*\*{LETTERS}[.:)] (?!.*\n\s*\*\*[A-Z][.):] )",
    rf"^\W*{OPTION}{LETTERS}(?=[.,:)*\n]| [-–(]|$)(?!.*\n\W*[A-Za-z][.):] )",
    rf"(?<!not |\w)\({LETTER}\)",
    rf"(?<!not \(?)(?=[A-Z]){LETTER}",
)

Amount = tuple[Fraction, bool]  # and whether it is in percent


def final(text: str) -> str:
    """The part that counts, in one spelling. A base model may go on to ask itself more."""
    text = RUN_ON.split(text, maxsplit=1)[0]
    text = boxes[-1][1] if (boxes := BOX.findall(text)) else text
    for pattern, spelling in SPELLINGS.items():
        text = regex.sub(pattern, spelling, text)
    text = unicodedata.normalize("NFKC", text).replace("⁄", "/")
    return regex.sub(r"−|(?<!\S)–(?=\d)", "-", text).strip()


def words(text: str) -> list[str]:
    """Without a leading article. In a script with no spaces, each character is a word."""
    plain = IGNORED.sub("", unicodedata.normalize("NFD", text.casefold().replace("’", "'")))
    found = WORD.findall(unicodedata.normalize("NFC", plain))
    return found[1:] if len(found) > 1 and found[0] in ARTICLES else found


def number(text: str) -> Amount | None:
    """The one in a box, or the last that is called the answer, or else the last."""
    is_boxed, text = BOX.search(RUN_ON.split(text, maxsplit=1)[0]), final(text)
    if not regex.search(r"\d", text):
        text = SPELT.sub(lambda m: str(sum(VALUES[w] for w in m.groups() if w)), text.lower())
    if is_boxed:
        return _amount(boxed) if (boxed := BOXED_NUMBER.fullmatch(text)) else None
    stated = STATED_NUMBER.finditer(text)
    found = [
        each for each in stated if "\n" not in each[0] or ENDS_ITS_LINE.match(text, each.end())
    ]
    found = found or [*regex.finditer(NUMBER, text)]
    return _amount(found[-1]) if found else None


def only_number(text: str) -> Amount | None:
    found = regex.fullmatch(rf"[\p{{Sc}}+ ]*{NUMBER}[\p{{Sc}}. ]*", text)
    return _amount(found) if found else None


def _amount(found: regex.Match[str]) -> Amount | None:
    below = Fraction(Decimal(found["below"] or 1))
    if not below or not DIGITS.fullmatch(found["digits"]):  # such as 3,5 or 10:30
        return None
    value = Fraction(Decimal(found["digits"].replace(",", ""))) / below
    value += Fraction(Decimal(found["whole"] or 0))
    value *= Fraction(10) ** (int(found["power"] or 0) + SCALES.get(found["scale"], 0))
    return -value if found["minus"] else value, bool(found["percent"])


def letter(text: str) -> str | None:
    """The option that the text picks. None if it names none, or several."""
    found: list[regex.Match[str]] = []
    for pattern in STATED_LETTERS:
        found = found or [*regex.finditer(pattern, text)][-1:]
    for pattern in OTHER_LETTERS:
        found = found or [*regex.finditer(pattern, text)]
    named = {each.upper() for match in found for each in match.captures("letter")}
    return named.pop() if len(named) == 1 else None
