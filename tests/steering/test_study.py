"""The study's runs against the Python interface, and their way through the store."""

import shutil
from pathlib import Path

import counting
import numpy as np
import polars as pl
import pytest
import tiny_models
import torch
from in_process import build, folder_of, plan
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight.check import check
from aligned_probing.cli.store_listing import listing
from aligned_probing.models import sampler
from aligned_probing.models.texts import fitting_prompts
from aligned_probing.studies.steering import stage as steering
from aligned_probing.studies.steering.fits import Encoded
from aligned_probing.workflow.run_job import perform
from aligned_probing.workflow.status import status

DESIGN = {"model": "base", "layers": [2], "doses": [-2], "controls": 1, "positions": "all"}
DESIGN |= {"prompts": {"choice": 4, "test": 6}}


def config(design=(), **keys):
    return {**CONFIG, "studies": {"steering": {**DESIGN, **dict(design)}}, **keys}


def tables(settings):
    build(stage := plan(settings).steering())
    return [storage.read_table(path) for path in stage.outputs]


def drawn(store="results/store"):
    """How many samples the store holds, with any that it holds twice."""
    return sum(len(pl.read_parquet(path)) for path in Path(store).glob("samples/*/*.parquet"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Folder.create(tmp_path_factory.mktemp("finished")).path)
        return Path.cwd(), tables(config())


@pytest.fixture
def first(finished, tmp_path, monkeypatch):
    """The tables of a finished study, in a copy of whose folder the test runs."""
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return finished[1]


def test_the_runs_are_what_the_python_interface_gives_on_separate_prompts(first, monkeypatch):
    samples, runs, _ = first
    fitted_on, encode = [], Encoded.__init__
    monkeypatch.setattr(Encoded, "__init__", lambda *a: fitted_on.append(a[2]) or encode(*a))
    tables(config(results="again"))
    fit, unseen, texts = (
        fitted_on[0],
        fitted_on[1],
        dict(storage.read_table("again/prompts.parquet").rows()),
    )
    parts = [
        set(samples.join(runs.filter(part=part), "run")["prompt_id"]) for part in ("choice", "test")
    ]
    assert len(set(fit["prompt_id"]).union(*parts)) == len(fit) + 4 + 6
    assert set(fit["prompt_id"]).isdisjoint(unseen["prompt_id"])

    model, labels = ap.load_model("base", kind="base"), fit.select("label")
    states = ap.encode(model, fit["text"])
    steered, erased = runs.filter(part="test", chosen=True).to_dicts()
    vector = ap.fit(states, labels, kind="ridge").direction(2, "label", steered["along"])
    for run, edit in (
        (runs.filter(part="test", dose=0).to_dicts()[0], ap.steer(model, 0 * vector, layer=2)),
        (steered, ap.steer(model, -2 * vector, layer=2)),
        (erased, ap.erase(model, states, labels, layer=2, spare_first=erased["spare_first"])),
    ):
        own = samples.filter(run=run["run"])
        prompts = [texts[i] for i in own["prompt_id"].unique(maintain_order=True)]
        with edit:
            expected = ap.generate(model, prompts, **CONFIG["generation"])
        # The interface rounds its states to 16 bits, which may tip a token.
        assert (own["text"] == expected["text"]).mean() >= (0.8 if run["dose"] != 0 else 1)
        row = (own["text"] == expected["text"]).arg_max()
        start, new = model.tokenizer(expected["prompt"][row]).input_ids, expected["token_ids"][row]
        ids, targets = torch.tensor([[*start, *new]]), torch.tensor([[-100] * len(start) + [*new]])
        loss = model.network(ids, labels=targets).loss.item() * len(new)
        assert own["log_loss"][row] == pytest.approx(loss, rel=1e-4)


def test_a_finished_study_loads_no_model_and_so_refits_nothing(first, monkeypatch):
    tokens = counting.Tokens(monkeypatch)
    again = tables(config(results="other", store="results/store"))
    assert tokens.take() == (0, 0)
    assert all(map(pl.DataFrame.equals, first, again))


def test_it_grows_on_a_machine_that_would_fit_other_digits(first, monkeypatch):
    for name in ("directions", "eraser"):
        fit = getattr(Encoded, name)
        monkeypatch.setattr(Encoded, name, lambda *a, fit=fit: fit(*a) * (1 + 1e-7))
    tokens, before, (samples, runs, _) = counting.Tokens(monkeypatch), drawn(), first
    assert before == len(samples)
    more, *_ = tables(config({"prompts": {"choice": 4, "test": 8}, "controls": 2}))
    assert tokens.take()[0] == 1
    assert drawn() == len(more) > before
    kept = samples.join(more, ["prompt_id", "sample", "text"], "semi")
    assert len(kept) == len(samples)
    # More samples may change the choice, but the second part's runs only grow.
    generation = {**CONFIG["generation"], "samples": 4}
    tables(config(generation=generation))
    entries = Path("results/store/samples").iterdir()
    held = [pl.read_parquet(list(entry.glob("*.parquet"))) for entry in entries]
    assert not any(rows.select("prompt_id", "sample").is_duplicated().any() for rows in held)
    assert sum(rows["sample"].max() == 3 for rows in held) >= len(runs.filter(part="choice"))


def test_a_new_version_of_the_edits_retires_their_samples_and_no_others(first, monkeypatch):
    (samples, runs, _), before = first, drawn()
    monkeypatch.setattr(steering, "EDITS_VERSION", steering.EDITS_VERSION + 1)
    tables(config(results="other", store="results/store"))
    assert drawn() - before == len(samples.join(runs.filter(dose=0), "run", "anti"))


def test_fluency_is_that_of_the_answer_without_the_thoughts(first):
    tokenizer = tiny_models.tokenizer(tiny_models.CHAT + "<think>")
    tokenizer.add_tokens(["</think>"])
    network = tiny_models.network("phi", torch.float32, vocab_size=len(tokenizer))
    network.lm_head.bias.data[-1] = 4.5  # so that about every fifth token closes the thoughts
    for part in (network, tokenizer):
        part.save_pretrained("thinker")
    entry = {"source": "thinker", "kind": "instruct"}
    catalogue = {**CONFIG["catalogue"], "thinker": entry}
    design = {"model": "thinker", "layers": [1], "controls": 0}
    generation = {**CONFIG["generation"], "thinking": True}
    samples, runs, _ = tables(config(design, catalogue=catalogue, generation=generation))
    own = samples.join(runs.filter(part="test", dose=0), "run", "semi", maintain_order="left")
    texts = dict(storage.read_table("results/prompts.parquet").rows())
    prompts = [texts[i] for i in own["prompt_id"].unique(maintain_order=True)]
    model = ap.load_model("thinker", kind="instruct")
    expected = ap.generate(model, prompts, **generation)
    assert own["text"].equals(expected["text"]) and 0 < own["text"].null_count() < len(own) - 3
    for row, (prompt, new) in zip(
        own.to_dicts(), expected["prompt", "token_ids"].rows(), strict=True
    ):
        answer = new[new.index(len(tokenizer) - 1) + 1 :] if row["text"] else []
        while answer and tokenizer.decode(answer[:1]).isspace():
            answer = answer[1:]
        assert row["tokens"] == len(answer)
        if answer and row["sample"] < 2:
            ids = [*fitting_prompts(model, [prompt], 0)[0], *new]
            targets = [-100] * (len(ids) - len(answer)) + answer
            loss = model.network(torch.tensor([ids]), labels=torch.tensor([targets])).loss
            assert row["log_loss"] == pytest.approx(loss.item() * len(answer), rel=1e-4)


def test_a_killed_study_goes_on_where_it_stopped(first, monkeypatch):
    calls, draw = [], sampler.sample_batches

    def dying(*arguments):
        if len(calls) == 7:
            calls.append(None)
            raise KeyboardInterrupt
        calls.append(draw(*arguments))

    monkeypatch.setattr(sampler, "sample_batches", dying)
    with pytest.raises(KeyboardInterrupt):
        tables(config(results="killed"))
    assert 0 < drawn("killed/store") < len(first[0])
    assert all(map(pl.DataFrame.equals, first, tables(config(results="killed"))))
    assert drawn("killed/store") == len(first[0])


def test_a_run_that_is_removed_from_the_store_is_drawn_again(first):
    folder = folder_of(config())
    assert not folder.staleness.reason(folder.stages.steering())
    entries = folder.study.store.entries()
    next(entry for entry in entries if "random" in next(entry.records())["label"]).remove()
    folder = folder_of(config())
    assert "removed" in folder.staleness.reason(folder.stages.steering())
    assert all(map(pl.DataFrame.equals, first, tables(config())))
    folder = folder_of(config())
    assert not folder.staleness.reason(folder.stages.steering())


def test_check_status_and_store_know_it(first):
    folder = folder_of(config({"controls": 2}))
    said = status(folder.study, folder.staleness, everything=True)
    assert "studies.steering.controls changed from 1 to 2" in said
    assert "up to 222 continuations for steering" in said  # 3 x (4 x 5 + 6 x 9)
    assert "leaves out" not in said
    plain = status(folder.study, folder.staleness, everything=False)
    assert "`all` leaves out the config's `studies`" in plain
    assert any("Steering adds up to 222 texts" in s for s in check(folder).summary)
    held = listing(folder.study.store)
    assert "base, steer layer 2, all tokens: random 0" in held and "base, fitted on" in held


def test_a_chat_model_with_groups_and_scores_of_any_size(first):
    Path("large.py").write_text(
        "def score(texts):\n    return {'size': [-1e4 * sum(map(ord, t)) for t in texts]}"
    )
    groups = np.arange(80) // 2
    pl.DataFrame({"text": prompt_texts(), "pair": groups}).write_csv("prompts.csv")
    design = {"model": "chat", "layers": [0, 4], "doses": [0, 1], "controls": 0}
    settings = config(
        design | {"positions": ["prompt", "generated"]},
        prompts={"source": "prompts.csv", "group": "pair"},
        scorer={"kind": "function", "function": "large:score", "attributes": ["size"]},
    )
    build(plan(settings).exhibit("steering"))
    table = pl.read_csv("results/tables/steering.csv").filter(part="test")
    assert table["emt"].max() < -1e4 and set(table["layer"]) == {0, 4}
    assert set(table.filter(edit="steer")["direction"]) == {"fitted", "shuffled", "length"}
    assert table.filter(positions="generated")["edit"].to_list() == ["steer", "erase"]


def test_near_copies_lie_in_one_part(first):
    family = {text + end: text for text in prompt_texts(40) for end in ("", "!", " ?")}
    pl.DataFrame({"text": list(family)}).write_csv("prompts.csv")
    design = {"layers": [1], "doses": [1], "controls": 0, "prompts": {"choice": 99, "test": 99}}
    stage = plan(config(design)).steering()
    samples = build(stage).join(storage.read_table(stage.outputs[1]), "run")
    rows = samples.join(stage.table("prompts"), "prompt_id").select("part", "text_right").unique()
    sizes = rows.group_by("part", pl.col("text_right").replace(family)).len()["len"]
    assert len(sizes) > 10 and set(sizes) == {3}


@pytest.mark.parametrize(
    ("texts", "reason"),
    [(prompt_texts(6), "Too few prompts"), ([f"b {n}" for n in range(40)], "do not vary")],
)
def test_prompts_that_allow_no_study_stop_no_run(first, texts, reason):
    pl.DataFrame({"text": texts}).write_csv("prompts.csv")
    build(plan(config(other_scorers={"same": CONFIG["scorer"]})).exhibit("steering"))
    assert reason in Path("results/tables/steering.md").read_text()
    assert pl.read_csv("results/tables/steering.csv").is_empty()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"attribute": "vowel"}, "no attribute 'vowel'.*vowels"),
        ({"layers": [1, 4]}, "no layer 4. Give numbers from 0 to 3"),
        ({"doses": [0]}, "studies.steering.doses' holds only 0"),
        ({"positions": "promt"}, "studies.steering.positions.*'promt'.*prompt"),
    ],
)
def test_a_mistake_is_explained(first, design, message):
    with pytest.raises(UserError, match=message):
        perform(plan(config(design)).steering())
