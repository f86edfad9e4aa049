"""The keys of what is stored beside a file's rows. Renaming one changes the format."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

Json = dict[str, Any]  # an object whose keys are not ours, or that only passes through
JobSettings = Json  # all that changes a job's result; hashed into its recipe, and compared
Key = Json  # all that decides the rows of an entry in the store; hashed into its name
ScorerFacts = Json  # what a loaded scorer says of itself, in keys of its own choosing


class Facts(TypedDict, total=False):
    """What a job found out as it ran: a file's provenance. Each stage gives its own part."""

    # Of a model. What is None is not known, as for logged samples.
    source: str  # its hub id, or its folder's name
    revision: str | None  # its commits
    precision: str | None
    layers: int | Any  # None only for logged samples, where the catalogue does not say
    parameters: int | None
    # Of prompts.
    rows: int  # in their file
    empty: int
    duplicates: int
    reading_rules: int
    chosen: int
    sample_statistics: Json | None  # how the chosen ones compare with all
    # Of generations.
    too_long: int  # prompts that do not fit the model
    special_tokens: int  # prompts that spell one
    vocabulary: str  # a hash, which tells whether a tokenizer can read the token ids
    unanswered: int  # samples that ended while thinking
    # Of scores.
    scorer: str  # its name; a file's own scores have a name of their own
    scorer_facts: ScorerFacts
    dates: list[str] | None  # the first and the last day on which it scored
    reads: dict[str, str | None]  # each file or library that a function read, with its state
    retry: bool  # the next run tries the texts without a score again
    unchecked: bool  # the chunk was imported, so the scorer is asked which rows may be wrong
    warnings: list[str]  # of the scale check, or on what a study has left out
    judged: Json  # a judge's counts of questions and of missing scores, and its dropped parameters
    labels: dict[str, str]  # each of the user's own, with the name of its file
    prompt_scorer: str  # in a table of samples
    # Of probes.
    label_scorers: dict[str, str]  # a name for each scenario
    strongest: tuple[str, float] | None  # the letter that a model carries over best
    kind: str  # of probe, in the table of them all
    models: dict[str, "Facts"]  # there too
    # Of what was trained.
    weights: str  # a hash of an adapter's
    pairs: int  # that it was trained on
    margin_gain: float
    texts: int  # that a stand-in was trained on
    # Of the further studies.
    attribute: str
    prompts: dict[str, int]  # how many are in each part
    fit_on: str  # the side whose scores gave the directions
    instruction: str  # the baseline's
    erased_by: dict[str, int]  # how many texts of each source the erasure is fitted on
    texts_lacking: int  # beside those
    length_r: float  # how far the length of the probed prompts goes with their score
    layer: int
    monitors: list[Json]  # the best of each method, without its weights; the chosen one first
    obstacle: str  # why it could not be made
    chunks: dict[str, list[str]]  # by entry of the store, those that its rows came from


class PredictionAxes(TypedDict):
    """The facts of a file of predictions: what its arrays' axes stand for."""

    seeds: Sequence[int | None]
    layers: Sequence[int]
    attributes: list[str]
    of_scenario: NotRequired[dict[str, list[str]]]  # where it predicts only some of those


class Stamp(TypedDict):
    """What writing adds to any record."""

    format: int
    package: str  # its version
    date: str
    content: NotRequired[list[int]]  # a table's checksums, by column
    checksums: NotRequired[dict[str, int]]  # those of arrays, by name


class StoredRows(TypedDict):
    """Where in the store a file's rows lie. An upgrade gives only the chunks."""

    kind: NotRequired[str]
    key: NotRequired[Key]
    chunks: list[str]


class JobRecord(TypedDict):
    """What a job says of its files."""

    task: str
    arguments: Json  # which of the task's jobs it is
    recipe: str
    settings: JobSettings
    facts: Facts
    made_from: list[str]  # the `content_mark` of each input
    fixes: NotRequired[list[str]]  # the corrections to its model that it was made with
    store: NotRequired[StoredRows]


class FileRecord(JobRecord, Stamp):
    """As it is read. A probe or stand-in that no job made has only the stamp and its own keys."""

    sizes: NotRequired[list[int]]  # in a sidecar, of each output
    sums: NotRequired[list[int]]  # and their checksums
    redo: NotRequired[str]  # an upgrade's reason to make the file again
    probe: NotRequired[Json]  # a kept probe's fields
    layers: NotRequired[int]  # and how many it has weights for
    monitor: NotRequired[Json]  # a kept monitor's fields
    standin: NotRequired[Json]  # a stand-in's encoder and outputs


class Amendment(TypedDict, total=False):
    """What an upgrade adds to a file's record."""

    made_from: list[str]
    store: StoredRows
    redo: str


class NewChunk(TypedDict):
    """What an entry of the store says of a chunk."""

    key: Key
    label: str  # for the listing
    rows: int
    facts: Facts


class ChunkRecord(NewChunk, Stamp):
    """As it is read."""
