"""Lets a figure draw names in any script for which a font is installed."""

import contextlib
import unicodedata
from collections.abc import Iterator

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

DEFAULT = "DejaVu Sans"  # it comes with matplotlib
POSTSCRIPT_OUTLINES = (0, 0x5000)  # the version of the table `maxp` in such a font


def cover(figure: Figure) -> None:
    """Give the figure's texts further fonts for the characters that the default one lacks.

    This changes `rcParams`, so call it in the `rc_context` in which the figure is saved.
    """
    texts = figure.findobj(Text)
    signs = {sign for text in texts for sign in text.get_text()}
    lacking = {ord(sign) for sign in signs if unicodedata.category(sign) not in ("Cc", "Cf")}
    lacking -= font_manager.get_font(font_manager.findfont(DEFAULT)).get_charmap().keys()
    if not lacking:
        return
    offers = [
        (set(filter(font.get_char_index, lacking)), _merit(font), path, font.family_name)
        for path, font in _installed()
    ]
    families = [DEFAULT]
    while offers := [offer for offer in offers if offer[0] & lacking]:
        has, (*_, truetype), path, family = max(offers, key=lambda o: (len(o[0] & lacking), o[1]))
        lacking -= has
        families.append(family)
        font_manager.fontManager.addfont(path)  # its list misses what was installed since
        if not truetype:  # as Type 42, matplotlib would write a faulty PDF
            mpl.rcParams["pdf.fonttype"] = 3
    for text in texts:
        text.set_fontfamily(families)


def _installed() -> Iterator[tuple[str, FT2Font]]:
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(OSError, RuntimeError):  # as for a font of bitmap emoji
            font = FT2Font(path)
            # A "last resort" font has a placeholder for every character.
            if font.scalable and "lastresort" not in font.postscript_name.lower():
                yield path, font


def _merit(font: FT2Font) -> tuple[bool, bool, bool]:
    """Whether it is upright and regular, sans serif, and TrueType."""
    table = font.get_sfnt_table("maxp")
    truetype = table is not None and table["version"] != POSTSCRIPT_OUTLINES
    return font.style_name in ("Regular", "Book"), "Serif" not in font.family_name, truetype
