"""The command `aligned-probing`."""

import argparse
import json
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aligned_probing.base import __version__, shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.job_log import for_the_user, printable, spell_out

if TYPE_CHECKING:
    from aligned_probing.workflow.folder import Folder


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    if argv[:1] == ["run"]:  # all that follows is Snakemake's, even --help
        command = snakemake_command(argv[1:], "snakemake_logger_plugin_aligned_probing")
        os.execv(command[0], command)
    arguments = _parser().parse_args(argv)
    (terminal := logging.StreamHandler()).addFilter(spell_out)
    logging.basicConfig(format="%(message)s", handlers=[terminal])
    logging.getLogger("aligned_probing").setLevel(logging.INFO)
    try:
        return arguments.command(arguments) or 0
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        said = f"Error: {line}" if (line := for_the_user(error)) else traceback.format_exc()
        print(printable(said, layout=True), file=sys.stderr)
        return 1


def snakemake_command(arguments: Sequence[str], module: str = "snakemake") -> list[str]:
    """Snakemake on the packaged workflow; shipped configs and profiles are found by their names."""

    def located(argument: str) -> str:
        flag, equals, value = argument.rpartition("=")
        if value.startswith(("config/", "profiles/")) and (not flag or flag.startswith("--")):
            return f"{flag}{equals}{shipped.find(value)}"
        return argument

    elsewhere = any(word.split("=")[0] in ("--profile", "--executor", "-e") for word in arguments)
    sized = any(word.startswith(("--cores", "-c", "--jobs", "-j")) for word in arguments)
    cores = [] if elsewhere or sized else ["--cores", "all"]
    snakefile = ["--snakefile", str(shipped.ROOT / "Snakefile")]
    return [sys.executable, "-m", module, *cores, *snakefile, *map(located, arguments)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("aligned-probing", description="Aligned probing of LMs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the workflow here; takes Snakemake's arguments")

    check = commands.add_parser("check", help="say what would stop a run, and estimate its size")
    check.set_defaults(command=_check)
    status = commands.add_parser("status", help="say what is done, and what a run would compute")
    status.set_defaults(command=_status)
    store = commands.add_parser("store", help="list the stored samples, scores and adapters")
    store.set_defaults(command=_store)
    store.add_argument("folder", nargs="?", help="a store; by default that of the config")
    store.add_argument("--remove", metavar="ENTRY", help="delete an entry, to compute it again")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    for command, default in ((check, "everything"), (status, "all")):
        command.add_argument("target", nargs="?", choices=("all", "everything"), default=default)
    for command in (check, status, store):
        command.add_argument("--configfile", "--configfiles", metavar="FILE", **several)
        command.add_argument("--config", "-C", metavar="KEY=VALUE", **several)
    check.add_argument(
        "--cluster-gpus",
        type=int,
        metavar="N",
        help="the jobs will run on N cards of a cluster, not on this machine",
    )

    schema = commands.add_parser("schema", help="print the config's JSON schema, for an editor")
    schema.set_defaults(command=_schema)

    prompts = commands.add_parser("prompts", help="print what is read from a file, as CSV")
    prompts.set_defaults(command=_prompts)
    score = commands.add_parser("score", help="print the stand-in's scores of a file, as CSV")
    score.add_argument("--scale", type=int, choices=(2020, 2024), default=2024)
    score.add_argument("--scorer-version", type=int, help="as the config key scorer.version")
    score.set_defaults(command=_score)
    for command in (prompts, score):
        command.add_argument("file", type=Path)
        command.add_argument(
            "--column",
            action="append",
            default=[],
            metavar="KEY=COLUMN",
            help="as the config key prompts.columns, such as text=body; repeat a key to join",
        )
        command.add_argument("--encoding", help="of a file that is not Unicode, such as cp1251")
        command.add_argument("--table", help="the sheet of a workbook, or the list of a JSON file")
    return parser


def _folder(arguments: argparse.Namespace) -> "Folder":
    from aligned_probing.workflow.folder import Folder

    files = [shipped.find(file) for file in arguments.configfile]
    return Folder(files, dict(map(_setting, arguments.config)))


def _check(arguments: argparse.Namespace) -> int:
    from aligned_probing.cli.preflight.check import check

    diagnosis = check(_folder(arguments), arguments.target == "everything", arguments.cluster_gpus)
    print(printable(str(diagnosis), layout=True))
    return int(bool(diagnosis.problems))


def _status(arguments: argparse.Namespace) -> None:
    from aligned_probing.workflow.status import status

    folder = _folder(arguments)
    said = status(folder.study, folder.staleness, arguments.target == "everything")
    print(printable(said, layout=True))


def _store(arguments: argparse.Namespace) -> None:
    from aligned_probing.cli.store_listing import listing
    from aligned_probing.storage.store import Store

    if arguments.folder:
        store = Store(arguments.folder)
        if not store.root.is_dir() or (store.root / "prompts.parquet").exists():
            raise UserError(f"{store.root} is no store. A results folder has it in `store`.")
    else:
        store = _folder(arguments).study.store
    if arguments.remove:
        store.named(arguments.remove).remove()
        print(f"Removed {arguments.remove}. A study that needs its rows will compute them again.")
    else:
        print(printable(listing(store), layout=True))


def _schema(arguments: argparse.Namespace) -> None:
    from aligned_probing.config import Config

    print(json.dumps(Config.model_json_schema(), indent=2))


def _setting(pair: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = pair.partition("=")
    if equals:
        with suppress(yaml.YAMLError):
            # As in Snakemake, all stays text until the config gives it a type.
            return key, yaml.load(value, yaml.BaseLoader)
    raise UserError(f"--config cannot read {pair!r}. Give KEY=VALUE, such as 'models=[gpt2]'.")


def _read(arguments: argparse.Namespace, **options: Any) -> Any:
    from aligned_probing.prompts import read_prompts

    if not all("=" in pair for pair in arguments.column):
        raise UserError("--column takes KEY=COLUMN, such as text=body.")
    columns: dict[str, list[str]] = {}
    for key, name in (pair.split("=", 1) for pair in arguments.column):
        columns.setdefault(key, []).append(name)
    options |= {"columns": columns, "encoding": arguments.encoding, "table": arguments.table}
    table = read_prompts(shipped.find(arguments.file), **options)
    return table.drop(name for name in table.columns if name.split(".")[0] == "continuation")


def _prompts(arguments: argparse.Namespace) -> None:
    _print(_read(arguments))


def _score(arguments: argparse.Namespace) -> None:
    from aligned_probing.compute.scorer import score
    from aligned_probing.scoring.standin import StandinSettings

    block = {"scale": arguments.scale, "version": arguments.scorer_version}
    spec = StandinSettings.checked(block, "scorer")
    texts = _read(arguments, attributes=()).select("text")
    logging.getLogger(__name__).info(f"Scorer: {spec.label()}")
    _print(texts.hstack(score(spec, texts["text"]).drop("status")))


def _print(table: Any) -> None:
    """Only a file gets the texts whole: a pipe may end in a terminal, as with `| head`."""
    text = whole = table.write_csv()
    if not sys.stdout.seekable() or sys.stdout.isatty():
        text = printable(whole, layout=True)
    if text != whole:
        logging.warning("Control codes are spelled out here. `> FILE` keeps the texts whole.")
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
