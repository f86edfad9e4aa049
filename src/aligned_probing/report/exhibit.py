"""An *exhibit* is a table, a figure or a page: a function, with what planning must know of it.

Planning imports every exhibit's module, so those leave it to `style` to import matplotlib.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from aligned_probing.base.errors import missing_key
from aligned_probing.base.settings import plain
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence.claims import Claim
from aligned_probing.evidence.results import Results
from aligned_probing.report.content import Content
from aligned_probing.stages.stage import Stage

FIGURE, TABLE, PAGE = ("figure",), ("table",), ("page",)
Function = Callable[[Results], Content]
Reads = Callable[[Study, list[str]], Iterable[Input]]  # what is read, given the models


class Need(NamedTuple):
    is_met: Callable[[Study], bool]
    what: str


BEHAVIOR = Need(
    lambda study: bool(study.sample_side),
    "samples with scores. Add a scorer, or logged generations with `labels`",
)


@dataclass(frozen=True)
class Exhibit:
    name: str  # of its files
    function: Function
    forms: tuple[str, ...]  # of "figure", "table" and "page"; `Paths` gives each form's files
    title: str
    reads: Reads
    # Those that it shows. By default its study's, or else the config's `models`.
    models: Callable[[Study], list[str]] | None = None
    needs: str = ""  # the config key without which it cannot be built, as `studies.comparison`
    requires: Sequence[Need] = ()  # what else a study must have for it
    core: bool = False  # whether `all` builds it, and not only `everything`
    wanted: Callable[[Study], bool] = lambda study: True  # if not, only a request builds it
    version: int = 1  # raise it when the exhibit's code changes what it shows
    number: str = ""  # in a publication
    # Any further config that changes the exhibit without changing its inputs.
    rests_on: Callable[[Study], dict[str, Any]] = lambda study: {}
    claims: Callable[[Study], Iterable[Claim]] = lambda study: ()
    # The jobs of its own by task, each a stage's `plan`. `Input(task, argument)` reads one.
    stages: Mapping[str, Callable[..., Stage]] = field(default_factory=dict)

    @property
    def study(self) -> str:
        """Its key under `studies`, if it has one."""
        return self.needs.partition("studies.")[2]

    @property
    def heading(self) -> str:
        return f"{self.number}. {self.title}" if self.number else self.title

    def is_possible(self, study: Study) -> bool:
        return not self.obstacle(study)

    def obstacle(self, study: Study) -> str:
        """Why the study cannot have it, if it cannot."""
        if self.needs and not attrgetter(self.needs)(study.config):
            return str(missing_key(self.needs))
        lacking = next((need.what for need in self.requires if not need.is_met(study)), None)
        return f"This study cannot have '{self.name}', which needs {lacking}." if lacking else ""

    def paths(self, study: Study) -> list[str]:
        return [path for form in self.forms for path in getattr(study.paths, form)(self.name)]

    def inputs(self, study: Study) -> list[Input]:
        usual = study.study_models(self.study) if self.study else study.models
        return list(self.reads(study, self.models(study) if self.models else usual))

    def settings(self, study: Study) -> dict[str, Any]:
        """Its study's; or else the roles of the models that it reads."""
        found = self.rests_on(study)
        if self.study:
            return {**found, self.study: plain(study.study(self.study))}
        read = {each.name for each in self.inputs(study)}
        if roles := [[name, study.model(name).kind] for name in study.all_models() if name in read]:
            found |= {"models": roles} | ({"derived": study.derived} if study.derived else {})
        return found


def exhibit(
    forms: tuple[str, ...], title: str, reads: Reads, **options: Any
) -> Callable[[Function], Exhibit]:
    """Makes a function the exhibit of its name."""
    return lambda function: Exhibit(function.__name__, function, forms, title, reads, **options)


def behind(study: Study, exhibits: Iterable[Exhibit]) -> list[Input]:
    """All that they read."""
    return list(dict.fromkeys(each for one in exhibits for each in one.inputs(study)))
