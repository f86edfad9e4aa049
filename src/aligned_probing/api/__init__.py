"""The Python interface, for notebooks. It computes what the workflow does."""

from aligned_probing.api.edits import erase, steer
from aligned_probing.api.models import encode, generate, load_model
from aligned_probing.api.probes import fit, load_probe, probe
from aligned_probing.api.scores import score
from aligned_probing.api.studies import load_study
from aligned_probing.probing.fitted import Probe
from aligned_probing.probing.states import States

__all__ = [
    "Probe",
    "States",
    "encode",
    "erase",
    "fit",
    "generate",
    "load_model",
    "load_probe",
    "load_study",
    "probe",
    "score",
    "steer",
]
