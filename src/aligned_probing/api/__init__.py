"""The Python interface, for notebooks. It computes what the workflow does."""

from aligned_probing.api.edits import erase, steer
from aligned_probing.api.models import encode, generate, load_model
from aligned_probing.api.monitors import Monitor, fit_monitor, load_monitor
from aligned_probing.api.probes import fit, load_probe, probe
from aligned_probing.api.scores import score
from aligned_probing.api.studies import load_study
from aligned_probing.probing.fitted import Probe
from aligned_probing.probing.states import States

__all__ = [
    "Monitor",
    "Probe",
    "States",
    "encode",
    "erase",
    "fit",
    "fit_monitor",
    "generate",
    "load_model",
    "load_monitor",
    "load_probe",
    "load_study",
    "probe",
    "score",
    "steer",
]
