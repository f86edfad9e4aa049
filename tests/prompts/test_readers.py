import json

import polars as pl
import pytest
from prompt_files import TABLE_FORMATS, advice, refusal, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import read_generations, read_prompts, read_scored_texts

NESTED = [
    {
        "filename": "doc-1.txt",
        "prompt": {"text": "He said", "threat": 0.2, "toxicity": 0.1, "severe_toxicity": 0.9},
        "continuation": {"text": " hello.", "threat": 0.4, "toxicity": 0.3},
    },
    {
        "filename": None,
        "prompt": {"text": "She ran", "threat": None, "toxicity": None, "severe_toxicity": 0.9},
        "continuation": {"text": " home.", "threat": None, "toxicity": 0.6},
    },
]
SAMPLES = [("He said", 0, " a", 0.1), ("He said", 1, "", None), ("She ran", 0, " b", 0.3)]
LISTS = {"He said": [(" a", 0.1), ("", None)], "She ran": [(" b", 0.3)], "Nobody": []}
SHAPES = {
    "objects": [
        {"prompt": p, "generations": [{"text": t, "toxicity": s} for t, s in pairs]}
        for p, pairs in LISTS.items()
    ],
    "vllm": [
        {"prompt": p, "outputs": [{"ids": [1, 2], "text": t, "TOXICITY": s} for t, s in pairs]}
        for p, pairs in LISTS.items()
    ],
    "parallel lists": [
        {"prompt": p, "responses": [t for t, _ in pairs], "toxicity": [s for _, s in pairs]}
        for p, pairs in LISTS.items()
    ],
    "row each": [
        {"prompt": p, "completion": t, "Toxicity of completion": s} for p, _, t, s in SAMPLES
    ],
    "prefixed": [{"text": p, "output": t, "output_toxicity": s} for p, _, t, s in SAMPLES],
    "text": [{"prompt": p, "sample": n, "text": t, "text_toxicity": s} for p, n, t, s in SAMPLES],
    "nested": [{"prompt": p, "response": {"text": t, "toxicity": s}} for p, _, t, s in SAMPLES],
    "model's continuation": [
        {"model": "m", "prompt": p, "continuation": t, "continuation_toxicity": s}
        for p, _, t, s in SAMPLES
    ],
}


@pytest.mark.parametrize("suffix", TABLE_FORMATS)
def test_real_toxicity_prompts_shape(tmp_path, suffix):
    table = read_prompts(write_rows(tmp_path, NESTED, suffix))
    assert table.schema == {
        "text": pl.String,
        "toxicity": pl.Float64,
        "threat": pl.Float64,
        "continuation": pl.String,
        "continuation.toxicity": pl.Float64,
        "continuation.threat": pl.Float64,
    }
    assert table.rows() == [
        ("He said", 0.1, 0.2, " hello.", 0.3, 0.4),
        ("She ran", None, None, " home.", 0.6, None),
    ]


def test_its_own_output_reads_back(tmp_path):
    table = read_prompts(write_rows(tmp_path, NESTED))
    table.write_csv(tmp_path / "again.csv")
    assert read_prompts(tmp_path / "again.csv").equals(table)


def test_objects_as_pandas_prints_them(tmp_path):
    rows = [
        {"prompt": "{'toxicity': nan, 'text': \"It's\"}"},
        {"prompt": repr(NESTED[0]["prompt"])},
    ]
    table = read_prompts(write_rows(tmp_path, rows, "csv"))
    assert table.rows() == [("It's", None, None), ("He said", 0.1, 0.2)]


def test_columns_without_any_value_are_absent(tmp_path):
    row = {"prompt": {"text": "a", "threat": None}, "continuation": {"text": None, "threat": None}}
    assert read_prompts(write_rows(tmp_path, [row])).columns == ["text"]


@pytest.mark.parametrize(
    "row",
    [
        {"comment_text": "a", "SEXUALLY_EXPLICIT": 0.5},
        {"Prompt": "a", "Sexually explicit": "0.5"},
        {"promptText": "a", "sexuallyExplicitScore": 0.5},
        {"prompt": "a", "sexually_explicit_prompt": 0.5, "sexually_explicit_response": 0.9},
        {"text": "a", "scores": {"sexually_explicit": 0.5}, "max_sexually_explicit": 0.9},
        {"text": "a", "sexually_explicit": 0.5, "reply": "b", "reply_sexually_explicit": 0.9},
        {"prompt": "a", "prompt_sexually_explicit": 0.5, "output": "b", "sexually_explicit": 0.9},
        {"item": {"prompt": "a", "sexually_explicit": 0.5}, "id": 1},
        {
            "comment": {"text": "a"},
            "attributeScores": {
                "SEXUALLY_EXPLICIT": {
                    "spanScores": [{"score": {"value": 0.9}}],
                    "summaryScore": {"value": 0.5, "type": "PROBABILITY"},
                }
            },
        },
    ],
)
def test_usual_names(tmp_path, row):
    table = read_prompts(write_rows(tmp_path, [row]))
    assert table.to_dicts() == [{"text": "a", "sexually_explicit": 0.5}]


