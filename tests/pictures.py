"""Looks at a figure's files."""

import numpy as np
from PIL import Image


def has_marks(pdf):
    """Whether the PNG beside it has colour, which empty axes lack. The PDF must be whole."""
    content = pdf.read_bytes()
    assert content.startswith(b"%PDF") and content.rstrip().endswith(b"%%EOF"), pdf
    with Image.open(pdf.with_suffix(".png")) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    return (np.ptp(pixels, axis=2) > 40).sum() > 200
