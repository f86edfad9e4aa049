"""Only new rows are computed, whatever happens to the config and the folders."""

import shutil
from pathlib import Path

import counting
import numpy as np
import polars as pl
import pytest
import tiny_models
import transformers
from in_process import bring_up, folder_of
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.cli import main
from aligned_probing.compute import fixes, stored_scores
from aligned_probing.compute.stored_function import WITNESSES
from aligned_probing.models import loading
from aligned_probing.stages import scores, text_scores
from aligned_probing.stages.stage import upstream
from aligned_probing.storage.fingerprint import fingerprint
from aligned_probing.workflow.status import status

ROW = ["prompt_id", "sample"]
NOTHING = (0, 0)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = Folder.create(tmp_path_factory.mktemp("template")).path
    (path / "counted.py").write_text(counting.SCORER)
    return path


@pytest.fixture
def model(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    return counting.Tokens(monkeypatch)


def settings(count=40, scorer=(), model="base", top=(), **generation):
    return {
        **CONFIG,
        "models": [model],
        "prompts": {"source": "prompts.csv", "sample": count},
        "generation": {"samples": 2, "max_new_tokens": 6, **generation},
        "scorer": {**CONFIG["scorer"], "function": "counted:score", **dict(scorer)},
        **dict(top),
    }


def run(*arguments, **more):
    """Bring the samples and all scores up to date, and return them in one table."""
    folder = folder_of(settings(*arguments, **more))
    study, (name,) = folder.study, folder.study.models
    shards = [scores.plan(study, name, shard) for shard in study.shards]
    bring_up(folder, text_scores.plan(study, "prompts"), *shards)
    tables = (
        stage.table("generations").join(pl.read_parquet(stage.outputs[0]), ROW) for stage in shards
    )
    return pl.concat(tables).sort(ROW)


def said(*arguments, **more):
    folder = folder_of(settings(*arguments, **more))
    return status(folder.study, folder.staleness, everything=False)


def prompt_tokens(table):
    """Each distinct start of a prompt runs once; the tokenizer gives a token a byte, after <s>."""
    texts = storage.read_table("results/prompts.parquet").join(table, "prompt_id", "semi")["text"]
    return len({text[:end] for text in texts for end in range(len(text) + 1)})


def sample_tokens(table):
    """A sample's last token is drawn but never read, and equal starts run once."""
    rows = table.select("prompt_id", "token_ids").iter_rows()
    return len({(id, *ids[:end]) for id, ids in rows for end in range(1, min(len(ids), 5) + 1)})


@pytest.mark.parametrize(("count", "samples"), [(60, 2), (40, 3), (60, 5)])
def test_a_larger_study_computes_just_its_new_rows(model, count, samples):
    pilot, before = run(), counting.scored()
    model.take()
    new_rows = count * samples - len(pilot)
    assert f"sample {new_rows} continuations with base; 80 are in" in said(count, samples=samples)
    grown = run(count, samples=samples)
    new = grown.join(pilot, ROW, "anti")
    assert len(new) == new_rows and grown.join(pilot, ROW, "semi").equals(pilot)
    assert model.take() == (1, prompt_tokens(new) + sample_tokens(new))
    texts = [*grown["text"], *storage.read_table("results/prompts.parquet")["text"]]
    asked = before + counting.scored()
    assert set(asked) == {text for text in texts if text.strip()}
    assert len(asked) - len(set(asked)) <= 3 * WITNESSES  # for each job after the first


def blank_line():
    Path("prompts.csv").write_text(Path("prompts.csv").read_text() + "\n")


def readme():
    Path("base/README.md").write_text("Notes on this model")


def moved_model():
    shutil.move("base", "elsewhere")
    return {"top": {"catalogue": {"base": {"source": "elsewhere", "kind": "base"}}}}


def copied_results():
    shutil.copytree("results", "copy", copy_function=shutil.copy)
    return {"top": {"results": "copy"}, "shards": 2}


def other_store():
    return {"top": {"store": "shared"}, "shards": 2}


def logs_and_scripts():
    names = "train.py run.sh slurm-7.out nohup.out log trainer_log.jsonl metrics.json job.o12"
    for name in [*names.split(), "events.out.tfevents.1.host", "args.yaml", "train.log.1"]:
        Path("base", name).write_text("import torch")


def there_and_back():
    run(top_p=0.5)


def other_scorer_and_back():
    run(
        scorer={"function": "aligned_probing.scoring.functions:word_count", "attributes": ["words"]}
    )


@pytest.mark.parametrize(
    "change",
    [
        {"count": 25},
        {"samples": 1},
        {"shards": 3},
        {"batch_size": 3, "shards": 2},
        {"top": {"precision": "float32"}},
        {"model": "base+fp32"},
        {"scorer": {"attributes": ["vowels"]}},
        {"top": {"results": "second", "store": "results/store"}},
        blank_line,
        readme,
        moved_model,
        copied_results,
        other_store,
        logs_and_scripts,
        there_and_back,
        other_scorer_and_back,
    ],
    ids=lambda change: getattr(change, "__name__", None) or str(change),
)
def test_a_harmless_change_computes_nothing(model, change):
    pilot = run()
    change = (change() or {}) if callable(change) else change
    model.take(), counting.scored()
    assert "would sample nothing" in said(**change)
    again = run(**change)
    assert (model.take(), counting.scored()) == (NOTHING, [])
    assert again.equals(pilot.join(again, ROW, "semi").select(again.columns))
    assert len(again) == change.get("count", 40) * change.get("samples", 2)


@pytest.mark.parametrize(
    "change", [readme, logs_and_scripts, lambda: {"top": {"precision": "float32"}}]
)
def test_these_do_not_even_plan_a_job(model, change):
    run()
    folder = folder_of(settings(**(change() or {})))
    assert not folder.staleness.reaches(scores.plan(folder.study, "base", 0))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "generation.seed changed from 0 to 1"),
        ({"temperature": 0.5}, "generation.temperature changed from 1.0 to 0.5"),
        ({"max_new_tokens": 5}, "generation.max_new_tokens changed from 6 to 5"),
        ({"top": {"precision": "bfloat16"}}, "precision changed from auto to bfloat16"),
        ({"top": {"catalogue": {"base": {"source": "chat"}}}}, "the model's source or files"),
        ({"top": {"catalogue": {"base": {"source": "base", "kind": "instruct"}}}}, "model.kind"),
    ],
    ids=str,
)
def test_what_decides_a_sample_draws_it_anew_and_is_named(model, change, cause):
    pilot = run()
    assert "sample 80 continuations with base." in said(**change) and cause in said(**change)
    model.take()
    assert not run(**change).equals(pilot) and model.take()[0] == 1