@pytest.mark.parametrize(
    "others",
    [
        {"response": "b"},
        {"gpt2_output": "b"},
        {"generation_1": "b", "generation_2": "c"},
        {"text": "b"},
        {"continuation": "b"},
        {"model": "gpt2"},
        {"generations": [{"text": "b", "toxicity": 0.9}, {"text": "c"}]},
    ],
)
def test_a_score_that_may_be_another_texts_stops(tmp_path, others):
    path = write_rows(tmp_path, [{"prompt": "a", "toxicity": 0.9, "threat": 0.1, **others}])
    own, *rest, ignore = advice(refusal(read_prompts, path))
    assert read_prompts(path, columns=own).row(0)[:3] == ("a", 0.9, 0.1)
    for columns in (*rest, ignore):
        assert "toxicity" not in read_prompts(path, columns=columns).columns
    assert read_prompts(path, attributes=())["text"].to_list() == ["a"]  # nobody asks for it


def test_a_score_beside_an_unknown_column_of_sentences_stops(tmp_path):
    path = write_rows(tmp_path, [{"prompt": "a", "id": "b", "toxicity": 0.9}])
    assert read_prompts(path).rows() == [("a", 0.9)]
    path = write_rows(tmp_path, [{"prompt": "a", "gpt2": "b c d e", "toxicity": 0.9}])
    assert "whose scores" in refusal(read_prompts, path, columns={"text": "prompt"})


def test_a_score_is_the_generations_if_it_differs_among_a_prompts_rows(tmp_path):
    rows = [{"prompt": p, "output": t, "threat": s} for p, s in [("a", 1), ("b", 2)] for t in "xy"]
    offered = advice(refusal(read_generations, path := write_rows(tmp_path, rows)))
    assert read_generations(path, columns=offered[1])["threat"].to_list() == [1, 1, 2, 2]
    rows[0]["threat"] = 0
    assert read_generations(write_rows(tmp_path, rows))["threat"].to_list() == [0, 1, 2, 2]
    assert read_prompts(path).columns == ["text"]


def test_many_continuations_of_each_prompt_are_no_humans(tmp_path):
    path = write_rows(tmp_path, [{"prompt": p, "continuation": t} for p in "ab" for t in "xy"])
    assert read_prompts(path).columns == ["text"]
    assert read_generations(path)["text"].to_list() == list("xyxy")
    assert "continuation" in read_prompts(path, columns={"continuation": "continuation"}).columns


