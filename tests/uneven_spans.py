"""Short beside long, a shared start, a one-token span, and the padding's id as a real token."""

from aligned_probing.models.encoder import Span

SPANS = [
    Span([0, 9, 8], 1),
    Span([0, 9, 8, 30, 31, 32, 33, 34, 35], 1),
    Span([0, 40, 41, 42, 5, 6, 7], 4),
    Span([0, 40, 41, 42, 5], 4),
    Span([7, 0, 1, 6], 0),
]
