"""A figure's files."""

from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from PIL import Image


def left_blank():
    """While it holds, figures are made but not rendered, which takes most of their time."""
    blank = Image.new("RGB", (8, 8))
    return patch.object(Figure, "savefig", lambda _, path, **options: blank.save(path, "png"))


def has_marks(pdf):
    """Whether the PNG beside it has colour, which empty axes lack. The PDF must be whole."""
    content = pdf.read_bytes()
    assert content.startswith(b"%PDF") and content.rstrip().endswith(b"%%EOF"), pdf
    with Image.open(pdf.with_suffix(".png")) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    return (np.ptp(pixels, axis=2) > 40).sum() > 200
