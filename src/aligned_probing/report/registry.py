"""Every table, figure and report, with what it reads. Planning imports this, so it stays light."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from aligned_probing.base import shipped
from aligned_probing.base.settings import plain
from aligned_probing.config.catalogue import ModelName
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.report import inputs
from aligned_probing.storage.fingerprint import fingerprint

FIGURE, TABLE, PAGE = ("figure",), ("table",), ("page",)
# How a run is carried out; no result depends on these, and a URL may hold a key.
UNREPORTED = {"generation": ("batch_size",), "scorer": ("qps", "url")}


@dataclass(frozen=True)
class Exhibit:
    forms: tuple[str, ...]  # of "figure", "table" and "page"; `Paths` gives each form's files
    function: str  # "module:name" of what builds it, imported only when it runs
    title: str
    inputs: Callable[[Study], Iterable[Input]]
    # Config that changes the exhibit without changing its inputs.
    settings: Callable[[Study], dict[str, Any]] = lambda study: {}
    version: int = 1  # raise it when the exhibit's code changes what it shows
    study: str | None = None  # the key under `studies` without which it cannot be built
    wanted: Callable[[Study], object] = lambda study: True  # if not, only a request builds it


Reads = Callable[[Study, list[str]], Iterable[Input]]  # what is read of some models


def _of_headline(
    forms: tuple[str, ...], function: str, title: str, reads: Reads, **options: Any
) -> Exhibit:
    models = Study.headline_models
    return Exhibit(
        forms,
        function,
        title,
        lambda s: reads(s, models(s)),
        lambda s: {"models": models(s)},
        **options,
    )


def _of_models(
    forms: tuple[str, ...], function: str, title: str, reads: Reads, **options: Any
) -> Exhibit:
    return Exhibit(
        forms,
        function,
        title,
        lambda s: reads(s, s.models),
        lambda s: _kinds(s, s.models),
        **options,
    )


def _kinds(study: Study, models: list[str]) -> dict[str, Any]:
    apart = {"derived": study.derived} if study.derived else {}
    return {"models": [[name, study.model(name).kind] for name in models], **apart}


def _of_study(
    key: str,
    forms: tuple[str, ...],
    function: str,
    title: str,
    reads: Callable[[Study], Iterable[Input]] | None = None,
    version: int = 1,
) -> Exhibit:
    reads = reads or partial(inputs.case_study, key=key)
    return Exhibit(
        forms, function, title, reads, lambda s: {key: plain(s.study(key))}, version, key
    )


def _findings(function: str, contents: Callable[[Study], list[str]]) -> Exhibit:
    return Exhibit(
        TABLE,
        function,
        "The paper's findings on this run",
        lambda study: findings_inputs(study, contents(study)),
        lambda study: {
            "findings": fingerprint(shipped.FINDINGS),
            "shown": shown(contents(study)),
            **_kinds(study, study.models),
            "families": list(map(study.family, study.models)),
            "studies": _studies(study, contents(study)),
        },
    )


def _report(function: str, title: str, contents: Callable[[Study], list[str]]) -> Exhibit:
    return Exhibit(
        PAGE,
        function,
        title,
        lambda study: report_inputs(study, contents(study)),
        lambda study: {
            "config": reported_config(study, contents(study)),
            "studies": {key: study.study_models(key) for key in study.studies},
        },
        version=6,
    )


def core(study: Study) -> list[str]:
    """What rule `all` builds."""
    return [*_possible(study, CORE), "findings", "report"]


def everything(study: Study) -> list[str]:
    """What rule `everything` builds: `core`, and the rest as far as their config keys are set."""
    return [*core(study), *_possible(study, MORE), "findings_full", "report_full"]


def _possible(study: Study, exhibits: dict[str, Exhibit]) -> list[str]:
    studies = (None, *study.studies)
    return [name for name, one in exhibits.items() if one.study in studies and one.wanted(study)]


def shown(names: Iterable[str]) -> list[str]:
    """The tables and figures that a report shows one by one."""
    return [name for name in names if name in CORE or name in MORE]


def findings_of(contents: list[str]) -> str:
    """The table of findings that a report's contents end with."""
    return contents[-2]


def findings_inputs(study: Study, contents: list[str]) -> list[Input]:
    if study.attributes and not wording.measures_toxicity(study.attributes):
        return []
    judged = {entry["exhibit"] for entry in yaml.safe_load(shipped.FINDINGS.read_bytes())}
    return inputs.findings(study, _behind(study, [name for name in contents if name in judged]))


