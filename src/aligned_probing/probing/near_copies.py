"""Groups prompts that are near-copies, as a probe would recall their labels from each other.

Runs of words that many prompts hold are a template or an instruction, and are set aside. Each other
word weighs by its rarity, and two prompts are near-copies if the words that they share clearly
outweigh the rest. Only pairs that MinHash proposes are compared, so time grows with the words.

Shapes: R distinct prompts, T words of a batch of them, V distinct words.
"""

from __future__ import annotations

import logging
import zlib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.base import conversations

if TYPE_CHECKING:
    from scipy.sparse import csr_array

log = logging.getLogger(__name__)

BANDS = 32  # of two hashes each; a pair that shares half its weight agrees on one in four
BATCH = 2000  # prompts, so that a long instruction is never held for all of them in several arrays
LARGEST_SHARE = 0.1  # of the prompts; a text that more of them share is always a template
SMALLEST_PART = 3  # words; fewer only fill a template's slot
UNIT = 1000  # weights are whole numbers, so that every machine finds the same groups
# These scripts put no spaces between words, so pairs of characters stand for them.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
WORD = rf"[{UNSPACED}&&\w]\p{{M}}*|[\w--{UNSPACED}]+|\p{{So}}"  # the last are emoji
MIX = np.uint64(0x9E3779B97F4A7C15)


class Words(NamedTuple):
    """A batch of prompts, word by word."""

    row: np.ndarray  # (T,)
    code: np.ndarray  # (T,)
    unspaced: np.ndarray  # (T,)


def grouped(prompts: pl.DataFrame) -> pl.DataFrame:
    """The table with near-copies in one `group`, or as it is if that joins nothing.

    It has `prompt_id` and `text`, and may have `messages` and `group`. Groups that hold near-copies
    of each other become one, under the first of their names. A lone prompt's name is its id.
    Where that would tie most prompts together, the groups stay, and `family` marks the near-copies.
    """
    if len(prompts) < 2:
        return prompts
    distinct = prompts.unique("prompt_id").sort("prompt_id")
    families = pl.Series(_families(whole_texts(distinct), by_parts="group" not in prompts))
    ids = prompts["prompt_id"]
    given = prompts.get_column("group", default=ids).fill_null(ids)
    groups = _joined(given, family := ids.replace_strict(distinct["prompt_id"], families))
    if groups.n_unique() == given.n_unique():
        return prompts
    before, after = (side.unique_counts().to_numpy().max() for side in (given, groups))
    if "group" in prompts and after > max(len(ids) / 2, 2 * before):
        return prompts.with_columns(family=family)
    log.info(f"With near-copies together, {len(ids):,} prompts are {groups.n_unique():,} groups.")
    return prompts.with_columns(group=groups)


def whole_texts(prompts: pl.DataFrame, pooled: bool = False) -> pl.Series:
    """Each prompt's text; for a conversation, that of its tools, messages and calls.

    With `pooled`, only what its states are pooled over: all from the user's last message on.
    """
    if "messages" not in prompts:
        return prompts["text"]

    def whole(turns: list[conversations.Message]) -> str:
        if pooled:
            turns = turns[max(n for n, turn in enumerate(turns) if turn["role"] == "user") :]
        said = (conversations.with_calls(t["content"], t.get("tool_calls", ())) for t in turns)
        tools = () if pooled else turns[0].get("tools", ())
        return "\n".join([*map(conversations.to_json, tools), *said])

    rows = prompts["text", "messages"].iter_rows()
    texts = [whole(conversations.from_columns(text, chat)) if chat else text for text, chat in rows]
    return pl.Series(texts, dtype=pl.String)


def _joined(names: pl.Series, families: pl.Series) -> pl.Series:
    """For each row, the first of the names that a chain of families ties to its own."""
    own = names.rank("dense").to_numpy() - 1
    parts = _components(np.column_stack([own, len(own) + families.to_numpy()]), 2 * len(own))[own]
    return pl.DataFrame({"name": names, "part": parts}).select(pl.min("name").over("part"))["name"]


