import itertools

import polars as pl
import pytest
from prompt_files import write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.base.names import prompt_id
from aligned_probing.prompts import choose_prompts, read_prompts


def chosen(rows, column):
    table = pl.DataFrame(rows, {"text": pl.String, column: pl.String}, orient="row")
    return dict(choose_prompts(table, sample="all", seed=0)[0]["text", column].iter_rows())


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_groups_and_categories_are_texts(tmp_path, caplog, suffix):
    rows = [{"text": "a", "pair": 1, "meta": {"topic": "x"}, "threat": 0.5}]
    rows.append({"text": "b", "pair": 2.5, "meta": {"topic": "NA"}, "threat": None})
    path = write_rows(tmp_path, rows, suffix)
    table = read_prompts(path, group="Pair", category="meta.topic")
    assert table.columns == ["text", "group", "category", "threat"]
    assert table.rows() == [("a", "1", "x", 0.5), ("b", "2.5", "NA", None)]
    assert table.drop("group", "category").equals(read_prompts(path))
    assert not caplog.text


def test_one_value_has_one_spelling(tmp_path, caplog):
    values = [1, 1.0, "1.0", " 1 ", "1,0", [1], True, "TRUE", "1.10", "1.1", "01", " ", None]
    table = read_prompts(write_rows(tmp_path, [{"text": "a", "g": v} for v in values]), group="g")
    assert table["group"].to_list() == [*"111111", "true", "true", "1.10", "1.1", "01", None, None]
    assert "2 rows have no group" in caplog.text


def test_letter_case_tells_groups_apart_with_a_warning(tmp_path, caplog):
    path = write_raw(tmp_path, "a.csv", "text,topic\na,Sport\nb,sport\n")
    assert read_prompts(path, group="topic")["group"].to_list() == ["Sport", "sport"]
    assert "only in letter case, such as 'Sport'" in caplog.text


def test_groups_that_share_a_prompt_are_joined_in_any_order(caplog):
    rows = [("a", "3"), ("a", "2"), ("b", "3"), ("b", "4"), ("c", "4")]
    others = [("d", "1"), ("d", None), ("e", None), ("f", None), ("", "1"), ("", "2")]
    expected = {**dict.fromkeys("abc", "2"), "d": "1", "e": prompt_id("e"), "f": prompt_id("f")}
    for order in itertools.islice(itertools.permutations(rows), 0, None, 13):
        assert chosen([*order, *others], "group") == expected
    assert "3 groups share prompts, so they are joined into 1" in caplog.text


def test_a_prompt_in_two_categories_has_none(caplog):
    rows = [("a", "x"), ("a", "y"), ("b", None), ("b", "y"), ("c", None)]
    assert chosen(rows, "category") == {"a": None, "b": "y", "c": None}
    assert "1 repeated prompts stand in several categories" in caplog.text


@pytest.mark.parametrize("name", ["group", "category", "messages"])
def test_an_attribute_of_the_same_name_stays_a_score(tmp_path, name):
    path = write_raw(tmp_path, "a.csv", f"text,{name}\na,0.25\na,0.75\n")
    table, _ = choose_prompts(read_prompts(path, attributes=[name]), sample="all", seed=0)
    assert table.rows() == [(prompt_id("a"), "a", 0.5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"group": "topics"}, "no column 'topics', which is given as the group. Did you mean"),
        ({"category": "blank"}, "the category, is empty"),
        ({"category": "tags"}, "line 1: 'tags' holds a list of 2.*tags.0"),
        ({"group": "topic", "attributes": ["group"]}, "attribute is called 'group'"),
    ],
)
def test_impossible_groups(tmp_path, arguments, message):
    row = {"text": "a", "topic": "x", "blank": "", "tags": ["x", "y"], "group": 0.5}
    with pytest.raises(UserError, match=message):
        read_prompts(write_rows(tmp_path, [row]), **arguments)