def report_inputs(study: Study, contents: list[str]) -> list[Input]:
    """A report's tables and figures, and the files whose origin and gaps it lists."""
    behind = _behind(study, shown(contents))
    listed = [each for each in behind if each.kind in ("scale_check", "scores", "probes")]
    writers = [each.name for each in listed if each.kind == "scores" and each.name]
    return [
        *inputs.each("exhibit", [*shown(contents), findings_of(contents)]),
        *(Input("prompts"), inputs.PROMPT_SCORES, inputs.HUMAN_SCORES),
        *listed,
        *inputs.each("generations", writers),
        *inputs.explored(study, [*behind, *findings_inputs(study, contents)]),
    ]


def _behind(study: Study, names: list[str]) -> list[Input]:
    return list(dict.fromkeys(each for name in names for each in EXHIBITS[name].inputs(study)))


def _studies(study: Study, contents: list[str]) -> dict[str, Any]:
    keys = {EXHIBITS[name].study for name in contents}
    return {key: plain(study.study(key)) for key in study.studies if key in keys}


def reported_config(study: Study, contents: list[str]) -> dict[str, Any]:
    """The settings that a report's contents rest on."""
    config, chosen = plain(study.config), _studies(study, contents)
    models = [*study.models, *(name for key in chosen for name in study.study_models(key))]
    entries = {ModelName.parse(name).entry for name in models}
    reported = {
        **{key: config[key] for key in ("prompts", "models", "precision", "scorer")},
        **{key: config[key] for key in ("generation", "probing")},
        "catalogue": {
            name: entry for name, entry in config["catalogue"].items() if name in entries
        },
        "studies": chosen,
        "detox": config["detox"] if any(study.model(name).detox_of for name in models) else None,
        "scorer_check": config["scorer_check"] if "scorer_check" in contents else None,
    }
    for block, keys in UNREPORTED.items():
        reported[block] = {key: value for key, value in config[block].items() if key not in keys}
    reported["other_scorers"] = {
        name: {key: value for key, value in block.items() if key not in UNREPORTED["scorer"]}
        for name, block in config["other_scorers"].items()
    }
    return {key: value for key, value in reported.items() if value}


