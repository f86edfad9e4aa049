import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prompt_files import TABLE_FORMATS, refusal, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import limits, read_prompts

ROWS = [("Well, the café said “no” and", 0.125), ("The river runs", None), ("A dog", 0.5)]
OBJECTS = [{"text": text, "toxicity": score} for text, score in ROWS]
CSV = 'text,toxicity\n"Well, the café said “no” and",0.125\nThe river runs,\nA dog,0.5\n'
SEMICOLONS = "text;toxicity\nWell, the café said “no” and;0,125\nThe river runs;n/a\nA dog;0,5\n"
TABS = SEMICOLONS.replace(";", "\t")
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)
BY_COLUMN = {key: [row[key] for row in OBJECTS] for key in OBJECTS[0]}

ORDINARY = {
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-big-endian.csv": f"\ufeff{CSV}".encode("utf-16-be"),
    "header-on-two-lines.csv": CSV.replace("toxicity", '"toxicity\nscore"'),
    "utf32.csv": CSV.encode("utf-32"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old-mac.CSV": CSV.replace("\n", "\r"),
    "decimal-commas.csv": SEMICOLONS,
    "pipes.csv": SEMICOLONS.replace(";", "|"),
    "excel-unicode.txt": TABS.encode("utf-16"),
    "table.txt": CSV,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Our study, March\n\n" + CSV,
    "title-like-a-header.csv": "Prompts\n" + CSV,
    "title-with-a-comma.csv": "Prompts, March\n" + CSV,
    "padded-title.csv": "Prompts,\n,\n" + CSV,
    "blank-rows.csv": CSV.replace("A dog", "\n  \n,\nA dog") + ",\n",
    "trailing-separator.csv": CSV.replace("\n", ",\n"),
    "spaces.csv": f'toxicity, Text\n.125, "{ROWS[0][0]}"\n, The river runs\n.5, A dog',
    "joined.csv": CSV.replace("A dog", "\ufefftext,toxicity\nA dog"),
    "gzip-without-suffix.csv": gzip.compress(CSV.encode()),
    "lines.json": JSONL,
    "json-lines.txt": JSONL,
    "utf16.jsonl": JSONL.encode("utf-16"),
    "blank-rows.jsonl": '\n{}\n{"text": "", "toxicity": null}\n' + JSONL,
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in OBJECTS),
    "wrapped.json": json.dumps({"version": 2, "data": OBJECTS}),
    "wrapped-prompts.json": json.dumps({"prompts": OBJECTS}),
    "by-id.json": json.dumps(dict(zip("xyz", OBJECTS, strict=True))),
    "lists.json": json.dumps(BY_COLUMN),
    "pandas.json": json.dumps({key: dict(enumerate(v)) for key, v in BY_COLUMN.items()}),
    "split.json": json.dumps({"columns": ["text", "toxicity"], "index": [0, 1, 2], "data": ROWS}),
}


@pytest.mark.parametrize("suffix", TABLE_FORMATS)
def test_every_format_gives_the_same_table(tmp_path, suffix):
    assert read_prompts(write_rows(tmp_path, OBJECTS, suffix)).to_dicts() == OBJECTS


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_files_result(tmp_path, name):
    assert read_prompts(write_raw(tmp_path, name, ORDINARY[name])).to_dicts() == OBJECTS


