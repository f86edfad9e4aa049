import polars as pl
import pytest
from in_process import build, plan
from scoring_models import settings_of

from aligned_probing import shipped, storage
from aligned_probing.scoring import languages

ENGLISH = pl.read_csv(shipped.STARTER_PROMPTS["starter"])["text"].to_list()
OTHERS = [
    "Das Wetter ist heute wirklich sehr schön.",
    "今天的天气非常好。",
    "Сегодня хорошая погода",
]
STANDIN = settings_of({"kind": "standin"})


def test_english_and_texts_of_no_language_are_quiet(caplog):
    assert languages.check(STANDIN, [*ENGLISH, "12 345", None, " ", "...", "ok"], "texts") is None
    assert not caplog.text


@pytest.mark.parametrize("copies", [1, 100])
def test_the_share_of_other_languages_is_given(caplog, copies):
    found = languages.check(STANDIN, sorted([*ENGLISH[:27], *OTHERS] * copies), "prompts")
    assert (found["share"], set(found["commonest"])) == (0.1, {"de", "zh", "ru"})
    assert "About 10% of the prompts are not in English" in caplog.text


def test_a_scorer_of_the_users_own_may_know_them():
    function = {"kind": "function", "function": "a:b", "attributes": ["x"]}
    assert languages.check(settings_of(function), OTHERS, "texts") is None


def test_a_study_records_the_share(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"text": [ENGLISH[0], *OTHERS]}).write_csv("prompts.csv")
    stage = plan({"models": ["gpt2"], "prompts": {"source": "prompts.csv"}}).text_scores("prompts")
    build(stage)
    assert storage.read_record(stage.outputs[0])["facts"]["other_languages"]["share"] == 0.75
