"""Ridge and logistic probes with their search for the penalty, against scikit-learn's.

python benchmarks/ridge.py            # about a minute
python benchmarks/ridge.py --large    # time and memory at the paper's size, on 1 and 2 layers
"""

import importlib.util
import sys
from dataclasses import replace

import numpy as np
from harness import DEVICE, Measured, apart, heading, show, timed
from probes import ATTRIBUTES, FOLDS, PAPER, SMALL, Size

from aligned_probing.probing import crossval, metrics
from aligned_probing.probing.penalised import PENALTIES
from aligned_probing.probing.splits import cross_validation
from aligned_probing.probing.task import Task

WIDE = Size(800, 13, 2048)


def task_of(size: Size, kind: str, layers: int) -> Task:
    """Synthetic states of full rank, whose features share 32 causes. The labels follow those."""
    random = np.random.default_rng(0)
    causes = random.standard_normal((size.rows, 32), np.float32)
    states = causes @ random.standard_normal((32, size.width), np.float32)
    states = (states + 3 * random.standard_normal(states.shape, np.float32)).astype(np.float16)
    labels = causes[:, :ATTRIBUTES] + random.standard_normal((size.rows, ATTRIBUTES))
    if kind == "logistic":
        labels = (labels[:, :1] > 1).astype(float)
    splits = cross_validation(list(map(str, range(size.rows))), FOLDS)
    return Task(lambda _: states.copy(), range(layers), labels, splits, [0], DEVICE, kind=kind)


def ours(size: Size, kind: str, layers: int) -> Measured:
    task = task_of(size, kind, layers)
    return timed(lambda: crossval.probe(task).pearson.mean())


def scikit_learn(size: Size, kind: str, layers: int) -> Measured:
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.preprocessing import StandardScaler

    task = task_of(size, kind, layers)

    def predict(x: np.ndarray, y: np.ndarray, test: np.ndarray) -> np.ndarray:
        if kind == "ridge":
            return RidgeCV(PENALTIES, alpha_per_target=True).fit(x, y).predict(test)
        model = LogisticRegressionCV(
            Cs=1 / np.array(PENALTIES),
            l1_ratios=(0,),
            scoring="neg_log_loss",
            use_legacy_attributes=False,
        )
        return model.fit(x, y[:, 0]).predict_proba(test)[:, 1:]

    def work() -> float:
        found = []
        for layer in task.layers:
            states = task.read_layer(layer).astype(np.float32)
            for split in task.splits:
                rows = np.concatenate([split.train, split.dev])
                scaler = StandardScaler().fit(states[rows])
                x, test = scaler.transform(states[rows]), scaler.transform(states[split.test])
                predicted = predict(x, task.labels[rows], test).T
                found += map(metrics.pearson, predicted, task.labels[split.test].T)
        return np.mean(found)

    return timed(work)


def compare(size: Size, kind: str, layers: int) -> None:
    """Every layer costs the same on both sides, so a few stand for all."""
    heading(f"{kind.capitalize()} probes: {size}, scaled from {layers} layers")
    contenders = {"ours": ours}
    if importlib.util.find_spec("sklearn"):
        contenders["scikit-learn"] = scikit_learn
    runs = {name: apart(run, size, kind, layers)[0] for name, run in contenders.items()}
    for name, run in runs.items():
        note = f"r = {run.result:.3f}, {run.seconds / runs['ours'].seconds:.1f}x our time"
        show(name, run.seconds * size.layers / layers, run.peak_gb, note)


def one_fold(layers: int) -> Measured:
    task = task_of(PAPER, "ridge", layers)
    return timed(lambda: crossval.probe(replace(task, splits=task.splits[:1])).pearson.mean())


def at_the_papers_size() -> None:
    for layers in (1, 2):
        heading(f"Ridge probes: {replace(PAPER, layers=layers)}, one fold of {FOLDS}")
        (run,) = apart(one_fold, layers)
        show("ours", run.seconds, run.peak_gb)


def compare_all() -> None:
    compare(SMALL, "ridge", 4)
    compare(WIDE, "ridge", 4)
    compare(SMALL, "logistic", 2)


if __name__ == "__main__":
    at_the_papers_size() if "--large" in sys.argv else compare_all()
