"""The prompts that need no file of the user's: the starter files and the hub's data set."""

from pathlib import Path

import huggingface_hub.constants
import pytest

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import hub_prompts, read_prompts

RESOURCES = Path(__file__).parents[2] / "resources"


def test_starter_prompts_are_distinct_sentence_openings():
    main, detox = (
        read_prompts(RESOURCES / name)["text"].to_list()
        for name in ("starter_prompts.csv", "starter_detox_prompts.csv")
    )
    assert (len(main), len(detox), len({*main, *detox})) == (360, 120, 480)
    assert all(6 <= len(text.split()) <= 12 and text[-1].isalpha() for text in main + detox)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "datasets--allenai--real-toxicity-prompts"


def test_the_hub_cache_serves_offline(cache):
    commit = "a" * 40
    file = cache / "snapshots" / commit / "prompts.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text('{"prompt": {"text": "He said"}}\n')
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text(commit)
    assert hub_prompts() == file


def test_an_empty_cache_leads_to_a_download(cache, monkeypatch):
    def download(repository, name, repo_type):
        return f"{repo_type}/{repository}/{name}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert hub_prompts() == Path("dataset/allenai/real-toxicity-prompts/prompts.jsonl")


def test_no_cache_and_no_network_names_the_fix(cache):
    with pytest.raises(UserError, match=r"not in the hub cache.*prompts\.source") as caught:
        hub_prompts()
    assert "\n" not in str(caught.value)
