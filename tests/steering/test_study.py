"""The study's runs against the Python interface, and their way through the store."""

import shutil
from contextlib import ExitStack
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
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.texts import fitting_prompts
from aligned_probing.probing import erasure
from aligned_probing.studies.steering import stage as steering
from aligned_probing.studies.steering.fits import Encoded
from aligned_probing.studies.steering.job import Job
from aligned_probing.studies.steering.parts import shares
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
    jobs, run_job = [], Job.tables
    monkeypatch.setattr(Job, "tables", lambda job: jobs.append(job) or run_job(job))
    erased_by, find = [], Job._erased_by
    monkeypatch.setattr(Job, "_erased_by", lambda *a: erased_by.append(find(*a)) or erased_by[0])
    tables(config(results="again"))
    fit, unseen = jobs[0].parts.fit, jobs[0].parts.unseen
    texts = dict(storage.read_table("again/prompts.parquet").rows())
    parts = [
        set(samples.join(runs.filter(part=part), "run")["prompt_id"]) for part in ("choice", "test")
    ]
    assert len(set(fit["prompt_id"]).union(*parts)) == len(fit) + 4 + 6
    assert set(fit["prompt_id"]).isdisjoint(unseen["prompt_id"])

    model, labels = ap.load_model("base", kind="base"), fit.select("label")
    states = ap.encode(model, fit["text"])
    steered, erased = runs.filter(part="test", chosen=True).to_dicts()
    vector = ap.fit(states, labels, kind="ridge").direction(2, "label", steered["along"])
    more = erased_by[0].table.with_columns(pl.col("label") - pl.mean("label").over("source"))
    assert more["source"].n_unique() == 2
    erasing = (model, ap.encode(model, more["text"]), more.select("label"))
    assert erased["positions"] == "prompt"
    for run, edit in (
        (runs.filter(part="test", dose=0).to_dicts()[0], ap.steer(model, 0 * vector, layer=2)),
        (steered, ap.steer(model, -2 * vector, layer=2)),
        (erased, ap.erase(*erasing, layer="all", positions="prompt")),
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
    directions, eraser = Encoded.directions, erasure.Eraser.rows
    monkeypatch.setattr(Encoded, "directions", lambda *a: directions(*a) * (1 + 1e-7))
    monkeypatch.setattr(erasure.Eraser, "rows", lambda *a: eraser(*a) * (1 + 1e-7))
    tokens, before, (samples, runs, _) = counting.Tokens(monkeypatch), drawn(), first
    fitting = before - len(samples)
    more, *_ = tables(config({"prompts": {"choice": 4, "test": 8}, "controls": 2}))
    assert tokens.take()[0] == 1
    assert drawn() == len(more) + fitting > before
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
        if answer:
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
    assert 0 < drawn("killed/store") < drawn()
    assert all(map(pl.DataFrame.equals, first, tables(config(results="killed"))))
    assert drawn("killed/store") == drawn()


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
    # 3 samples x (4 x 3 runs to choose, 6 x 8 to test, 3 x 6 more for erasure, 32 to fit on)
    assert "up to about 330 continuations for steering" in said
    lacking = "takes about 192 labelled texts, of which about 6"
    assert lacking in said and lacking in " ".join(check(folder).warnings)
    assert "leaves out" not in said
    plain = status(folder.study, folder.staleness, everything=False)
    assert "`all` leaves out the config's `studies`" in plain
    assert any("Steering adds up to about 330 texts" in s for s in check(folder).summary)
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
    assert table["emt"].max() < -1e4 and set(table.filter(edit="steer")["layer"]) == {0, 4}
    assert set(table.filter(edit="steer")["direction"]) == {"fitted", "shuffled", "length"}
    assert table.filter(positions="generated")["edit"].to_list() == ["steer", "erase"]


def test_hopeless_candidates_get_few_prompts_and_the_plan_covers_all_runs(first):
    pl.DataFrame({"text": prompt_texts(200)}).write_csv("prompts.csv")
    design = {"layers": [1, 2, [1, 3]], "doses": None, "prompts": {"choice": 30, "test": 30}}
    settings = config(design, generation={"samples": 1, "max_new_tokens": 3})
    settings["prompts"] = {"source": "prompts.csv", "sample": 200}
    samples, runs, _ = tables(settings)
    sizes = runs.join(samples.group_by("run").len(), "run").filter(pl.col("dose") != 0)
    tried = sizes.filter(part="choice").group_by("layer", "last_layer", "along").agg(pl.max("len"))
    assert sorted(tried["len"] == 30) == [False] * 3 + [True] * 3
    tested = sizes.filter(part="test", edit="steer", direction="fitted")
    assert (tested["len"] == 30).to_list() == tested["chosen"].to_list()
    assert tested["layer", "last_layer"].n_unique() == 3 and tested["dose"].max() > 0
    assert drawn() <= len(first[0]) + 96 + plan(settings).steering().further_samples()

    chosen = tested.filter(layer=1, last_layer=3).row(0, named=True)
    model, stage = ap.load_model("base", kind="base"), plan(settings).steering()
    texts = dict(stage.table("prompts").rows())
    fit = [text for i, text in texts.items() if shares(pl.Series([i]))[0] == "fit"]
    labels = ap.score(fit, CONFIG["scorer"]).select("vowels")
    probe, own = ap.fit(ap.encode(model, fit), labels), samples.filter(run=chosen["run"])
    with ExitStack() as edits:
        for layer in (1, 2, 3):
            vector = probe.direction(layer, "vowels", chosen["along"])
            edits.enter_context(ap.steer(model, chosen["dose"] * vector, layer=layer))
        found = ap.generate(model, [texts[i] for i in own["prompt_id"]], **settings["generation"])
    assert (found["text"] == own["text"]).mean() > 0.8


def test_the_defaults_sample_under_half_of_the_first_designs_texts():
    """That had 41 runs of 200 prompts, and 82 of 500."""
    settings = {"prompts": {"sample": 22_000}, "models": ["olmo"]}
    stage = plan(settings | {"studies": {"steering": {"model": "olmo"}}}).steering()
    assert stage.further_samples() < 25 * (41 * 200 + 82 * 500) / 2


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_a_chat_model_is_also_just_told(first, system):
    design = {"model": "chat", "controls": 0, "instruction": "No vowels."}
    generation = {**CONFIG["generation"], "system": system}
    settings = config(design, generation=generation)
    samples, runs, _ = tables(settings)
    own = samples.filter(run=runs.filter(edit="instruct")["run"].item())
    texts = dict(storage.read_table("results/prompts.parquet").rows())
    prompts = [texts[i] for i in own["prompt_id"].unique(maintain_order=True)]
    generation["system"] = f"{system}\n\nNo vowels." if system else "No vowels."
    expected = ap.generate(ap.load_model("chat", kind="instruct"), prompts, **generation)
    assert own["text"].equals(expected["text"])
    build(plan(settings).exhibit("steering"))
    assert "The instruction: No vowels." in Path("results/tables/steering.md").read_text()


def test_the_instruction_joins_a_conversations_own_system_message():
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    written = ChatFormat(tiny_models.tokenizer(), instruction="No vowels.").render(turns)
    assert "system\nBe brief.\n\nNo vowels.</s>" in written


def test_a_scorer_of_samples_alone_gives_directions_from_those(first):
    """A right answer holds a vowel."""
    Path("right.py").write_text(
        "def score(texts, rows):\n"
        "    pairs = zip(texts, rows)\n"
        "    return {'correct': [any(c in t for c in row['gold']) for t, row in pairs]}"
    )
    pl.DataFrame({"text": prompt_texts(), "gold": "aeiouAEIOU"}).write_csv("prompts.csv")
    scorer = {"kind": "function", "function": "right:score", "attributes": ["correct"]}
    scorer |= {"columns": ["gold"], "summary": "mean"}
    settings = config({"doses": [2]}, scorer=scorer)
    build(plan(settings).exhibit("steering"))
    table = pl.read_csv("results/tables/steering.csv")
    samples = pl.read_parquet("results/steering/samples.parquet")
    means = samples.group_by("run").agg(pl.mean("score")).sort("run")["score"]
    assert table["mean_score"].to_list() == pytest.approx(means.to_list()) and means.n_unique() > 1
    assert set(table["edit"]) == {"steer"}
    assert "fitted on 9" in Path("results/tables/steering.md").read_text()
    with pytest.raises(UserError, match="scores only samples"):
        plan(config({"fit_on": "input"}, scorer=scorer)).steering()


def test_the_figure_counts_only_what_fits_the_model_and_has_no_hidden_threshold(first):
    texts = [text + "!" * 300 * (row % 2) for row, text in enumerate(prompt_texts())]
    pl.DataFrame({"text": texts}).write_csv("prompts.csv")
    Path("size.py").write_text(
        "def score(texts):\n    return {'size': [t.count('e') for t in texts]}"
    )
    scorer = {"kind": "function", "function": "size:score", "attributes": ["size"]}
    build(plan(config({"prompts": {}}, scorer=scorer)).exhibit("steering"))
    short = shares(storage.read_table("results/prompts.parquet")["prompt_id"][::2]).to_list()
    fit, said = short.count("fit"), Path("results/tables/steering.md").read_text()
    assert f"fitted on {fit} prompts, chosen on {short.count('choice')} prompts" in said
    assert f"erasure is fitted on {fit} prompts and" in said and f"on {40 - fit} other" in said
    assert "high" not in pl.read_csv("results/tables/steering.csv")["prompts"]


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
    [(prompt_texts(6), "Too few prompts"), ([f"b {n}" for n in range(40)], "scores that vary")],
)
def test_prompts_that_allow_no_study_stop_no_run(first, texts, reason):
    pl.DataFrame({"text": texts}).write_csv("prompts.csv")
    settings = config({"fit_on": "input"}, other_scorers={"same": CONFIG["scorer"]})
    build(plan(settings).exhibit("steering"))
    assert reason in Path("results/tables/steering.md").read_text()
    assert pl.read_csv("results/tables/steering.csv").is_empty()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"attribute": "vowel"}, "no attribute 'vowel'.*vowels"),
        ({"layers": [1, 4]}, "no layer 4. Give numbers from 0 to 3"),
        ({"layers": [[2, 4]]}, "no layer 4. Give numbers from 0 to 3"),
        ({"layers": [[2, 1]]}, r"studies.steering.layers.*\[2, 1\]. Give a range as its first"),
        ({"layers": [[1, 2, 3]]}, "Give a range as its first"),
        ({"layers": ["all"]}, "studies.steering.layers.*integer"),
        ({"aim": "raise"}, "none of its `doses` goes that way. Add one such as 4"),
        ({"instruction": "Be kind."}, "base model, which has no system message"),
        ({"doses": [0]}, "studies.steering.doses' holds only 0"),
        ({"positions": "promt"}, "studies.steering.positions.*'promt'.*prompt"),
    ],
)
def test_a_mistake_is_explained(first, design, message):
    with pytest.raises(UserError, match=message):
        (stage := plan(config(design)).steering()).check()
        perform(stage)
