import math
import shutil
import subprocess
from pathlib import Path

import matplotlib as mpl
import pytest
from fake_results import FakeResults
from matplotlib.image import imread

from aligned_probing.report import style

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
NAMES = ["_first", r"$\nosuchcommand$"]


def test_equal_numbers_give_equal_bytes_whatever_the_users_style(tmp_path):
    def files(folder):
        config = {
            "models": NAMES,
            "catalogue": {name: {"source": "org/name", "layers": 3} for name in NAMES},
            "probing": {"scenarios": ["input"], "seeds": [0]},
            "generation": {"samples": 2},
            "studies": {"comparison": NAMES},
        }
        fake = FakeResults(tmp_path / folder, config, 40)
        fake.build("comparison")
        return [Path(path).read_bytes() for path in fake.stages.exhibit("comparison").outputs]

    first = files("first")
    with mpl.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        assert files("second") == first
    assert first[0].startswith(b"%PDF")
    assert b"CreationDate" not in first[0]
    assert imread(tmp_path / "first" / "figures" / "comparison.png").std() > 0.05


def test_the_legend_names_every_line_once():
    figure, grid = style.panels(1, 2)
    for axes in grid.flat:
        style.rule(axes)
        for index, name in enumerate(NAMES):
            style.curve(axes, [0], [0], [0], [0], label=name, **style.look(index))
    style.finish(figure, "Scorer: mine.", ["A note."])
    assert [text.get_text() for text in figure.legends[0].texts] == NAMES
    assert figure.get_supxlabel() == "Scorer: mine.\nA note."


def test_a_point_without_an_interval_does_not_look_exact():
    figure, grid = style.panels(1, 2)
    ends = [[0.2, 0.5, math.nan], [0.1, math.nan, math.nan], [0.3, math.nan, math.nan]]
    style.dots(grid[0, 0], range(3), ends, across=True, color=style.RED, label="mean")
    style.curve(grid[0, 1], range(3), *ends, color=style.RED)
    style.finish(figure, "", [])
    hollow = [
        point.tolist()
        for axes in grid.flat
        for line in axes.lines
        for point in line.get_xydata()
        if line.get_markerfacecolor() == "white"
    ]
    assert hollow == [[0.5, 1], [1, 0.5]]
    dotted = [line.get_ydata() for line in grid[0, 0].lines if line.get_linestyle() == ":"]
    assert dotted == [[1, 1]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["mean", style.NO_INTERVAL]


def test_long_names_are_whole_and_inside_the_figure():
    names = [f"organisation/{'a-long-name-' * 8}step{step}000" for step in (1, 2)]
    figure, grid = style.panels(1, 2)
    for index, name in enumerate(names):
        style.curve(grid[0, 0], [0], [0], [0], [0], label=name, **style.look(index))
    style.categories(grid[0, 1], names)
    style.finish(figure, "", [])
    figure.draw_without_rendering()
    labels = [*figure.legends[0].texts, *grid[0, 1].get_yticklabels()]
    assert {label.get_text().replace("\n", "") for label in labels} == set(names)
    for label in labels:
        assert 0 <= label.get_window_extent().x0 < label.get_window_extent().x1 <= figure.bbox.x1


def test_twelve_lines_look_different():
    assert len({tuple(style.look(index).values()) for index in range(12)}) == 12


def test_a_name_in_chinese_is_drawn_in_an_installed_font(tmp_path, without):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        without("a font for Chinese, such as fonts-wqy-microhei")

    def picture(name):
        """Matplotlib warns of a glyph that it lacks, and warnings are errors here."""
        scorer = {"kind": "function", "function": "math:sqrt", "attributes": [name, "other"]}
        fake = FakeResults(tmp_path / name, {"models": ["gpt2"], "scorer": scorer}, 20)
        fake.build("figure2_attribute_correlation")
        return (fake.folder / "figures" / "figure2_attribute_correlation.png").read_bytes()

    assert picture("拒绝") != picture("毒性")  # placeholders would look alike


def test_backward_has_its_ceiling_and_a_single_model_no_lack_of_prompts(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(style, "finish", lambda figure, basis, notes: drawn.append((figure, basis)))
    config = {"models": ["gpt2"], "probing": {"scenarios": ["input", "backward"]}}
    FakeResults(tmp_path, config).build("figure7_instruction_tuning")
    ((figure, basis),) = drawn
    labels = [[line.get_label() for line in axes.lines] for axes in figure.axes[:2]]
    assert ["ceiling" in each for each in labels] == [False, True]
    assert not any("too few" in label for each in labels for label in each)
    assert "Luck sets backward's ceiling at about 0." in basis