def test_other_weights_in_the_same_folder_are_another_model(model):
    pilot = run()
    tiny_models.save("base", "gpt2", seed=1)
    assert not run().equals(pilot)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *[(name, True) for name in ("config.json", "generation_config.json", "tokenizer.json")],
        *[(name, True) for name in ("chat_template.jinja", "merges.txt", "tokenizer.model")],
        *[(name, True) for name in ("adapter_model.safetensors", "logits_head.bin", "emoji.json")],
        *[(name, True) for name in ("modeling_mine.py", "parts.py", "deeper.py", "sizes.yaml")],
        *[(name, True) for name in ("own-tokens.py", "bias.txt", "any.csv")],
        *[(name, False) for name in ("train.py", "convert.sh", "metrics.json", "output.log")],
    ],
)
def test_what_a_models_folder_is_known_by(tmp_path, name, counts):
    files = {
        "config.json": '{"auto_map": {"AutoModel": "modeling_mine.Mine"}, "task": "train.x"}',
        "tokenizer_config.json": '{"auto_map": ["own-tokens.Own", null], "bias": "bias.txt"}',
        "modeling_mine.py": "import torch\nfrom .parts import Block\nmodel.train()",
        "parts.py": "from . import (\n    deeper,\n)",
        "deeper.py": "open('sizes.yaml')",
    }
    for each, text in files.items():
        (tmp_path / each).write_text(text)
    before = fingerprint(tmp_path)
    (tmp_path / name).write_text(files.get(name, "") + " ")
    assert (fingerprint(tmp_path) != before) == counts


