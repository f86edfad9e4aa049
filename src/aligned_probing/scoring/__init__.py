"""Scorers: what gives each text its attributes."""
