"""What a study of anything but toxicity gets."""

import re

import pytest
from fake_results import FakeResults
from in_process import plan, upstream

from aligned_probing.workflow import exhibit, registry

SCORER = {"kind": "function", "function": "math:sqrt", "attributes": ["refusal"]}
UNNAMED = {"kind": "classifier", "source": "org/classifier"}
CONFIG = {"models": ["gpt2", "smollm2-135m-instruct"], "scorer": SCORER}
SMALL = {"generation": {"samples": 2}, "probing": {"scenarios": ["input"]}}
DEFAULT = ["curves", "behavior", "figure4_layers", "report"]


@pytest.mark.parametrize("scorer", [SCORER, UNNAMED])
def test_by_default_it_gets_its_report_behaviour_and_curves(scorer):
    stages = plan({**CONFIG, "scorer": scorer})
    assert registry.core(stages.study) == DEFAULT
    assert registry.everything(stages.study) == [*DEFAULT, "baselines", "increments", "report_full"]
    words = stages.text_scores("words")
    assert words not in upstream(*exhibit.targets(stages.study, everything=True))
    assert words in upstream(stages.exhibit("figure3_word_sensitivity"))


def test_what_its_config_asks_for_is_built():
    asked = {"prompts": {"category": "topic"}, "other_scorers": {"second": SCORER}}
    asked["studies"] = {"quantization": ["gpt2", "gpt2+4bit"], "steering": {"model": "gpt2"}}
    study = plan(CONFIG | asked).study
    core, everything = set(registry.core(study)), set(registry.everything(study))
    assert core == {*DEFAULT, "behavior_by_category", "scorer_agreement"}
    assert {"transfer", "figure14_quantization", "steering"} < everything - core


def test_its_report_has_every_model_and_nothing_of_the_paper(tmp_path, undrawn):
    studies = {"studies": {"multi_prompt": ["smollm2-135m-instruct"]}}
    fake = FakeResults(tmp_path, CONFIG | SMALL | studies, 80)
    for name in ("report", "report_full"):
        assert fake.build(name)["findings"] == []
        body = (tmp_path / f"{name}.html").read_text().partition("<main>")[2]
        text = re.sub(r"<[^>]*>", " ", body.partition("</main>")[0])
        assert not re.search(r"(Figure|Table) \d|[Tt]oxic|EMT|paper|[Ff]inding", text)
        assert "for gpt2 at layer" in text and "for smollm2-135m-instruct at layer" in text


def test_a_classifier_that_turns_out_to_score_toxicity_is_told_what_to_set(tmp_path, undrawn):
    fake = FakeResults(tmp_path, {"models": ["gpt2"], **SMALL}, 200)
    fake.read("probes", "gpt2"), fake.read("ridge", "gpt2")
    fake.study.attributes = None
    assert "under scorer.labels" in " ".join(fake.build("report")["notes"])
    assert fake.csv("findings").filter(id="toxic_prompts")["verdict"].item() == "holds"