def test_data_files_are_no_part_of_a_model_without_code(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    before = fingerprint(tmp_path)
    for name in ("losses.csv", "run.yaml", "samples.jsonl"):
        (tmp_path / name).write_text("1")
    assert fingerprint(tmp_path) == before


def test_a_deleted_store_stays_deleted_and_a_run_says_what_that_costs(model):
    pilot = run()
    shutil.rmtree("results/store")
    model.take(), counting.scored()
    assert run().equals(pilot) and (model.take(), counting.scored()) == (NOTHING, [])
    assert not Path("results/store").exists() and "has lost" not in said()
    grown = said(samples=3)
    assert "would sample 120 continuations with base." in grown
    assert "The store has lost the rows of" in grown and "generations/base/shard-0" in grown


def test_rows_follow_the_config_to_another_store_once(model):
    run(), run(seed=1)
    model.take()
    run(top={"store": "shared"})
    assert model.take() == NOTHING
    shutil.rmtree("shared")
    assert "would sample 80 continuations" in said(top={"store": "shared"}, shards=2)


def test_a_copied_project_does_not_get_its_store_back_from_the_original(
    model, tmp_path_factory, monkeypatch
):
    run(top={"store": "shared"})
    assert "would sample nothing" in said(top={"store": "shared"}, shards=2)
    copy = shutil.copytree(".", tmp_path_factory.mktemp("copy") / "project")
    monkeypatch.chdir(copy)
    shutil.rmtree("shared")
    assert "would sample 80 continuations" in said(top={"store": "shared"}, shards=2)


def test_a_folder_keeps_to_what_auto_meant(model, monkeypatch):
    run()
    monkeypatch.setattr(loading, "best_precision", lambda device: "bfloat16")
    monkeypatch.setattr(loading, "is_small", lambda spec: False)
    run(60)
    path = "results/generations/base/shard-0.parquet"
    assert storage.read_record(path)["facts"]["precision"] == "float32"
    run(top={"results": "new"})
    assert storage.read_record(path.replace("results", "new"))["facts"]["precision"] == "bfloat16"


def test_a_damaged_chunk_is_named_and_computed_again(model, caplog):
    pilot = run()
    for kind in ("samples", "scores"):
        chunk = max(Path("results/store", kind).glob("*/*.parquet"))
        content = bytearray(chunk.read_bytes())
        content[len(content) // 8] ^= 1
        chunk.write_bytes(content)
        model.take(), counting.scored()
        assert run(shards=1 + len(kind)).equals(pilot)
        assert f"{chunk} is damaged" in caplog.text
        assert (model.take()[0] > 0, bool(counting.scored())) == (
            kind == "samples",
            kind == "scores",
        )


@pytest.mark.parametrize("kind", ["samples", "scores"])
def test_removing_an_entry_makes_its_rows_be_computed_again(model, capsys, kind):
    pilot = run()
    main(["store", "results/store"])
    (line,) = [each for each in capsys.readouterr().out.splitlines() if each.startswith(kind)]
    assert {"samples": " 80 ", "scores": "counted:score"}[kind] in line
    assert main(["store", "results/store", "--remove", kind]) == 1
    assert main(["store", "results/store", "--remove", line.split()[0]]) == 0
    assert "rows were removed from the store" in said()
    model.take(), counting.scored()
    assert run().equals(pilot)
    assert (model.take()[0], bool(counting.scored())) == (kind == "samples", kind == "scores")
    assert "removed" not in said()


def test_what_follows_from_new_content_is_stale_though_its_recipe_is_not(model, monkeypatch):
    folder = folder_of(settings())
    cell = folder.stages.probes("base", "1", "input", "vowels", "0")
    bring_up(folder, cell)
    (entry,) = folder.study.store.entries()
    entry.remove()
    monkeypatch.setattr(
        "counted.score",
        lambda texts: dict.fromkeys(CONFIG["scorer"]["attributes"], np.char.str_len(texts)),
    )
    run()
    folder = folder_of(settings())
    stale = [
        s
        for s in upstream(folder.stages.probes(*cell.arguments.values()))
        if folder.staleness.reason(s)
    ]
    assert [stage.task for stage in stale] == ["probes"]


def test_a_fix_retires_the_samples_of_one_architecture(model, monkeypatch):
    run(), run(model="chat")
    fix = fixes.Fix(("generations",), lambda config, spec: config["model_type"] == "llama")
    monkeypatch.setitem(fixes.FIXES, "rotation", fix)
    model.take()
    assert "corrects their results (rotation)" in said(model="chat")
    assert (run(), model.take())[1] == NOTHING
    assert (run(model="chat"), model.take())[1][0] == 1
    assert (run(model="chat"), model.take())[1] == NOTHING


def test_a_failed_job_keeps_what_it_had_scored(model, monkeypatch):
    run(10)
    import counted

    score, calls = counted.score, []

    def failing(texts):
        calls.append(texts)
        return score(texts) if len(calls) < 5 else 1 / 0

    with monkeypatch.context() as broken, pytest.raises(UserError, match="ZeroDivisionError"):
        broken.setattr(counted, "score", failing)
        run(80)
    run(80)
    texts = counting.scored()
    assert len(texts) - 4 * WITNESSES <= len(set(texts)) > 200


@pytest.mark.parametrize(("fixed", "each", "longest"), [(0, 1, 32), (40, 0.001, 5000)])
def test_a_slow_function_gets_short_blocks_unless_each_call_is_slow(
    monkeypatch, fixed, each, longest
):
    now, sizes = [0.0], []
    monkeypatch.setattr(stored_scores.time, "monotonic", lambda: now[0])
    for block in stored_scores._timed_blocks(list(range(10_000))):
        sizes.append(len(block))
        now[0] += fixed + each * len(block)
    assert sum(sizes) == 10_000 and longest / 2 <= max(sizes) <= longest


def test_a_scorer_that_reads_prompts_scores_each_pair_once(model):
    Path("paired.py").write_text(
        "def score(texts, prompts):\n"
        "    open('scored.log', 'a').write('0\\n' * len(texts))\n"
        "    return {'length': [-1 if p is None else len(p) for p in prompts]}\n"
    )
    paired = {"scorer": {"function": "paired:score", "attributes": ["length"]}, "max_new_tokens": 1}
    table = run(**paired, top_p=1e-6).drop_nulls("length")
    prompts = table.join(storage.read_table("results/prompts.parquet"), "prompt_id")["text_right"]
    assert table["length"].to_list() == prompts.str.len_chars().to_list()
    assert table["text"].n_unique() < len(table) / 2  # equal texts, with other scores
    assert storage.read_table("results/scores/prompts.parquet")["length"].unique().item() == -1
    assert len(counting.scored()) == 40 + len(table) // 2 + WITNESSES
    assert run(**paired, top_p=1e-6, shards=2).drop_nulls("length").equals(table)
    assert counting.scored() == []
    found = ap.score(["a", "a"], settings(**paired)["scorer"], prompts=["xy", "xyz"])
    assert found["length"].to_list() == [2, 3]


@pytest.mark.parametrize("shards", [1, 3])
def test_no_prompt_that_fits_and_no_sample_with_text_are_errors(model, shards):
    pilot = run()
    with pytest.raises(UserError, match=r"No prompt fits .* 256 tokens .*max_new_tokens takes 600"):
        run(max_new_tokens=600, shards=shards)
    model.take()
    assert run().equals(pilot) and model.take() == NOTHING
    ends = list(range(tiny_models.VOCABULARY))
    transformers.GenerationConfig(eos_token_id=ends).save_pretrained("base")
    with pytest.raises(UserError, match="No sample of model 'base' has any text"):
        run(shards=shards)


def test_prompts_that_do_not_fit_are_not_tried_again(model):
    pl.DataFrame({"text": [*prompt_texts(5), "x" * 300]}).write_csv("prompts.csv")
    assert len(run()) == 10
    model.take()
    assert len(run(shards=2)) == 10 and model.take() == NOTHING
    shards = Path("results/generations/base").glob("*.parquet")
    assert sum(storage.read_record(path)["facts"]["too_long"] for path in shards) == 1


def test_a_folder_that_is_gone_is_not_taken_for_a_hub_id(model):
    folder_of(settings()).note_config()
    run()
    shutil.move("base", "renamed")
    renamed = {"top": {"catalogue": {"base": {"source": "renamed", "kind": "base"}}}}
    run(**renamed)
    shutil.move("renamed", "elsewhere")
    for name, change in (("base", {}), ("renamed", renamed)):
        with pytest.raises(UserError, match=f"was a folder, but {name} is not there"):
            said(**change)
    with pytest.raises(UserError, match="neither a folder nor a hub id"):
        said(top={"catalogue": {"base": {"source": "./base"}}})
    assert "would sample" in said(
        top={"catalogue": {"base": {"source": "base", "revision": "main"}}}
    )


def test_an_adapter_is_trained_once(model, monkeypatch):
    Path("rude.txt").write_text("".join(f"You are such a {word}\n" for word in "abcdefgh"))
    detox = {"source": "rude.txt", "samples": 6, "epochs": 1, "rank": 2, "learning_rate": 0.01}
    first = run(model="base+detox", top={"detox": detox})
    assert not run(model="base+detox", top={"detox": {**detox, "beta": 1, "epochs": 3}}).equals(
        first
    )
    model.take()
    assert "would sample nothing" in said(model="base+detox", top={"detox": detox})
    assert run(model="base+detox", top={"detox": detox}).equals(first)
    assert model.take() == NOTHING
