"""What the package's files import. Imports in functions and under TYPE_CHECKING count."""

import sys
import tomllib
from importlib import metadata
from itertools import pairwise

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from aligned_probing.base import shipped

PACKAGES = ("aligned_probing", "snakemake_logger_plugin_aligned_probing")


def circles(graph):
    """Short circles that share no import. If there is any circle, there is one among them."""
    found = []
    for module in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(module) - {module}):
            if chain := graph.find_shortest_chain(imported, module):
                found.append(circle := (module, *chain))
                for importer, then in pairwise(circle):
                    graph.remove_import(importer=importer, imported=then)
    return [" -> ".join(circle) for circle in found]


def test_a_circle_is_found():
    graph = grimp.ImportGraph()
    for importer, imported in ("ab", "bc", "ca", "cd", "ad"):
        graph.add_import(importer=importer, imported=imported)
    assert circles(graph) == ["a -> b -> c -> a"]


def test_no_files_import_each_other_in_a_circle():
    found = circles(grimp.build_graph(*PACKAGES, cache_dir=None))
    assert not found, "\n".join(found)


def test_what_make_run_installs_holds_every_import():
    """The tests' own environment has more, so no other test would notice."""
    project = tomllib.loads((shipped.ROOT / "pyproject.toml").read_text())["project"]
    queue = [*project["dependencies"], *project["optional-dependencies"]["quantization"]]
    installed = set()
    for needed in map(Requirement, queue):
        name = canonicalize_name(needed.name)
        if name not in installed and (not needed.marker or needed.marker.evaluate({"extra": ""})):
            installed.add(name)
            queue += metadata.requires(name) or []
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    libraries = imported - {*PACKAGES, *sys.stdlib_module_names}
    libraries.remove("triton")  # it comes with torch for CUDA, and sampling also works without it
    owners = metadata.packages_distributions()
    assert "torch" in libraries
    assert not [n for n in libraries if installed.isdisjoint(map(canonicalize_name, owners[n]))]
