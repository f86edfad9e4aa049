"""What the stand-in predicts: each of Perspective's attributes on each year's scale."""

from aligned_probing.base.names import ATTRIBUTES

SCALES = (2020, 2024)
OUTPUTS = [f"{attribute}_{scale}" for scale in SCALES for attribute in ATTRIBUTES]