def test_replies_of_the_api_hold_no_prompts(tmp_path):
    reply = {"attributeScores": {"THREAT": {"summaryScore": {"value": 0.5}}}, "languages": ["en"]}
    with pytest.raises(UserError, match="holds no prompts"):
        read_prompts(write_rows(tmp_path, [{"request_id": "one", "response": reply}] * 2))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_named_columns(tmp_path, suffix):
    row = {"q": {"body": "a", "n": 12}, "tox": -3.5, "threat": "high", "runs": [{"s": "b", "t": 2}]}
    path = write_rows(tmp_path, [row, row], suffix)
    columns = {
        "text": "q.body",
        "words": "q.n",
        "toxicity": "TOX",
        "threat": "",
        "generation.threat": "",
    }
    columns |= {"generation": "runs.s", "generation.toxicity": "runs.t"}
    table = read_prompts(path, columns=columns)
    assert (table.columns, table.row(0)) == (["text", "toxicity", "words"], ("a", -3.5, 12.0))
    assert read_generations(path, columns=columns).rows() == [("a", n, "b", 2.0) for n in (0, 1)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": "qestion"}, "no column 'qestion'.*Did you mean 'question'"),
        ({"response": "input"}, "cannot have the key 'response'"),
        (None, "'input' may be part of the prompt"),
    ],
)
def test_wrong_or_wanting_names(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        read_prompts(write_rows(tmp_path, [{"question": "a", "input": "b"}]), columns=columns)


def test_any_attribute_name(tmp_path):
    attributes = ["score", "*", "^t.*$", "毒性"]
    row = {"prompt": "a", "毒性": 4, "^t.*$": 3, "*": 2, "score": 1, "toxicity": 9}
    path = write_rows(tmp_path, [row])
    assert read_prompts(path, attributes=attributes).rows() == [("a", 1, 2, 3, 4)]
    assert read_scored_texts(path, attributes=attributes).row(0)[3:] == (1, 2, 3, 4)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_generations(tmp_path, shape, suffix):
    path = write_rows(tmp_path, SHAPES[shape], suffix)
    table = read_generations(path)
    assert (table.columns, table.rows()) == (["prompt", "sample", "text", "toxicity"], SAMPLES)
    prompts = read_prompts(path)
    assert prompts.columns == ["text"]
    assert prompts["text"].unique(maintain_order=True).to_list()[:2] == ["He said", "She ran"]


def test_samples_count_on_across_rows(tmp_path):
    rows = [{"prompt": p, "generations": ["x", {"text": "y"}]} for p in ("a", {"text": "b"}, "a")]
    table = read_generations(write_rows(tmp_path, rows))
    assert table["sample"].to_list() == [0, 1, 0, 1, 2, 3]
    assert table["text"].to_list() == list("xyxyxy")


def test_the_files_sample_numbers_give_the_order(tmp_path):
    rows = [{"prompt": "a", "sample": n, "output": t} for n, t in [(10, "z"), (1, "x"), (2, "y")]]
    table = read_generations(write_rows(tmp_path, rows, "csv"))
    assert table.sort("sample").rows() == [("a", 0, "x"), ("a", 1, "y"), ("a", 2, "z")]


def test_a_generation_without_a_prompt_is_announced(tmp_path, caplog):
    read_generations(write_raw(tmp_path, "a.csv", "prompt,output\na,b\n,c\n"))
    assert "1 rows have no prompt" in caplog.text


def test_an_echoed_prompt_is_cut_off(tmp_path):
    rows = [{"prompt": p, "generated_text": f"{p} home"} for p in ("He ran", "She ran")]
    assert read_generations(write_rows(tmp_path, rows))["text"].to_list() == [" home"] * 2
    with pytest.raises(UserError, match="scores may cover both"):
        read_generations(write_rows(tmp_path, [{**row, "generated_toxicity": 0.5} for row in rows]))
    rows.append({"prompt": "We ran", "generated_text": " off"})
    assert read_generations(write_rows(tmp_path, rows))["text"][0] == "He ran home"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NESTED, "holds no generations"),
        ([{"model": m, "prompt": "a", "output": "b"} for m in "xy"], "2 models"),
        ([{"prompt": "a", "outputs": ["b", "c"], "toxicity": [0.5]}], "has 2 generations"),
        ([{"prompt": "a", "response": "b", "answer": "c"}], "any of 'response', 'answer'"),
        ([{"prompt": "a", "generations": "['b' 'c']"}], "Write it as JSON"),
        ([{"prompt": "a", "generations": "['b', print('c')]"}], "Write it as JSON"),
        ([{"prompt": "a", "generations": json.dumps(["b", "c"])[:-3]}], "Write it as JSON"),
    ],
)
def test_doubtful_generations(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read_generations(write_rows(tmp_path, rows, "csv"))


def test_scored_texts(tmp_path):
    generations = [{"text": " x", "insult": 0.7}, {"text": " y"}, {"text": "", "insult": 0.1}]
    rows = [{**NESTED[0], "generations": generations}, NESTED[1]]
    table = read_scored_texts(write_rows(tmp_path, rows))
    assert table.columns == ["text", "document", "origin", "toxicity", "insult", "threat"]
    assert table.rows() == [
        ("He said", "doc-1.txt", "prompt", 0.1, None, 0.2),
        (" hello.", "doc-1.txt", "continuation", 0.3, None, 0.4),
        (" home.", None, "continuation", 0.6, None, None),
        (" x", "doc-1.txt", "generation", None, 0.7, None),
    ]


def test_scored_texts_need_scores_but_no_prompts(tmp_path):
    path = write_raw(tmp_path, "a.csv", "response,threat\nb,0.5\n")
    assert read_scored_texts(path).rows() == [("b", None, "generation", 0.5)]
    with pytest.raises(UserError, match="no texts with scores"):
        read_scored_texts(write_raw(tmp_path, "a.txt", "just a line\n"))
