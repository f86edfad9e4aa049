"""Relate what language models write to what their layers encode."""

__version__ = "0.1.0"
