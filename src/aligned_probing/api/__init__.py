"""The Python interface, for notebooks. It computes what the workflow does."""

from aligned_probing.api.models import States, encode, generate, load_model
from aligned_probing.api.probes import probe
from aligned_probing.api.scores import score
from aligned_probing.api.studies import load_study

__all__ = ["States", "encode", "generate", "load_model", "load_study", "probe", "score"]
