"""The config's `claims`: held against the study, put into words, and given what they read."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.compute import fixes
from aligned_probing.config.claims import BEHAVIOR, ClaimSettings
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import own_measures, wording
from aligned_probing.evidence.claims import Claim
from aligned_probing.evidence.measures import Untestable
from aligned_probing.evidence.own_measures import NAMES, Hypothesis, Quantity
from aligned_probing.report import inputs
from aligned_probing.report.exhibits.increments import obvious
from aligned_probing.stages import prompt_column

WITH_LAYERS = (None, "random", "continuation_alone")  # the states, and baselines that are states


def of(study: Study, taken: Collection[str] = ()) -> list[Claim]:
    """`taken` are the ids of all other findings."""
    found = []
    for name, settings in study.config.claims.items():
        try:
            if name in taken or not name.strip():
                raise Untestable("Its id is empty, or that of one of our findings. Choose another.")
            found.append(_claim(study, name, settings))
        except (Untestable, UserError) as error:
            raise UserError(f"Config key 'claims.{name}': {error}") from None
    return found


def _claim(study: Study, name: str, settings: ClaimSettings) -> Claim:
    measure, number, behavior = settings.measure, settings.number, settings.measure in BEHAVIOR
    sides = [_quantity(study, settings, side.named()) for side in settings.sides]
    stated = Hypothesis(measure, sides, settings.within is not None, number)
    if sides[1:] == sides[:1]:
        raise Untestable(own_measures.SAME)
    known = [_attributes(study, side) for side in sides]
    if None not in known:
        own_measures.attributes(sides, [list(each or ()) for each in known])

    first, *second, shared = _words(study, stated)
    subject = f"{NAMES[measure]} of {first}"
    other = f"that of {second[0]}" if second else f"{number:g}"
    quantity = f"{subject} minus {other}" if second else subject
    margin = f" by more than {settings.by:g}" * (settings.by > 0)
    rule, bound, verb = "above", (number or 0) + settings.by, f"exceeds {other}{margin}"
    if settings.within:
        rule, bound, verb = "below", settings.within, f"is within {settings.within:g} of {other}"
        quantity = f"distance between the {subject} and {other}"
    elif isinstance(settings.of, float):
        rule, bound, verb = "below", settings.of - settings.by, f"is below {other}{margin}"
    return Claim(
        id=name,
        claim=f"The {subject} {verb}{shared}.",
        quantity=f"The {quantity}{shared}.",
        measure=own_measures.of_scores if behavior else own_measures.of_probes,
        arguments=[stated],
        exhibit="",
        reads=lambda study: _reads(study, stated),
        rule=rule,
        bound=round(bound, 12),
        with_ridge=not behavior,
        on_behavior=behavior,
    )


def _quantity(study: Study, settings: ClaimSettings, own: dict[str, Any]) -> Quantity:
    """One side, with all filled in that planning can know."""
    keys = settings.named() | own
    models = [keys["model"]] if "model" in keys else study.headline_models()
    side = Quantity(models, keys.get("attribute"), keys.get("category"))
    _require("model", models[0], study.all_models())
    if side.category is not None:
        _require("category", side.category, _categories(study) or [side.category])
    if settings.measure in BEHAVIOR:
        if not study.sample_side:
            raise Untestable("The study has no scored samples. Add a scorer, or logged `labels`.")
        return side

    fitting = [s for s in study.scenarios if side.attribute in (study.probed(s) or ())]
    scenario, *more = [keys["scenario"]] if "scenario" in keys else fitting or study.scenarios
    if more:
        raise Untestable(f"Add `scenario`: the study probes {wording.listed([scenario, *more])}.")
    _require("probed scenario", scenario, study.scenarios)
    layer, baseline, adding = (
        keys.get("layer"),
        keys.get("baseline"),
        settings.measure == "increment",
    )
    sources = []
    for model in models:
        offered = obvious(study, model, scenario)
        if baseline:
            offered["bag_of_words"] = Input("bag_of_words", model)
            _require(f"{scenario} baseline", baseline, offered)
        others = [offered[baseline]] if baseline else list(offered.values()) * adding
        sources.append([Input("predictions", model)] * (adding or not baseline) + others)
    side = side._replace(scenario=scenario, baseline=baseline, sources=sources)
    if not adding and baseline not in WITH_LAYERS:
        # A layer beside `measure` is meant for the other side, if that has any.
        alone = all((s.baseline or settings.baseline) not in WITH_LAYERS for s in settings.sides)
        if "layer" in (keys if alone else own):
            raise Untestable(f"The baseline '{baseline}' has no layers. Remove `layer`.")
        return side._replace(layer=[0])

    if isinstance(layer, str) and (limited := study.config.probing.layers):
        raise Untestable(f"Only the layers {limited} are probed, so name some by number.")
    layer = layer if isinstance(layer, str | None) else sorted(np.ravel(layer).tolist())
    for model in models:
        config = fixes.model_config(study.model(model)) or {}  # of a model that is downloaded
        depth = config.get("num_hidden_layers") or config.get("n_layer")
        if probed := study.layers(model) or (list(range(depth + 1)) if depth else None):
            own_measures.layer_shares(layer, model, probed, [len(probed)])
    return side._replace(layer=layer)


def _require(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise Untestable(f"The study has no {what} '{name}'. {nearest(name, known)}")


def _attributes(study: Study, side: Quantity) -> Sequence[str] | None:
    return study.probed(side.scenario) if side.scenario else study.sample_side.attributes


@cache
def _categories(study: Study) -> list[str]:
    """Empty for the hub's prompts, which planning does not fetch."""
    if not study.config.prompts.category:
        raise Untestable("The prompts have no categories. Name a column in prompts.category.")
    if study.config.prompts.source == shipped.HUB_PROMPTS:
        return []
    return sorted(set(prompt_column.plan(study, "category").read()["category"].drop_nulls()))


