"""The manual against the code, and its links against each other."""

import inspect
import re

import pytest
import yaml

import aligned_probing as ap
from aligned_probing import prompts
from aligned_probing.base import shipped
from aligned_probing.config import Config

DOCS = shipped.ROOT / "docs"
PAGES = [shipped.ROOT / "README.md", shipped.ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
SCHEMA = Config.model_json_schema()


def keys_of(node, path=""):
    """Each dotted key below a node of the schema, with its default."""
    if "$ref" in node:
        node = SCHEMA["$defs"][node["$ref"].rpartition("/")[2]]
    for name, child in node.get("properties", {}).items():
        yield path + name, child.get("default")
        if name != "other_scorers":  # its entries have the keys of `scorer`
            yield from keys_of(child, f"{path}{name}.")
    for child in (*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
        if child:
            yield from keys_of(child, path)
    if isinstance(entry := node.get("additionalProperties"), dict):
        yield from keys_of(entry, f"{path}NAME.")


def documented_keys():
    """Each key in the tables of config.md, with the default that it is given there, if any.

    A row begins with a key. If that is a block, the row goes on to name the keys inside it.
    """
    blocks = {key.rpartition(".")[0] for key, _ in keys_of(SCHEMA)}
    for first, rest in re.findall(
        r"^\| (\[?`.*?) \|(.*)\|$", (DOCS / "config.md").read_text(), re.M
    ):
        key, *others = re.findall(r"`([\w.]+)`", first)
        yield from ((other, None) for other in others)
        if key in blocks:
            for name, default in re.findall(r"`(\w+)`(?: \((.*?)\))?", rest):
                yield f"{key}.{name}", default
        else:
            literal = re.match(r" `([^`]*)` \|", rest)
            yield key, literal and literal[1]


def test_the_config_page_names_every_key_and_no_other():
    known = {key for key, _ in keys_of(SCHEMA)}
    blocks = {key.rpartition(".")[0].removesuffix(".NAME") for key in known}
    assert {key for key, _ in documented_keys()} == known - blocks


def test_the_config_page_gives_the_schemas_defaults():
    # Where the schema has none, the code that reads the key decides.
    defaults = {key: value for key, value in keys_of(SCHEMA) if value is not None}
    defaults["scorer.kind"] = SCHEMA["properties"]["scorer"]["default"]["kind"]
    shown = {key: yaml.safe_load(text) for key, text in documented_keys() if text}
    for key in defaults.keys() & shown.keys():
        assert shown[key] == defaults[key], key


def test_the_config_page_names_every_shipped_study():
    section = (DOCS / "config.md").read_text().partition("## Shipped configs")[2]
    studies = {path.stem for path in (shipped.ROOT / "config").glob("*.yaml")} - {"models"}
    assert set(re.findall(r"`(\w+)`", section)) == studies


def test_the_python_page_names_the_whole_interface_and_no_more():
    page = (DOCS / "python.md").read_text()
    assert set(re.findall(r"\bap\.(\w+)", page)) == set(ap.__all__)
    assert set(prompts.__all__) <= set(re.findall(r"`(\w+)`", page))


def test_the_python_page_gives_the_true_signatures():
    page = (DOCS / "python.md").read_text()
    shown = re.findall(r"`ap\.([a-z_]+)\(([^`]*)\)`", page)
    assert shown
    for name, parameters in shown:
        written = inspect.signature(eval(f"lambda {parameters}: None")).parameters.values()
        true = inspect.signature(getattr(ap, name)).parameters.values()
        assert list(written) == [each.replace(annotation=each.empty) for each in true], name


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        words = re.sub(r"\]\(.*?\)", "", heading).lower()
        yield re.sub(r"[^\w -]", "", words).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
