"""Notes the modules, files and libraries that a scorer function reads, so that an edit is noticed.

*Reads* map a path, `library NAME` or `the list of PATTERN` to a hash or a version. None stands for
an absent file.
"""

import ast
import glob
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from aligned_probing.base.errors import UserError
from aligned_probing.storage import digest
from aligned_probing.storage.fingerprint import fingerprint, without_notes

Reads = dict[str, str | None]
LIBRARY, LISTING = "library ", "the list of "
FILE_NAME = re.compile(r"[\w./-]+\.[a-z]{2,11}")
DEEPEST = 4  # parts of a path that the code spells out one by one
INSTALLED = {"site-packages", "dist-packages"}
SYSTEM = ("/dev", "/proc", "/sys", "/etc", "/run/secrets", "/usr/lib", "/usr/share", "~/.netrc")
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
SAVING = ("write_", "sink_", "save", "to_parquet", "to_feather")
EVENTS = {"open", "os.rename", "sqlite3.connect", "os.listdir", "os.scandir", "glob.glob/2"}
EVENTS |= {"pathlib.Path.glob", "pathlib.Path.rglob"}
LISTERS = ("os", "glob", "pathlib")
PACKAGE = Path(__file__).parents[1]

_watches: dict[tuple[str, Path], "Watch"] = {}
_active: list["Watch"] = []
_hashing = threading.local()


def state(name: str) -> str | None:
    """What one of the reads is like now."""
    with suppress(UserError, OSError, metadata.PackageNotFoundError):
        if os.path.isfile(name) or os.path.isdir(name):
            return fingerprint(Path(name), without_notes)
        if name.startswith(LIBRARY):
            return metadata.version(name.removeprefix(LIBRARY))
        if name.startswith(LISTING):
            return _listed(name.removeprefix(LISTING))
    return None


def _listed(pattern: str) -> str:
    """Without Python's own files, which come and go."""
    return digest(sorted(p for p in glob.glob(pattern, recursive=True) if "__pycache__" not in p))


def watch_of(module: str, source: Path | None) -> "Watch":
    """One for as long as the module stays imported, since it reads some files only once."""
    watch = _watches.get((module, Path.cwd()))
    if not watch or module not in sys.modules or watch.changed():
        if watch:
            watch.forget_modules()
        watch = _watches[module, Path.cwd()] = Watch(module, source)
    return watch


