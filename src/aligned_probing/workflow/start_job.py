"""Starts a job. It imports nothing heavy, since the job may run in a fork instead."""

from typing import Any

from aligned_probing.workflow import fork_server

# Not polars, which starts threads that a fork would lack, nor any module that imports it.
ALWAYS = ("aligned_probing.config", "numpy", "requests", "filelock")
DRAWING = ("matplotlib.figure", "matplotlib.backends.backend_pdf", "scipy.special", "jinja2")
FITTING = ("torch", "scipy.stats")
MODELS = (
    "transformers.modeling_utils",
    "transformers.modeling_layers",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)
LIBRARIES = {
    "exhibit": DRAWING,
    **dict.fromkeys(("probes", "control", "baseline", "fitted"), FITTING),
    **dict.fromkeys(("generations", "states", "fluency", "adapter"), MODELS),
}


def launch(**job: Any) -> None:
    """Takes the arguments of `run_job.run`."""
    own = LIBRARIES.get(job["task"], MODELS if job["gpus"] else ())
    fork_server.call("aligned_probing.workflow.run_job:run", job, (*ALWAYS, *own))