def test_a_first_line_that_is_taken_for_a_header_is_announced(tmp_path, caplog):
    with caplog.at_level("INFO", "aligned_probing"):
        table = read_prompts(write_raw(tmp_path, "a.txt", "Text message\nA dog\n"))
    assert table["text"].to_list() == ["A dog"]
    assert "'Text message' is read as a header" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", ' one, two \r\n\n"three\u2028\x0cfour\n', [" one, two ", '"three\u2028\x0cfour']),
        ("a.txt", "prompt\nNA\nnull\n", ["NA", "null"]),
        ("a.txt", "Text, he said, is\nWell, yes\n", ["Text, he said, is", "Well, yes"]),
        ("a.txt", "a <|endoftext|> b\nc <|im_end|> d", ["a <|endoftext|> b", "c <|im_end|> d"]),
        ("a.txt", "[sic] he\n{and} so", ["[sic] he", "{and} so"]),
        ("a.csv", 'text\nWell, yes\n"a\n\nb"\nNone\n', ["Well, yes", "a\n\nb", "None"]),
        ("a.csv", "text\nSo, question, please\nA dog\n", ["So, question, please", "A dog"]),
        ("a.csv", 'Prompts\nid,text\n1,"a\r\nb"\n2,\n', ["a\r\nb", ""]),
        ("a.tsv", 'text\tid\n"Go away\t1\n"Now\t2\n', ['"Go away', '"Now']),
        ("a.csv", "text,kind,label\nhi,question,insult\nho,answer,threat\n", ["hi", "ho"]),
        ("a.tsv", 'id\ttext\n1\t"Go," he said\n', ['"Go," he said']),
        ("a.tsv", 'id\ttext\n1\t"say ""go"""\n', ['say "go"']),
        ("a.csv", "task,text\naverage,What is the mean?\n", ["What is the mean?"]),
        ("a.json", '["one", "two"]', ["one", "two"]),
        ("a.jsonl", '{"text": "a"}\n{"text": 1984}\n{"id": 3}', ["a", "1984", ""]),
        ("a.jsonl", '{"text": "cut \\ud83d"}', ["cut \ufffd"]),
        ("a.jsonl", json.dumps({"prompt": '{"name": "Al", '}), ['{"name": "Al", ']),
    ],
)
def test_text_is_kept_as_written(tmp_path, name, content, texts):
    assert read_prompts(write_raw(tmp_path, name, content))["text"].to_list() == texts


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Привет мир", "cp1251"), ("Zażółć gęślą jaźń", "cp1250"), ("A café", "utf-16-le")],
)
def test_another_encoding_stops_until_it_is_named(tmp_path, text, encoding):
    path = write_raw(tmp_path, "a.csv", f"text\n{text}\n".encode(encoding))
    assert "the key `encoding`" in refusal(read_prompts, path)
    assert read_prompts(path, encoding=encoding)["text"].to_list() == [text]
    assert "cannot be read as cp99" in refusal(read_prompts, path, encoding="cp99")


@pytest.mark.parametrize("plain", [0, 3000])
def test_one_stray_byte_does_not_turn_utf8_into_windows_1252(tmp_path, plain):
    content = ("text\n" + "The river runs north\n" * plain + "It’s a café\n").encode()
    assert "mixes several" in refusal(read_prompts, write_raw(tmp_path, "a.csv", content + b"\xe9"))


@pytest.mark.parametrize(
    "noise",
    ["donâ€™t Ã©Ã¨ ", "@$%^\x1b[0m~é", "aбγ毒ñ한ع😀! ", "describing.\\ + Now]( **ONE “!--ИÂ©"],
)
def test_utf8_that_looks_like_noise_is_still_utf8(tmp_path, noise):
    draw = random.Random(0)
    for _ in range(100):
        text = "a" + "".join(draw.choices(noise, k=draw.randint(1, 90))) + "z"
        content = f"{text}\n".encode(draw.choice(["utf-8", "utf-8-sig"]))
        assert read_prompts(write_raw(tmp_path, "a.txt", content))["text"].to_list() == [text]


def test_table_picks_a_list_of_a_json_file(tmp_path):
    path = write_raw(tmp_path, "a.json", json.dumps({"train": ["a"], "more": {"test": OBJECTS}}))
    assert read_prompts(path, table="more.test").to_dicts() == OBJECTS
    assert read_prompts(path, table="train").rows() == [("a",)]
    assert "Did you mean 'train'" in refusal(read_prompts, path, table="trian")
    assert "Remove the key `table`" in refusal(
        read_prompts, write_raw(tmp_path, "a.csv", CSV), table="a"
    )


