"""Steering and erasing an attribute; docs/steering.md has the design."""