def _components(links: np.ndarray, nodes: int) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(links)), tuple(links.T)), (nodes, nodes))
    return csgraph.connected_components(graph, directed=False)[1]


def _families(texts: pl.Series, by_parts: bool) -> np.ndarray:
    """For each text, the row of the first among it and its near-copies.

    Without `by_parts`, the user has said which part of a prompt makes it what it is.
    """
    rows = len(texts)
    # With p requests in w wordings, p >= 2w, a wording is in `many` prompts and a request is not.
    many, most = (2 * rows) ** 0.5, rows * LARGEST_SHARE
    batches, holders = counted(texts)

    def pairs(frames: pl.Expr) -> np.ndarray:
        return _close_pairs(_own_words(batches, rows, holders.filter(frames)["run"]), many)

    assembled = [_by_rarest_part(batches, holders, many)] if by_parts else []
    first = _chained(np.vstack([*assembled, pairs(pl.col("len") >= many)]), rows, many)
    if most < many:
        return first
    # What was taken for a template may be one prompt in very many wordings, if it is one of many.
    links = np.vstack([np.column_stack([np.arange(rows), first]), pairs(pl.col("len") > most)])
    _, start, part, sizes = np.unique(_components(links, rows), True, True, True)
    return np.where(sizes[part] <= most, start[part], first)


def counted(texts: pl.Series) -> tuple[list[Words], pl.DataFrame]:
    """The texts' words; and, sorted, each `run` that several hold, with their number as `len`."""
    batches = [_words(texts.slice(start, BATCH), start) for start in range(0, len(texts), BATCH)]
    holders = pl.concat(map(_holders, batches)).group_by("run").sum()
    return batches, holders.filter(pl.col("len") > 1).sort("run")


def commonness(words: Words, holders: pl.DataFrame) -> pl.DataFrame:
    """For each word: its `row`, the commonest `run` that it lies in, and that run's `len`."""
    runs, known = _runs(words), np.append(holders["run"].to_numpy(), np.uint64(0))
    place = np.searchsorted(known[:-1], runs)
    counts = np.where(known[place] == runs, np.append(holders["len"].to_numpy(), 1)[place], 1)
    best = counts.argmax(0), np.arange(len(words.row))
    return pl.DataFrame({"row": words.row, "run": runs[best], "len": counts[best]})


def _by_rarest_part(batches: list[Words], holders: pl.DataFrame, many: float) -> np.ndarray:
    """Pairs of rows that are put together from shared parts, and have the same rarest one.

    So requests are found among wordings that are too many to be set aside as templates.
    """
    held, run = pl.col("len"), pl.col("run")
    rarest = held.filter(held > 1).min()
    size, unshared = (held == rarest).sum(), (held == 1).sum()
    others = held.is_between(rarest, many, "none").sum()  # words of a commoner part
    assembled = (pl.min_horizontal(size, others) >= SMALLEST_PART) & (size > unshared)
    # One run can be shared by chance, so it takes two that follow each other.
    marks = (held == rarest) & (held.shift() == rarest) & (run != run.shift())
    found = pl.concat(
        commonness(words, holders)
        .with_columns(before=run.shift())
        .filter((assembled & marks).over("row"))
        for words in batches
    )
    pairs = found.sort("len", "row").select(pl.min("row").over("before", "run"), other="row")
    return pairs.unique(maintain_order=True).to_numpy()


def _chained(pairs: np.ndarray, rows: int, longest: float) -> np.ndarray:
    """Each row's first relative. A chain that would grow too long breaks at the latest pairs."""
    parent, size = list(range(rows)), [1] * rows

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for pair in map(np.ndarray.tolist, pairs):
        first, second = sorted(map(root, pair))
        if first != second and size[first] + size[second] <= longest:
            parent[second] = first
            size[first] += size[second]
    return np.array(list(map(root, range(rows))))


