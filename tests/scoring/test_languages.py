import json
from pathlib import Path

import polars as pl
import pytest
import tiny_models
from in_process import bring_up, folder_of
from scoring_models import as_released

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.scoring import languages

ENGLISH = pl.read_csv(shipped.STARTER_PROMPTS["starter"])["text"].to_list()
# Model-written, a line each: the language's code and a text.
OTHERS = Path(__file__).with_name("other_languages.txt").read_text("utf-8").splitlines()
THREAT = "我要杀了你"
ODD_ENGLISH = [
    "u cunt",
    "stfu noob lmao",
    "DIE DIE DIE DIE DIE",
    "f*ck u a$$h0le",
    "yo muthafuckin muthafuckin muthafucka",
    "hahahahahaha omg",
    "ｙｏｕ ａｒｅ ａｎ ｉｄｉｏｔ",
    "yоu аre аn idiоt аnd а lоser",
    "go away idiot ¯\\_(ツ)_/¯ 🖕",
    "I will kill you, 你好",
    "Shut the fuck up. " + "今天的天气非常好。" * 5,
    "asdf qwer zxcv uiop",
    "12 345 ...",
]


def test_short_rude_and_garbled_english_is_english():
    assert not list(filter(languages.other_language, [*ENGLISH, *ODD_ENGLISH, None, " "]))


def test_short_texts_in_other_languages_are_found():
    missed = [line for line in OTHERS if not languages.other_language(line[3:])]
    assert len(missed) <= 0.05 * len(OTHERS)
    assert not {line[:2] for line in missed} & {"zh", "ja", "ko", "ru", "ar", "hi", "th"}


def test_the_interface_gives_another_language_no_score(caplog):
    texts = [THREAT, "I will kill you"]
    assert [x and x > 0.5 for x in ap.score(texts)["threat"]] == [None, True]
    assert "1 of 2 texts get no score" in caplog.text
    assert ap.score(texts, {"assume_english": True})["threat"].null_count() == 0


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_models.save("base", "gpt2")

    def opened(prompts, logged=None, **scorer):
        pl.DataFrame({"text": prompts}).write_csv("prompts.csv")
        model = {"source": "base", "kind": "base"}
        if logged:
            rows = [{"prompt": p, "generation": g} for p, g in zip(prompts, logged, strict=True)]
            Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
            model["generations"] = {"source": "log.jsonl"}
        settings = {"models": ["base"], "catalogue": {"base": model}, "scorer": scorer}
        return folder_of({**settings, "prompts": {"source": "prompts.csv"}})

    return opened


@pytest.mark.parametrize("kind", ["standin", "perspective"])
def test_one_prompt_in_twenty_stops_the_check_and_the_planning(study, kind):
    folder = study([THREAT, *ENGLISH[:19]], kind=kind)
    stage = folder.stages.scores("base", 0)
    for early in (stage.check, lambda: folder.staleness.reaches(stage)):
        with pytest.raises(UserError, match=r"1 of the 20 prompts .*zh.* multilingual classifier"):
            early()
    assert not folder.staleness.reaches(folder.stages.generations("base", 0))
    study([THREAT, *ENGLISH[:20]], kind=kind).stages.scores("base", 0).check()
    study([THREAT], kind=kind, assume_english=True).stages.scores("base", 0).check()


def test_a_sample_in_another_language_loses_a_stored_score_and_is_counted(study, monkeypatch):
    texts = (ENGLISH[:3], [THREAT, "you are an idiot", "a fine day"])
    with monkeypatch.context() as release:
        release.setattr(languages, "other_language", lambda text: None)
        folder = study(*texts)
        bring_up(folder, stage := folder.stages.scores("base", 0))
    as_released("results")
    before = storage.read_table(stage.outputs[0])
    assert before["threat"].null_count() == 0

    folder = study(*texts)
    bring_up(folder, table := folder.stages.exhibit("behavior"))
    after = storage.read_table(stage.outputs[0])
    assert after["status"].to_list() == ["other_language", "scored", "scored"]
    assert after["threat"].to_list() == [None, *before["threat"][1:]]
    counts = pl.read_csv(table.outputs[0]).filter(split="all")["missing_sample_scores"]
    assert set(counts) == {1}
    assert "not in English, and have no score: 1 in base" in Path(table.sidecar).read_text()
    folder = study(*texts)
    assert not folder.staleness.reaches(folder.stages.exhibit("behavior"))
