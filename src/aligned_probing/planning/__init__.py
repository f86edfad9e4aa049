"""From a config to the jobs of a study. Needs no network and imports nothing heavy."""