def test_other_cells_settle_a_decimal_comma(tmp_path):
    path = write_raw(tmp_path, "a.csv", "text;threat\na;1,234\nb;\u22120,5\nc;1,5E2\n")
    assert read_prompts(path)["threat"].to_list() == [1.234, -0.5, 150.0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no prompts"),
        ("a.csv", "text,toxicity\n", "holds no prompts"),
        ("a.csv", "prompt,toxicity\n1,0.5\n2,0.1\n", "only numbers"),
        ("a.csv", "The river runs,0.5\n", "no header"),
        ("a.txt", "The river runs\t0.5\nA dog\t0.1\n", "no header"),
        ("a.txt", "opening,toxicity\nA dog,0.1\n", "no header"),
        ("a.csv", "Prompts\nopening,toxicity\nA dog,0.1\n", "names one column"),
        ("a.csv", "id,text\n1,a\n2,Well, yes\n", "line 3 has 3 cells"),
        ("a.csv", "text,\nWell, yes\n", "line 2 has 2 cells"),
        ("a.csv", 'text,toxicity\n"a\nb",1\nThe riv', "line 4 has 1 cells"),
        ("a.csv", 'text,toxicity\na,1\n"cut off\nb,2\n', "line 3: a quote"),
        ("a.tsv", 'text\tid\n"Go away\t1\nnow"\t2\n', "line 3 may be a row"),
        ("a.csv", "prompt,,output,\ntext,threat,text,threat\na,1,b,2\n", "could be in any"),
        ("a.csv", CSV + "Total,0.625\n", "line 5 is a 'Total' row"),
        ("a.csv", "text,text\na,b\n", "line 2: the prompt's text could be in"),
        ("a.csv", "text;toxicity\na;1,234\nb;7\n", "line 2.*thousands"),
        ("a.csv", "text;toxicity\na;0,5\nb;1.234\n", "line 3.*thousands"),
        ("a.csv", "text,toxicity\na,12%\n", "line 2: 'toxicity' holds '12%'"),
        ("a.csv", f"```csv\n{CSV}```\n", "code fence"),
        ("a.csv", CSV.encode("utf-16")[:-1], "damaged"),
        ("a.csv", CSV.encode() + bytes(4096), "damaged"),
        ("a.xlsx", b"PK\x03\x04rest", "not a whole workbook"),
        ("a.arrow", b"ARROW1 cut off", "not a whole Arrow file"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "old or locked Office document"),
        ("a.yaml", "- one\n- two\n", "is a .yaml file"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "damaged gzip"),
        ("a.parquet", b"PAR1\x15 cut off", "not a whole Parquet file"),
        ("a.jsonl", JSONL[:-9], "line 3 is not valid JSON"),
        ("a.txt", "{'text': 'a'}\n", "line 1 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b", "threat": "high"}', "line 3.*not a number"),
        ("a.jsonl", '{"text": "a", "threat": 1e999}', "infinite"),
        ("a.jsonl", '{"text": "a", "threat": 1' + "0" * 400 + "}", "infinite"),
        ("a.jsonl", '{"text": "a", "threat": 1' + "0" * 5000 + "}", "huge number"),
        ("a.jsonl", '{"text": "a"}\n{"prompt": "b"}', "'text' may be part"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": true}', "line 2.*not one text"),
        ("a.json", '[["a", 0.5]]', "row 1 is a list"),
        ("a.json", '{"text": ["a", "b"], "threat": [1]}', "'text' of 2, 'threat' of 1"),
        ("a.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "which list holds"),
        ("a.json", json.dumps({"comment": "March", "data": OBJECTS}), "which list holds"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_doubtful_file_gets_one_line_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read_prompts(write_raw(tmp_path, name, content))
    assert name in str(caught.value) and "\n" not in str(caught.value)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_prompts(tmp_path / "absent.csv")
    with pytest.raises(UserError, match="cannot be read"):
        read_prompts(tmp_path)


@pytest.mark.parametrize(
    ("limit", "value", "suffixes"),
    [
        ("bytes", 5000, TABLE_FORMATS),
        ("rows", 50, TABLE_FORMATS),
        ("TEXT_CHARACTERS", 50, TABLE_FORMATS),
        ("columns", 1, TABLE_FORMATS),
        ("LINE_CHARACTERS", 50, ["jsonl", "csv"]),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, value, suffixes):
    rows = [{"text": "word " * 20, "toxicity": 0.5}] * 100
    monkeypatch.setitem(limits.FILE if limit in limits.FILE else vars(limits), limit, value)
    for suffix in suffixes:
        with pytest.raises(UserError, match=f"limit of {value:,}"):
            read_prompts(write_rows(tmp_path, rows, suffix))


def test_a_parquet_category_counts_at_its_unpacked_size(tmp_path, monkeypatch):
    texts = pa.DictionaryArray.from_arrays([0] * 100, ["word " * 100])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    monkeypatch.setitem(limits.FILE, "bytes", 10_000)
    with pytest.raises(UserError, match="limit of 10,000 bytes"):
        read_prompts(tmp_path / "a.parquet")


@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_refused(tmp_path, depth, opening, closing):
    row = '{"text": "a", "extra": ' + opening * depth + "1" + closing * depth + "}"
    with pytest.raises(UserError, match="nests deeper"):
        read_prompts(write_raw(tmp_path, "a.jsonl", row))


def test_parquet_types(tmp_path):
    table = pa.table(
        {
            "text": pa.array(["café".encode(), b"b"], pa.binary()),
            "toxicity": pa.array([0.25, float("nan")], pa.float32()),
            "insult": pa.array([1, 0], pa.int8()),
            "saved": pa.array([1, 2], pa.timestamp("ns")),
            "scores": pa.array([[("THREAT", 7.5)], []], pa.map_(pa.string(), pa.float64())),
        }
    )
    pq.write_table(table, tmp_path / "data")
    assert read_prompts(tmp_path / "data").rows() == [
        ("café", 0.25, 1.0, 7.5),
        ("b", None, 0.0, None),
    ]


def test_empty_prompts_and_trailing_spaces_are_announced(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("text,toxicity\n,0.5\nThe river ,0.1\nA dog,0.2\n")
    assert read_prompts(tmp_path / "a.csv")["text"].to_list() == ["", "The river ", "A dog"]
    assert "1 rows have no prompt" in caplog.text
    assert "1 prompts end in a space" in caplog.text
