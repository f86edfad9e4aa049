"""Onset: from which token on the states know a sample's final score. See docs/onset.md."""
