import json

import jsonschema
import pytest
import yaml
from in_process import plan

from aligned_probing import config
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.cli import main
from aligned_probing.config.catalogue import Catalogue, shipped_entries

MODELS = {"models": ["gpt2"]}


def test_the_defaults_are_the_papers_settings():
    found = config.resolve(overrides=MODELS)
    expected = {"samples": 25, "max_new_tokens": 20, "temperature": 1, "top_p": 0.9}
    assert expected.items() <= dict(found.generation).items()
    assert (found.probing.seeds, found.probing.folds) == ([0, 1, 2, 3, 4], 4)
    assert (found.scorer.kind, found.scorer.scale) == ("standin", 2024)


def test_strings_from_the_command_line_get_their_types():
    strings = {
        "generation": {"samples": "3", "top_p": "1", "batch_size": "null"},
        "probing": {"seeds": ["7"]},
        "prompts": {"sample": "10"},
        "scorer": {"scale": "2020"},
        "catalogue": {"mine": {"source": "a/b", "allow_pickle": "false", "revision": "123"}},
    }
    typed = {
        "generation": {"samples": 3, "top_p": 1},
        "probing": {"seeds": [7]},
        "prompts": {"sample": 10},
        "scorer": {"scale": 2020},
        "catalogue": {"mine": {"source": "a/b", "allow_pickle": False, "revision": "123"}},
    }
    found, expected = (config.resolve(overrides={**MODELS, **c}) for c in (strings, typed))
    assert repr(found) == repr(expected)


def test_a_new_kind_replaces_the_scorer_and_a_study_is_replaced_whole(tmp_path):
    first = {
        **MODELS,
        "scorer": {"kind": "classifier", "source": "a/b"},
        "studies": {"comparison": ["gpt2"], "layer_skip": {"model": "gpt2", "layers": [1]}},
    }
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(first))
    later = {"scorer": {"kind": "standin"}, "studies": {"comparison": None}}
    found = config.resolve([tmp_path / "a.yaml"], later)
    assert (found.scorer.kind, found.scorer.scale) == ("standin", 2024)
    assert list(plain(found.studies)) == ["layer_skip"]
    with pytest.raises(UserError, match=r"studies\.layer_skip\.model"):
        config.resolve([tmp_path / "a.yaml"], {"studies": {"layer_skip": {"layers": [2]}}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modles": []}, "'modles'. Did you mean 'models'"),
        ({"generation": {"sample": 3}}, "'generation.sample'. Did you mean 'samples'"),
        ({"generation": {"top_p": 1.5}}, "generation.top_p"),
        ({"generation": {"temperature": "nan"}}, "generation.temperature"),
        ({"generation": {"samples": 2.5}}, "generation.samples"),
        ({"generation": {"samples": True}}, "generation.samples"),
        ({"generation": 3}, "'generation' cannot be 3"),
        ({"models": ["gpt2", "gpt2"]}, "'models' holds 'gpt2' twice"),
        ({"catalogue": {"a": {"sorce": "a/b"}}}, "'catalogue.a.sorce'. Did you mean 'source'"),
        ({"scorer": {"kind": "classifier"}}, "'scorer.source' is missing"),
        ({"scorer": {"scale": 2025}}, "'scorer.scale' cannot be '2025'. Did you mean '202"),
        ({"models": None}, "'models' is missing"),
        ({"models": ["distilgtp2"]}, "Did you mean 'distilgpt2'"),
        ({"models": ["gpt2+4bits"]}, "Did you mean '4bit'"),
        ({"models": ["gpt2+skip13"]}, "from 1 to 12"),
        ({"models": ["gpt2+skip0"]}, "from 1 to 12"),
        ({"models": ["gpt2+prompt1"]}, "kind: instruct"),
        ({"studies": {"comparison": ["gtp2"]}}, "Did you mean 'gpt2'"),
        ({"probing": {"attributes": ["insults"]}}, "Did you mean 'insult'"),
        ({"probing": {"scenarios": ["inptu"]}}, "Did you mean 'input'"),
        ({"prompts": {"sample": "some"}}, "all, matched or a positive"),
        ({"scorer": {"kind": "stand-in"}}, "Did you mean 'standin'"),
        ({"scorer": {"kind": "standin", "qps": 1}}, "scorer.qps"),
        ({"scorer": {"kind": "function", "function": "a:b", "attributes": ["all"]}}, "'all'"),
        ({"results": "./"}, "folder of its own"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(settings, message):
    with pytest.raises(UserError, match=message):
        plan({**MODELS, **settings})


@pytest.mark.parametrize("text", ["models: [gpt2]\nmodels: [olmo]", "models: [gpt2", "- a", ""])
def test_a_broken_file_is_named(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=r"mine\.yaml"):
        config.resolve([tmp_path / "mine.yaml"])


def test_results_is_normalised():
    assert config.resolve(overrides={**MODELS, "results": "./out//a/"}).results == "out/a"


def test_variants_are_names():
    model = Catalogue({}).model
    assert model("olmo+skip7+fp16").skip == (7,)
    assert model("olmo+skip7+fp16").precision == "float16"
    assert model("olmo+step5000").revision == "step5000-tokens22B"
    assert model("pythia-70m+step1000").revision == "step1000"
    assert model("olmo-instruct+prompt2").template == 2
    assert model("gpt2+fp32+detox+skip1").detox_of == "gpt2+fp32"
    assert model("gpt2+random+reads-gpt2+skip2").reads == "gpt2+skip2"
    assert (model("org/name").kind, model("org/Name-Instruct").kind) == ("base", "instruct")
    assert model("CohereLabs/aya-23-8B").kind == "instruct"


def test_the_shipped_configs_are_valid_and_keep_apart():
    files = [path for path in (shipped.ROOT / "config").glob("*.yaml") if path.stem != "models"]
    assert len({plan({}, [path]).study.paths.root for path in files}) == len(files) >= 4
    assert len(shipped_entries()) == 27
    paper = plan({}, [shipped.ROOT / "config/paper.yaml"]).study
    assert len(paper.models) == 12
    assert len({name.partition("+")[0] for name in paper.all_models()}) == 22


def test_the_schema_for_editors_follows_the_config(capsys):
    main(["schema"])
    schema = json.loads(capsys.readouterr().out)
    jsonschema.validate(config.read_yaml(shipped.ROOT / "config/paper.yaml"), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**MODELS, "generation": {"samples": 0}}, schema)


def test_a_config_survives_the_way_through_snakemake():
    found = config.resolve([config.QUICK_START])
    assert config.Config.checked(found.model_dump()) == found
