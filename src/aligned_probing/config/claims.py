"""The keys of a user's own claim."""

from aligned_probing.base.settings import Settings


class ClaimSettings(Settings):
    measure: str