def _words(texts: pl.Series, start: int) -> Words:
    plain = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"['’\p{Cf}]", "")
    lists = plain.str.extract_all(WORD)
    words = lists.filter(lists.list.len() > 0).explode().drop_nulls()
    known = words.unique()
    place = words.cast(pl.Enum(known)).to_physical().to_numpy()
    codes = np.array([zlib.crc32(word.encode()) for word in known], np.uint32)
    row = np.arange(start, start + len(texts), dtype=np.int32).repeat(lists.list.len().to_numpy())
    return Words(row, codes[place], known.str.contains(UNSPACED).to_numpy()[place])


def _runs(words: Words) -> np.ndarray:
    """Hashes of the three runs of three that each word lies in, (3, T). Blanks pad each prompt."""
    place = np.arange(len(words.row)) + 2 * (1 + words.row - words.row[:1])
    padded = np.zeros(place.max(initial=0) + 3, np.uint64)
    padded[place] = words.code
    runs = mixed(mixed(padded[:-2], padded[1:-1]), padded[2:])
    return np.stack([runs[place - back] for back in range(3)])


def mixed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = (first * MIX + second) * MIX
    return both ^ (both >> np.uint64(32))


def _holders(words: Words) -> pl.DataFrame:
    """Each `run`, and as `len` how many prompts hold it."""
    held = pl.DataFrame({"run": _runs(words).ravel(), "row": np.tile(words.row, 3)})
    return held.unique().group_by("run").len()


def _own_words(batches: list[Words], rows: int, frames: pl.Series) -> csr_array:
    """Which words each prompt holds outside the runs in `frames`, (R, V)."""
    from scipy.sparse import csr_array

    parts = []
    for words in batches:
        framed = pl.Series(_runs(words).ravel()).is_in(frames.implode()).to_numpy()
        own = ~framed.reshape(3, -1).max(0)
        character, code = own & words.unspaced, words.code.astype(np.uint64)
        pairs = np.flatnonzero(character[:-1] & character[1:] & (np.diff(words.row) == 0))
        own[pairs + 1], own[pairs] = False, True
        code[pairs] = mixed(code[pairs], code[pairs + 1])
        parts.append(pl.DataFrame({"row": words.row[own], "word": code[own]}).unique())
    row, word = pl.concat(parts).with_columns(pl.col("word").rank("dense") - 1)
    ends = row.to_numpy(), word.to_numpy()
    return csr_array((np.ones(len(row), bool), ends), (rows, word.n_unique()))


def _close_pairs(held: csr_array, many: float) -> np.ndarray:
    """The rows of near-copies, (pairs, 2), the closest first."""
    rows = held.shape[0]
    weights = np.ceil(UNIT * np.log((rows + 1) / held.sum(0))).astype(np.int64)
    totals, candidates = held @ weights, _candidates(held, weights)
    shared = np.zeros(len(candidates), np.int64)
    for start in range(0, len(candidates), BATCH):
        left, right = candidates[start : start + BATCH].T
        shared[start : start + BATCH] = held[left].multiply(held[right]) @ weights
    differing = totals[candidates].sum(1) - 2 * shared
    # The margin is a word that `many` hold. Prompts that fill a template's slots share less.
    close = shared - differing >= UNIT * np.log((rows + 1) / many)
    order = np.argsort(differing[close] / shared[close], kind="stable")
    return candidates[close][order]


def _candidates(held: csr_array, weights: np.ndarray) -> np.ndarray:
    """Pairs of rows, (pairs, 2): neighbours among those that agree on a band of hashes."""
    (rows,), random = np.nonzero(np.diff(held.indptr)), np.random.default_rng(0)

    def min_hash() -> np.ndarray:
        """Two prompts get the same with a chance that is the shared part of their words' weight."""
        arrivals = random.exponential(size=len(weights)) / weights
        return np.minimum.reduceat(arrivals[held.indices], held.indptr[rows])

    found, count = [], held.shape[0]
    for _ in range(BANDS):
        band = np.stack([min_hash(), min_hash()])
        order = np.lexsort((random.random(len(rows)), *band))
        agree = (np.diff(band[:, order]) == 0).all(0)
        left, right = rows[order[:-1][agree]], rows[order[1:][agree]]
        found.append(np.minimum(left, right) * count + np.maximum(left, right))
    return np.column_stack(np.divmod(np.unique(np.concatenate(found)), count))
