"""Stored results, loaded and resampled as the figures and the findings both need them."""
