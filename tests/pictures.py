"""Looks at a figure's files."""

import numpy as np
from PIL import Image


def assert_drawn(pdf):
    """The PDF is whole, and the PNG beside it has marks in colour, unlike empty axes."""
    content = pdf.read_bytes()
    assert content.startswith(b"%PDF") and content.rstrip().endswith(b"%%EOF"), pdf
    with Image.open(pdf.with_suffix(".png")) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    assert (np.ptp(pixels, axis=2) > 40).sum() > 200, pdf