class Watch:
    """`source` is the module's own file, which is in the scorer's key and so is no read."""

    def __init__(self, module: str, source: Path | None) -> None:
        self.module, self.source, self.root = module, source and source.absolute(), Path.cwd()
        self.own: set[str] = set()  # files that it reads and then writes, such as a cache
        self._seen: Reads = {}
        self._written: set[str] = set()
        self._named: set[str] = set()  # in its code, and not seen being opened
        self._saves = False  # whether its code calls such methods as write unseen, in C or Rust
        self._unparsed: list[Path] = []
        self._imports = {module}  # by the user's code; one inside a function may be yet to happen
        depth = module.count(".") + bool(source and source.stem == "__init__")
        # The user's own, even where it is installed.
        self._package = self.source and [self.source, *self.source.parents][depth]
        caches = [os.environ.get(key) for key in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE")]
        others = [*SYSTEM, "~/.cache", sysconfig.get_path("stdlib"), *filter(None, caches)]
        paths = (Path(os.path.expanduser(other)).absolute() for other in others)
        self._others = [path for path in paths if not self.root.is_relative_to(path)]

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Around the function's import, and around each call."""
        _listen()
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            self._follow_imports()
        if self._saves or self._written:  # what it writes may also join a folder that it lists
            own = self._named.intersection(self.changed())
            self.own |= {name for name in own if self._saves or name.startswith(LISTING)}

    def reads(self) -> Reads:
        scratch = {name for name in self._written if not os.path.exists(name)}
        left_out = {*self.own, *scratch, self.source and self._name(self.source)}
        return {name: mark for name, mark in self._seen.items() if name not in left_out}

    def changed(self) -> list[str]:
        """The reads that are no longer as they were when they were first read."""
        return [name for name, mark in self.reads().items() if state(name) != mark]

    def forget_modules(self) -> None:
        """Have the user's modules imported anew. A job's process never lives to need that."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and name != "__main__" and self._name(Path(file)) in self._seen:
                del sys.modules[name]

    def notice(self, file: Any, flags: int) -> None:
        path = Path(os.path.abspath(os.fsdecode(file)))
        if not self._is_users(path):
            return
        writing = bool(flags & WRITING)
        if path.parent.name == "__pycache__":
            if not writing and path.suffix == ".pyc":
                self._read(Path(source_from_cache(str(path))))
                # Python trusts a .pyc whose source has the same size and second. Now it compiles.
                raise FileNotFoundError(path)
        elif flags & WRITING == os.O_RDWR:  # as "r+", after which it may or may not write
            self._saves = True
            self._read(path, opened=False)
            self._named.add(self._name(path))
        elif writing:
            self._written.add(name := self._name(path))
            if self._seen.pop(name, None):
                self.own.add(name)
        elif not path.is_dir():
            self._read(path)

    def notice_listing(self, pattern: str, caller: FrameType | None) -> None:
        """Only the user's own code counts: imports and libraries list folders all the time."""
        while caller and caller.f_globals.get("__name__", "").partition(".")[0] in LISTERS:
            caller = caller.f_back
        file = caller.f_code.co_filename if caller else ""
        if os.path.isfile(file) and self._is_users(Path(file).absolute()):
            name = LISTING + self._name(Path(os.path.abspath(pattern)))
            if name not in self._seen:
                self._seen[name] = state(name)
                self._named.add(name)

    def _read(self, path: Path, opened: bool = True) -> None:
        if (name := self._name(path)) not in self._seen:
            self._seen[name] = state(name)
            if not opened:
                self._named.add(name)
            if path.suffix == ".py":
                self._unparsed.append(path)
            if path.name == "config.json" and any(path.parent.glob("*.safetensors")):
                self._read(path.parent)  # a model, whose weights are opened by code in Rust
        if opened:
            self._named.discard(name)

    def _follow_imports(self) -> None:
        """A module may have been imported before, and then no file was opened."""
        while self._unparsed or self._imports & sys.modules.keys():
            while self._unparsed:
                self._parse(self._unparsed.pop())
            for module in self._imports & sys.modules.keys():
                self._imports.remove(module)
                if not (file := getattr(sys.modules[module], "__file__", None)):
                    continue
                if self._is_users(path := Path(file).absolute()):
                    self._read(path)
                elif INSTALLED.intersection(path.parts) and not path.is_relative_to(PACKAGE):
                    for library in _distributions().get(module.partition(".")[0], ()):
                        self._seen.setdefault(LIBRARY + library, state(LIBRARY + library))

    def _parse(self, path: Path) -> None:
        """Finds what no audit event tells: libraries, and files for polars or a subprocess."""
        try:
            statements = ast.parse(path.read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            return
        imported = (s for s in statements if not ast.unparse(s).startswith("if __name__ =="))
        nodes = [node for statement in imported for node in ast.walk(statement)]
        for start in {self.root, path.parent}:
            for name in _spelt(nodes, start):
                named = start / name
                # A file that is absent may be an optional one.
                awaited = FILE_NAME.fullmatch(name) and not os.path.exists(named)
                unwritten = self._name(named) not in self._written
                if (awaited or os.path.isfile(named)) and unwritten and self._is_users(named):
                    self._read(named, opened=False)
        for node in nodes:
            if isinstance(node, ast.Attribute):
                self._saves |= node.attr.startswith(SAVING)
            elif isinstance(node, ast.Import):
                self._imports.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self._imports |= {node.module, *(f"{node.module}.{a.name}" for a in node.names)}

    def _is_users(self, path: Path) -> bool:
        if path.is_relative_to(PACKAGE):
            return False
        if self._package and path.is_relative_to(self._package):
            return True
        return not (
            INSTALLED.intersection(path.parts) or any(map(path.is_relative_to, self._others))
        )

    def _name(self, path: Path) -> str:
        """Relative within the working folder, so that this can be moved."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)


def _spelt(nodes: list[ast.AST], start: Path) -> Iterator[str]:
    """Each string of the code; and each that names a file, behind the folders that it names."""
    found = (node.value for node in nodes if isinstance(node, ast.Constant))
    strings = {value for value in found if isinstance(value, str)}
    yield from strings
    folders, parts = {""}, {each for each in strings if each.strip("./")}
    for _ in range(DEEPEST):
        joined = {os.path.join(folder, each) for folder in folders for each in parts}
        yield from (path for path in joined if os.path.isfile(start / path))
        folders = {path for path in joined if os.path.isdir(start / path)}


@cache
def _distributions() -> Any:
    return metadata.packages_distributions()


@cache  # a hook cannot be removed
def _listen() -> None:
    sys.addaudithook(_hear)


def _pattern(event: str, arguments: tuple[Any, ...], caller: FrameType) -> str | None:
    """For `glob`, which matches the files that the event lists. None within a search by pattern."""
    given = os.fsdecode(arguments[0] or ".")
    if event.startswith("glob"):
        return os.path.join(arguments[2] or "", given)
    if event.startswith("pathlib"):
        return os.path.join(glob.escape(given), *["**"] * event.endswith("rglob"), arguments[1])
    module = caller.f_globals.get("__name__", "").partition(".")[0]
    searches = module in ("glob", "pathlib") and caller.f_code.co_name != "iterdir"
    return None if searches else os.path.join(glob.escape(given), "*")


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active or event not in EVENTS:
        return
    file = arguments[event == "os.rename"]
    if isinstance(file, int) or getattr(_hashing, "now", False):
        return
    _hashing.now = True
    try:
        if event in ("open", "os.rename", "sqlite3.connect"):
            _active[-1].notice(file, arguments[2] if event == "open" else os.O_WRONLY)
        elif pattern := _pattern(event, arguments, caller := sys._getframe(1)):
            _active[-1].notice_listing(pattern, caller)
    finally:
        _hashing.now = False
