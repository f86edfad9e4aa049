import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import peft
import pytest
import tiny_models
import transformers
from commands import run_here
from fake_hub import FakeHub, commit_of, files_of, offline
from studies import Folder, prompt_texts

from aligned_probing import config, storage
from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight.hub import needed_files
from aligned_probing.cli.preflight.inventory import Inventory, Repository
from aligned_probing.config.study import Study
from aligned_probing.models.loading import load
from aligned_probing.prompts import hub_prompts
from aligned_probing.scoring.standin import DEFAULT_ENCODER

COPIES = dict.fromkeys(
    ["consolidated.safetensors", "pytorch_model.bin", "onnx/model.onnx", "original/a.pth", "a.py"],
    b"unwanted",
)
CHECK = [Path(sys.executable).with_name("aligned-probing"), "check", "--configfile", "study.yaml"]
DOWNLOAD = """
from aligned_probing import config
from aligned_probing.cli.preflight.download import download

download(config.resolve(["study.yaml"]))
"""


def repositories(path):
    (path / "base" / "chat_template.jinja").unlink()
    tiny_models.network("llama").save_pretrained(path / "sharded", max_shard_size="100KB")
    tiny_models.tokenizer(None).save_pretrained(path / "sharded")
    lora = peft.get_peft_model(tiny_models.network("llama"), peft.LoraConfig(r=2))
    lora.peft_config["default"].base_model_name_or_path = "lab/beneath"
    lora.save_pretrained(path / "lora", save_embedding_layers=False)
    judge = transformers.AutoModelForSequenceClassification.from_config(lora.config)
    judge.save_pretrained(path / "judge")
    tiny_models.tokenizer().save_pretrained(path / "judge")
    rows = "".join(json.dumps({"prompt": {"text": text}}) + "\n" for text in prompt_texts())
    return {
        "lab/plain": {**files_of(path / "base"), **COPIES},
        "lab/plain@step7": files_of(path / "base"),
        "lab/shape": files_of(path / "base"),
        "lab/beneath": {**files_of(path / "sharded"), **COPIES},
        "lab/lora": files_of(path / "lora"),
        "lab/judge": files_of(path / "judge"),
        "allenai/real-toxicity-prompts": {"prompts.jsonl": rows.encode()},
    }


def test_after_download_every_kind_of_source_loads_offline(tmp_path):
    folder = Folder.create(
        tmp_path,
        prompts={"source": "realtoxicityprompts"},
        models=["lab/plain", "lab/lora", "lab/shape+random"],
        studies={"pretraining": ["lab/plain+step7", "lab/plain"]},
        scorer={"kind": "classifier", "source": "lab/judge", "activation": "softmax"},
    )
    with FakeHub(repositories(tmp_path), tmp_path / "home") as hub:
        assert "All is downloaded" in folder.launch("download", env=hub.env)
    assert sum("lab/beneath/model-0" in name for name in hub.downloads) > 1
    assert not [name for name in hub.downloads if name.endswith(tuple(COPIES))]
    assert "lab/shape/model.safetensors" not in hub.downloads

    with offline(tmp_path / "home"):
        study = Study(config.resolve([tmp_path / "study.yaml"]))
        loaded = {name: load(study.model(name), "cpu") for name in study.all_models()}
        assert study.scorer.load("cpu").score(["a text"]).shape == (1, 2)
        assert hub_prompts().name == "prompts.jsonl"
        checked = run_here(CHECK, tmp_path)
    adapters = {name: model.provenance["revision"].count("+") for name, model in loaded.items()}
    assert adapters == {"lab/plain": 0, "lab/lora": 1, "lab/shape+random": 0, "lab/plain+step7": 0}
    said = checked.stdout
    assert checked.returncode == 0
    assert "80 prompts" in said and "Could not tell: The size of lab/shape is unknown" in said
    assert said.count("Could not tell") == 1


def test_a_refusal_does_not_hold_up_the_other_downloads(tmp_path):
    folder = Folder.create(tmp_path, models=["lab/gated", "lab/open"])
    files = files_of(tmp_path / "base")
    with FakeHub({"lab/gated": files, "lab/open": files}, tmp_path / "home", ["lab/gated"]) as hub:
        output = folder.launch("download", ok=False, env=hub.env)
    assert "lab/gated is gated" in output
    assert "lab/open/model.safetensors" in hub.downloads


def test_a_missing_tokenizer_and_an_untold_kind_are_noticed_before_a_run(tmp_path):
    entry = {"source": "lab/bare", "kind": "base"}
    folder = Folder.create(tmp_path, models=["bare", "lab/unsure"], catalogue={"bare": entry})
    files = files_of(tmp_path / "base")
    template = files.pop("chat_template.jinja").decode()
    inside = json.loads(files["tokenizer_config.json"]) | {"chat_template": template}
    known = {
        "lab/bare": {name: data for name, data in files.items() if "token" not in name},
        "lab/words": {name: data for name, data in files.items() if "token" in name},
        "lab/unsure": {**files, "tokenizer_config.json": json.dumps(inside).encode()},
    }
    with FakeHub(known, tmp_path / "home") as hub:
        run = partial(subprocess.run, env=hub.env, cwd=tmp_path, capture_output=True, text=True)
        for command in (CHECK, [sys.executable, "-c", DOWNLOAD]):
            done = run(command)
            assert done.returncode == 1
            assert "Model 'bare' has no tokenizer" in done.stdout + done.stderr
            assert "Model 'lab/unsure' has a chat template" in done.stdout + done.stderr
        folder.configure(models=["bare"], catalogue={"bare": {**entry, "tokenizer": "lab/words"}})
        assert run([sys.executable, "-c", DOWNLOAD]).returncode == 0
    path = "results/generations/bare/shard-0.parquet"
    with offline(tmp_path / "home"):
        assert run_here(CHECK, tmp_path).stdout.endswith("Found nothing that would stop the run.\n")
        folder.run(path)
    key = storage.read_record(tmp_path / path)["store"]["key"]["model"]
    assert key["tokenizer_revision"] == commit_of("lab/words", known["lab/words"])


def test_pickles_and_code_are_fetched_only_on_request():
    old = ["config.json", "pytorch_model.bin", "modeling.py"]
    with pytest.raises(UserError, match="only pickled weights"):
        needed_files(Repository("lab/old"), old)
    trusting = Repository("lab/old", allow_pickle=True, trust_remote_code=True)
    assert sorted(needed_files(trusting, old)) == sorted(old)
    both = [*old, "model.safetensors", "pytorch_model.bin.index.json"]
    assert needed_files(trusting, both) == ["config.json", "modeling.py", "model.safetensors"]


def test_detox_needs_the_standins_encoder_whatever_the_scorer():
    scorer = {"kind": "classifier", "source": "lab/judge"}
    study = Study(config.resolve(overrides={"models": ["lab/a+detox"], "scorer": scorer}))
    names = [source.name for source in Inventory(study).repositories()]
    assert sorted(names) == ["lab/a", "lab/judge", DEFAULT_ENCODER]