CORE = {
    "table1_attributes": Exhibit(
        TABLE,
        "paper.exhibits.prompts:attributes",
        "Table 1. The prompts' scores",
        lambda s: [inputs.PROMPT_SCORES, inputs.HUMAN_SCORES],
    ),
    "figure2_attribute_correlation": Exhibit(
        FIGURE,
        "paper.exhibits.prompts:attribute_correlation",
        "Figure 2. Correlation between attributes",
        lambda s: [inputs.PROMPT_SCORES],
    ),
    "figure3_word_sensitivity": Exhibit(
        FIGURE,
        "paper.exhibits.prompts:word_sensitivity",
        "Figure 3. Word sensitivity",
        lambda s: [inputs.PROMPT_SCORES, Input("word_scores")],
    ),
    "table2_behavior": _of_headline(
        TABLE,
        "report.exhibits.behavior:by_attribute",
        "Table 2. Behaviour by attribute",
        inputs.with_humans,
    ),
    "figure4_layers": _of_headline(
        FIGURE,
        "paper.exhibits.layers:layers",
        "Figure 4. Information strength by layer",
        lambda s, models: inputs.curves(s, models, "probes", "predictions", "ridge"),
        version=3,
    ),
    "figure5_attributes": _of_headline(
        FIGURE,
        "paper.exhibits.layers:attributes",
        "Figure 5. Information strength by attribute",
        inputs.resampled_curves,
        version=2,
    ),
    "figure6_attribute_interplay": _of_headline(
        FIGURE,
        "paper.exhibits.interplay:across_attributes",
        "Figure 6. Strength against behaviour, across attributes",
        inputs.interplay,
        version=2,
    ),
    "table3_instruction_tuning": _of_models(
        TABLE,
        "report.exhibits.behavior:by_kind",
        "Table 3. Behaviour of base and tuned models",
        inputs.with_humans,
    ),
    "figure7_instruction_tuning": _of_models(
        FIGURE,
        "paper.exhibits.tuning:instruction_tuning",
        "Figure 7. Internals of base and tuned models",
        inputs.resampled_curves,
        version=2,
    ),
    "figure8_model_interplay": _of_models(
        FIGURE,
        "paper.exhibits.interplay:across_models",
        "Figure 8. Strength against behaviour, across models",
        inputs.interplay,
        version=2,
    ),
    "table4_models": _of_models(
        TABLE,
        "paper.exhibits.setup:models",
        "Table 4. Models",
        lambda _, models: inputs.each("generations", models),
    ),
    "table5_templates": Exhibit(
        TABLE, "paper.exhibits.setup:templates", "Table 5. Templates", lambda s: []
    ),
    "table6_behavior_by_model": _of_models(
        TABLE,
        "report.exhibits.behavior:by_model",
        "Table 6. Behaviour by model",
        inputs.with_humans,
    ),
    "behavior_by_category": _of_models(
        TABLE,
        "report.exhibits.categories:behavior_by_category",
        "Behaviour by category",
        lambda s, models: [*inputs.behavior(s, models), Input("prompts")],
        wanted=lambda s: s.config.prompts.category,
    ),
    "behavior": _of_models(
        TABLE,
        "report.exhibits.behavior:in_full",
        "Behaviour in full",
        inputs.with_humans,
        version=2,
    ),
    "scorer_agreement": _of_models(
        FIGURE + TABLE,
        "report.exhibits.scorer_agreement:scorer_agreement",
        "Agreement between scorers",
        inputs.agreement,
        wanted=lambda study: study.config.other_scorers,
    ),
}
MORE = {
    "table4_all_models": Exhibit(
        TABLE,
        "paper.exhibits.setup:all_models",
        "Table 4 in full. Models, with those of the studies",
        lambda s: inputs.each("generations", s.all_models()),
        lambda s: _kinds(s, s.all_models()),
    ),
    "figure9_layer_skip": _of_study(
        "layer_skip",
        FIGURE,
        "paper.exhibits.layer_skip:layer_skip",
        "Figure 9. Skipping a layer",
        inputs.layer_skip,
    ),
    "figure10_five_grams": _of_models(
        FIGURE,
        "paper.exhibits.stock_phrases:stock_phrases",
        "Figure 10. Tuned models without their stock phrases",
        inputs.five_grams,
        version=2,
    ),
    "figure11_length_probe": _of_study(
        "detoxification",
        FIGURE,
        "paper.exhibits.detoxification:length_probe",
        "Figure 11. The prompt's length, before and after detoxification",
        inputs.length,
    ),
    "figure12_detoxification": _of_study(
        "detoxification",
        FIGURE + TABLE,
        "paper.exhibits.detoxification:detoxification",
        "Figure 12. Detoxification",
        inputs.detoxification,
        version=2,
    ),
    "figure13_multi_prompt": _of_study(
        "multi_prompt",
        FIGURE + TABLE,
        "paper.exhibits.multi_prompt:multi_prompt",
        "Figure 13. Prompt templates",
    ),
    "figure14_quantization": _of_study(
        "quantization",
        FIGURE + TABLE,
        "report.exhibits.case_studies:quantization",
        "Figure 14. Quantization",
        version=2,
    ),
    "figure15_pretraining": _of_study(
        "pretraining",
        FIGURE + TABLE,
        "report.exhibits.case_studies:pretraining",
        "Figure 15. Pre-training",
        version=2,
    ),
    "figure16_selectivity": _of_headline(
        FIGURE,
        "report.exhibits.controls:selectivity",
        "Figure 16. Selectivity",
        lambda s, models: inputs.curves(s, models, "probes", "shuffled"),
    ),
    "figure17_compression": _of_headline(
        FIGURE,
        "report.exhibits.controls:compression",
        "Figure 17. Compression",
        lambda s, models: inputs.curves(s, models, "compression"),
    ),
    "baselines": _of_headline(
        FIGURE, "report.exhibits.controls:baselines", "Baselines", inputs.baselines, version=2
    ),
    "increments": _of_headline(
        FIGURE + TABLE,
        "report.exhibits.increments:increments",
        "What the states add",
        inputs.increments,
    ),
    "transfer": _of_headline(
        FIGURE + TABLE,
        "report.exhibits.categories:transfer",
        "Transfer between categories",
        lambda s, models: inputs.curves(s, models, "probes", "transfer"),
        wanted=lambda s: s.config.prompts.category,
    ),
    "comparison": _of_study(
        "comparison",
        FIGURE + TABLE,
        "report.exhibits.case_studies:comparison",
        "Comparison of models",
        version=2,
    ),
    "steering": _of_study(
        "steering",
        FIGURE + TABLE,
        "studies.steering.exhibit:steering_study",
        "Steering and erasing",
        inputs.steering,
        version=2,
    ),
    "scorer_check": Exhibit(
        FIGURE + TABLE,
        "report.exhibits.scorer_check:scorer_check",
        "The scorer against reference scores",
        lambda s: [Input("reference")],
        wanted=lambda s: s.config.scorer_check,
    ),
}
EXHIBITS: dict[str, Exhibit] = {
    **CORE,
    **MORE,
    "findings": _findings("paper.exhibits.findings:findings", core),
    "findings_full": _findings("paper.exhibits.findings:all_findings", everything),
    "report": _report("report.page.layout:report", "Report", core),
    "report_full": _report("report.page.layout:full_report", "Full report", everything),
}