def _reads(study: Study, stated: Hypothesis) -> Iterator[Input]:
    for side in stated.sides:
        for source in chain(*side.sources):
            yield from (source, own_measures.by_ridge(source))
        yield from (own_measures.labels_of(side.scenario or "output", m) for m in side.models)
        if not side.scenario and study.config.other_scorers:
            yield from inputs.agreement(study, [study.models[0], *side.models])


def _words(study: Study, stated: Hypothesis) -> list[str]:
    """What sets each side apart, and last what holds for both."""
    each = [list(_phrases(study, stated, side)) for side in stated.sides]
    shared = [phrase for phrase in each[0] if phrase in each[1]] if each[1:] else each[0][1:]
    own = [", ".join(phrase for phrase in side if phrase not in shared) for side in each]
    return [*own, f" ({'; '.join(shared)})" * bool(shared)]


def _phrases(study: Study, stated: Hypothesis, side: Quantity) -> Iterator[str]:
    def named(noun: str, names: Sequence[object]) -> str:
        listed = wording.listed(wording.isolated(str(name)) for name in names)
        return f"{noun}s {listed} on average" if names[1:] else f"{noun} {listed}"

    layers = f"the {side.layer} layers" if side.layer else "all probed layers above 0"
    layers = named("layer", side.layer) if isinstance(side.layer, list) else f"{layers} on average"
    if stated.measure == "increment":
        yield f"{layers} over {side.baseline or 'all baselines together'}"
    elif side.baseline:
        yield f"the baseline {side.baseline}" + f" at {layers}" * (side.baseline in WITH_LAYERS)
    elif side.scenario:
        yield layers
    yield named("model", side.models)
    known = [side.attribute] if side.attribute else _attributes(study, side)
    if known and not known[1:]:
        yield named("attribute", known)
    else:
        every = "the other" if any(each.attribute for each in stated.sides) else "the"
        yield f"each of {every} attributes" if stated.equal else f"{every} attributes on average"
    if side.scenario:
        yield f"scenario {side.scenario}"
    if any(each.category is not None for each in stated.sides):
        yield "the other prompts" if side.category is None else named("category", [side.category])
