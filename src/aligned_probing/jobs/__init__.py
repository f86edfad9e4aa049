"""Runs one step of a study: reads its files, calls a stage, and writes the result."""
