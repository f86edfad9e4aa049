import shutil
import subprocess
from pathlib import Path

import matplotlib as mpl
import pytest
from fake_results import FakeResults
from matplotlib.image import imread

from aligned_probing.figures import style

pytestmark = pytest.mark.filterwarnings("error")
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
