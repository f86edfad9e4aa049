import os
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from aligned_probing.storage import store
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.store import Store


def entry_in(folder):
    return Store(folder).entry("scores", {"a": 1}, "label")


def rows(value, ids="ab"):
    return pl.DataFrame({"id": list(ids), "value": value})


def write(folder, number):
    for _ in range(20):
        entry_in(folder).add(rows(number), {})
    return Decisions(folder / "memory").settle("question", lambda: number)


def test_writers_at_once_lose_nothing_and_agree_on_one_answer(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(write, [tmp_path] * 3, (1, 2, 3)))
    values = [chunk.rows["value"][0] for chunk in entry_in(tmp_path).find()]
    assert sorted(values) == [1] * 20 + [2] * 20 + [3] * 20
    assert len(set(answers)) == 1 and not list(tmp_path.rglob(".*"))


def test_the_second_to_decide_takes_the_firsts_answer(tmp_path):
    decisions = Decisions(tmp_path)
    assert (
        decisions.settle("q", lambda: decisions.settle("q", lambda: "first") and "second")
        == "first"
    )


def test_chunks_come_in_the_order_of_writing_whatever_their_times(tmp_path):
    entry = entry_in(tmp_path)
    for number in range(12):
        entry.add(rows(number, "abc"), {})
        os.utime(entry.paths()[-1], (100 - number, 100 - number))
    found = list(entry.find(pl.Series("id", ["b", "z"])))
    assert [chunk.rows.rows() for chunk in found] == [[("b", number)] for number in range(12)]


def test_rows_are_saved_in_time_and_on_an_error(tmp_path, monkeypatch):
    now, entry = [0.0], entry_in(tmp_path)
    monkeypatch.setattr(store.time, "monotonic", lambda: now[0])
    with pytest.raises(KeyboardInterrupt), entry.adding(dict) as add:
        for second in range(100):
            now[0] = second
            add(rows(second, "a"))
            assert second - sum(record["rows"] for record in entry.records()) <= 30
        raise KeyboardInterrupt
    assert len(entry.paths()) < 10
    assert pl.concat(chunk.rows for chunk in entry.find())["value"].to_list() == list(range(100))
