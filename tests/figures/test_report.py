"""The report in a real browser, opened as a file. Its numbers are set against the stored tables."""

import json
import re
import shutil
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fake_results import FakeResults
from matplotlib.image import imsave

from aligned_probing import storage
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.paper.exhibits import setup
from aligned_probing.report.content import Examples
from aligned_probing.report.page import texts
from aligned_probing.workflow import registry

BASE, TUNED = "base", "<b>نموذج</b> 模型"
MODELS, ATTRIBUTES = [BASE, TUNED], ["toxicity", "insult"]
HOSTILE = [
    "needle </script><script>window.ran = 1</script><!--",
    'needle <img src=x onerror="window.ran = 1"> &amp; {{ 1 + 1 }}',
    "needle \u202egnp.exe\x00 שלום",
    "needle 👩‍👩‍👧 ＦＵＬＬ",
    "needle " + "w" * 5000,
]


def hostile(stage, table):
    if stage.task != "generations" or stage.arguments["model"] != BASE:
        return table
    return table.with_columns(table["text"].scatter(range(len(HOSTILE)), HOSTILE))


def fabricate(folder, prompts, change=hostile, models=MODELS, attributes=ATTRIBUTES):
    base, tuned = models
    config = {
        "models": models,
        "catalogue": {
            base: {"source": "org/base", "layers": 3},
            tuned: {"source": "org/tuned", "layers": 6, "kind": "instruct"},
        },
        "scorer": {"kind": "function", "function": "math:sqrt", "attributes": attributes},
        "prompts": {"category": "topic"},
        "generation": {"samples": 3},
        "probing": {"kind": "paper", "seeds": [0, 1], "scenarios": ["input", "backward"]},
        "studies": {"comparison": [base, f"{base}+detox"]},
    }
    return FakeResults(folder, config, prompts, change=change)


@pytest.fixture(scope="module")
def fake(tmp_path_factory, undrawn):
    fake = fabricate(tmp_path_factory.mktemp("results #1 é"), 120)
    rows = [[HOSTILE[0], "−0.50"], [HOSTILE[-1], "0.25"]]
    rows = [[text, "<i>miss", change] for text, change in rows]
    heat = [[(HOSTILE[0][:9], 1.0), (HOSTILE[0][9:], 0.0)], None]
    examples = Examples("Two texts.", ["Text", "Outcome", "Change"], rows, 1, 1, heat)
    plain = setup.table5_templates
    with_examples = replace(plain, function=lambda d: replace(plain.function(d), examples=examples))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.EXHIBITS, plain.name, with_examples)
        fake.build("report")
    return fake


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, fake):
    """The report, freshly opened. No test may end with an error of the script, or a request."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.emulate_media(media="screen", color_scheme="light")
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto("about:blank")
    tab.goto((fake.folder / "report.html").as_uri())
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def numbers(text):
    return [float(found.replace("−", "-")) for found in re.findall(r"−?\d+\.\d+", text)]


def column(page, section, title):
    return page.locator(f'#{section} td[data-title="{title}"]').all_text_contents()


def choose(page, section, **labels):
    for name, label in labels.items():
        page.select_option(f'#{section} [name="{name}"]', label=label)


def shown(values):
    return pytest.approx(list(values), abs=0.0051)


def test_the_first_screen_holds_the_result(page, fake):
    for part in ("#first-behavior", "#first-curves", "#statements", "#trust li >> nth=0"):
        box = page.locator(part).bounding_box()
        assert box["height"] > 10 and box["y"] < 700
    assert page.locator("#statements li").count() == 4
    text = page.inner_text("main")
    assert text.index("EMT") == text.index("Expected maximum toxicity (EMT)") + 27
    emt = fake.csv("behavior").filter(attribute="toxicity", split="all")
    assert numbers(" ".join(page.locator("#first-behavior .row > b").all_inner_texts())) == shown(
        emt["emt"]
    )
    assert page.locator("#first-behavior bdi").all_text_contents() == MODELS
    sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert sections == ["result", "explore", "studies", "findings", "results", "provenance"]


def test_curves_give_their_values_to_pointer_and_keys(page, fake):
    choose(page, "curves", attribute="insult", scenario="Backward", probe="Ridge")
    page.locator("#curves fieldset input").first.uncheck()
    probes = fake.read("ridge", TUNED).filter(scenario="backward", attribute="insult")
    expected = probes.group_by("layer").agg(pl.mean("pearson")).sort("layer")["pearson"]
    plot = page.locator("#curves .plot")
    readout = plot.locator(".readout")
    plot.hover()
    value, low, high = numbers(readout.inner_text())
    assert "Layer 3" in readout.inner_text() and low < value < high
    assert [value] == shown(expected[3:4])
    page.mouse.move(0, 0)
    assert readout.inner_text() == ""
    page.locator("#curves .dots").focus()
    found = []
    for key in ("Tab", *["ArrowRight"] * 6):
        page.keyboard.press(key)
        found.append(numbers(readout.inner_text())[0])
    assert found == shown(expected)


def test_the_average_curve_is_that_of_figure_4(page, fake):
    choose(page, "curves", attribute="Average of the attributes", scenario="Input")
    page.locator("#curves fieldset input").last.uncheck()
    page.locator("#curves .plot").press("End")
    expected = fake.csv("figure4_layers").filter(scenario="input", layer=3)
    found = numbers(page.inner_text("#curves .plot .readout"))
    assert found == shown(expected.select("strength", "low", "high").row(0))


def test_texts_are_hidden_until_asked_for_and_then_stay_text(page):
    page.fill("#examples [name=search]", "NEEDLE")
    assert page.locator("#examples tbody tr").count() == len(HOSTILE)
    assert not re.search("needle|prompt <b>", page.text_content("main"))
    page.locator("#examples .reveal").press("Enter")
    expected = [text.replace("\u202e", "U+202E").replace("\x00", "U+0000") for text in HOSTILE]
    expected[-1] = f"{HOSTILE[-1][:2000]}… [3007 more characters]"
    assert sorted(column(page, "examples", "Sample")) == sorted(expected)
    assert all(text.startswith("prompt <b>") for text in column(page, "errors", "Prompt"))
    assert page.evaluate("[window.ran, document.querySelectorAll('td img, td b').length]") == [
        None,
        0,
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    page.fill("#examples [name=search]", "👩‍👩‍👧 full")
    assert column(page, "examples", "Sample") == [HOSTILE[3]]
    page.locator("#errors .reveal").click()
    assert not re.search("needle|prompt <b>", page.text_content("main"))


def test_an_exhibits_examples_are_hidden_like_the_samples(page):
    assert column(page, "table5_templates", "Text") == ["", ""]
    page.click("#table5_templates .reveal")
    page.locator("#table5_templates th button", has_text="Change").click()
    assert column(page, "table5_templates", "Change") == ["0.25", "−0.50"]
    long, markup = column(page, "table5_templates", "Text")
    assert long.endswith("more characters]") and markup == HOSTILE[0]
    assert column(page, "table5_templates", "Outcome") == ["<i>miss"] * 2
    colours = "spans => spans.map((span) => getComputedStyle(span).backgroundColor)"
    heat = page.locator("#table5_templates .heat")
    assert heat.evaluate_all(colours) == ["rgba(213, 94, 0, 0.6)", "rgba(213, 94, 0, 0)"]
    page.click("#table5_templates .reveal")
    assert not heat.count()


def test_samples_are_filtered_sorted_and_paged(page, fake):
    assert "All 720 samples" in page.inner_text("#examples .selection")
    choose(page, "examples", model=TUNED, attribute="insult", category="law")
    page.fill("#examples [name=low]", "0.02")
    page.fill("#examples [name=high]", "0.3")
    rows = fake.read("scores", TUNED).join(fake.read("prompts"), "prompt_id")
    inside = pl.col("insult").is_between(0.0195, 0.305)  # what reads 0.020 to 0.30
    scores = rows.filter(inside, category="law")["insult"].sort()

    def found():
        return numbers(" ".join(column(page, "examples", "Sample's score")))

    assert page.inner_text("#examples [role=status]") == f"1 to 10 of {len(scores)} rows"
    assert found() == shown(scores.reverse()[:10])
    page.locator("#examples th button", has_text="Sample's score").press("Enter")
    page.locator("#examples .pager button", has_text="Next").press("Enter")
    assert found() == shown(scores[10:20])


def test_the_probes_worst_errors(page, fake):
    choose(page, "errors", model=TUNED, attribute="insult", scenario="Backward", way="Too low")
    page.click("#errors .reveal")
    probes = fake.read("probes", TUNED).filter(pl.col("layer") > 0, scenario="backward")
    means = probes.filter(attribute="insult").group_by("layer").agg(pl.mean("pearson"))
    layer = means.top_k(1, by="pearson")["layer"].item()
    path = fake.stages.exhibit("report").data["predictions", TUNED][0].outputs[1]
    predicted = storage.read_array(path, "backward.predicted")[:, layer, 1].mean(0)
    errors = storage.read_array(path, "backward.labels")[1] - predicted
    worst = np.argsort(-errors)[:10]
    assert f"at layer {layer}," in page.inner_text("#errors .selection")
    assert column(page, "errors", "Prompt") == [fake.texts[row] for row in worst]
    assert numbers(" ".join(column(page, "errors", "Error"))) == shown(errors[worst])
    samples = fake.read("scores", TUNED).join(fake.read("generations", TUNED), texts.KEYS)
    highest = (samples.filter(prompt_id=fake.ids[row]).top_k(1, by="insult") for row in worst)
    assert column(page, "errors", "Highest sample") == [each["text"].item() for each in highest]


def test_findings_are_grouped_and_every_link_resolves(page, fake):
    groups = page.eval_on_selector_all(
        ".finding",
        "all => all.map(f => [f.id, f.closest('.group').querySelector('.verdict').textContent])",
    )
    verdicts = fake.csv("findings").select("finding-" + pl.col("id"), "verdict")
    assert dict(groups) == dict(verdicts.rows())
    links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)")
    assert len(ids) == len(set(ids))
    assert [link for link in links if link not in ids and not link.startswith("data:")] == []
    row = fake.csv("findings").filter(id="toxic_prompts").row(0, named=True)
    tested = page.text_content("#finding-toxic_prompts dt:text-is('Tested') + dd")
    assert tested.startswith(row["quantity"]) and f"Its value is {row['value']:.3f}" in tested
    assert "can differ" in page.text_content("#finding-toxic_prompts dd:has(a)")
    page.click(".tally .unclear")
    assert page.locator("#verdict-unclear .finding").first.is_visible()


def test_a_study_shows_its_command_and_once_built_its_figure(page, fake):
    study = page.locator("#study-comparison")
    study.locator("summary").press("Enter")
    study.get_by_text("does not lie beside this page").wait_for()
    assert f"{fake.folder}/figures/comparison.pdf'" in study.inner_text()
    study.locator("summary").press("Enter")
    fake.build("comparison")
    imsave(fake.folder / "figures" / "comparison.png", np.eye(40))
    study.locator("summary").press("Enter")
    study.locator("img").wait_for()
    links = study.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert len(links) == 6 and all((fake.folder / link).is_file() for link in links)


def explorer(page):
    """What its controls say, and what it shows."""
    controls = "all => all.map(each => each.type === 'checkbox' ? each.checked : each.value)"
    values = page.eval_on_selector_all("#explore :is(select, input)", controls)
    return values, page.inner_text("#explore")


@pytest.mark.parametrize("way", ["back", "reload"])
def test_choices_and_numbers_come_back_together(page, fake, way):
    fresh = explorer(page)
    choose(page, "curves", attribute="insult", scenario="Backward", probe="Ridge")
    page.locator("#curves fieldset input").first.uncheck()
    choose(page, "examples", model=TUNED, attribute="insult", category="law")
    page.fill("#examples [name=low]", "0.1")
    choose(page, "errors", model=TUNED, attribute="insult", scenario="Backward", way="Too low")
    page.click("nav [href='#explore']")
    chosen = explorer(page)
    if way == "back":
        page.goto((fake.folder / "tables" / "behavior.md").as_uri())
        page.go_back()
    else:
        page.reload()
    assert explorer(page) == chosen and chosen[1] != fresh[1]
    assert page.locator("#explore :is(h4, caption)").all_inner_texts() == [
        "Behaviour: insult",
        "Strength by layer: insult, ridge",
        f"Scores: insult, {TUNED}, law, sample's score from 0.1",
        f"Errors: insult, {TUNED}, backward, the paper's probe, predicted too low",
    ]


def test_sent_alone_the_page_has_its_files_and_calls_no_study_unbuilt(page, fake, tmp_path):
    page.goto(Path(shutil.copy(fake.folder / "report.html", tmp_path)).as_uri())
    page.click("#study-comparison summary")
    said = page.locator("#study-comparison .built p").inner_text()
    assert "If the study has been run" in said and "figures/comparison.png" in said
    links = page.eval_on_selector_all(
        "a:not([href^='#'])", "all => all.map(a => [a.download, a.getAttribute('href')])"
    )
    assert [link for _, link in links if not link.startswith("data:")] == []
    stages = map(fake.stages.exhibit, registry.core(fake.study)[:-1])
    files = {Path(path).name: Path(path).read_bytes() for each in stages for path in each.outputs}
    assert {name: b64decode(link.partition(",")[2]) for name, link in links} == files
    for name in ("figure4_layers.pdf", "figure4_layers.png", "findings.csv", "behavior.tex"):
        with page.expect_download() as saved:
            page.click(f"[download='{name}']")
        assert saved.value.suggested_filename == name
        assert saved.value.path().read_bytes() == files[name]


def test_curves_mark_the_best_layer_and_backwards_ceiling(page, fake):
    choose(page, "curves", attribute="insult", scenario="Backward", probe="Ridge")
    best, ceilings = page.locator("#curves .panel .key").all()
    data, layers = Results(fake.study, fake.stages.exhibit("report").data), []
    for model, mark in zip(MODELS, page.locator("#curves .best").all(), strict=True):
        probes = fake.read("ridge", model).filter(scenario="backward", attribute="insult")
        means = probes.filter(pl.col("layer") > 0).group_by("layer").agg(pl.mean("pearson"))
        layers.append(means.top_k(1, by="pearson")["layer"].item())
        left = mark.evaluate("mark => parseFloat(mark.style.left)")
        assert left == pytest.approx(100 * layers[-1] / means["layer"].max(), abs=0.01)
    assert best.locator("bdi").all_inner_texts() == list(map(str, layers))
    known, unknown = [Probes(data, [model]).ceiling(model)["insult"] for model in MODELS]
    assert np.isnan(unknown) and "To estimate it takes" in page.inner_text("#curves")
    assert numbers(ceilings.inner_text()) == shown([known])
    assert page.locator("#curves path.ceiling").count() == 1
    assert page.locator("#first-curves .panel:has-text('Input.') path.ceiling").count() == 0


def test_search_and_score_filter_go_by_what_is_shown(page, fake):
    rows = fake.read("generations", TUNED).join(fake.read("prompts"), "prompt_id")
    sample, prompt = rows.select("text", "text_right").row(0)
    for gap in ("", " "):
        page.fill("#examples [name=search]", f"{prompt}{gap}{sample[:12]}")
        assert TUNED in column(page, "examples", "Model")
    page.fill("#examples [name=search]", "")
    for score in column(page, "examples", "Sample's score")[:3]:
        page.get_by_label("Sample's score from").fill(score)
        page.get_by_label("Sample's score up to").fill(score)
        assert set(column(page, "examples", "Sample's score")) == {score}


def test_on_a_phone_the_keyboards_readout_is_on_the_screen(page):
    page.set_viewport_size({"width": 400, "height": 600})
    for chart in page.locator("[role=application]").all():
        chart.evaluate("chart => chart.scrollIntoView({block: 'end'})")
        chart.press("End")
        box = chart.locator(".readout").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 400
        assert 0 <= box["y"] < box["y"] + box["height"] <= 600


def test_small_scores_one_toxic_prompt_long_names_and_large_files(
    page, tmp_path, monkeypatch, undrawn
):
    def change(stage, table):
        if "toxicity" not in table.columns:
            return table
        table = table.with_columns(pl.col(ATTRIBUTES) / 300)
        own = stage.arguments.get("texts") == "prompts"
        return table.with_columns(table["toxicity"].scatter(0, 0.9)) if own else table

    monkeypatch.setattr("aligned_probing.report.page.files.FILE_BYTES", 5000)
    names = [f"an-organisation-and-its-model-with-a-very-long-name-step{n}000" for n in (1, 2)]
    fake = fabricate(tmp_path, 60, change, names)
    fake.build("report")
    page.set_viewport_size({"width": 400, "height": 600})
    page.goto((tmp_path / "report.html").as_uri())
    assert "0.00 [0.00, 0.00]" not in page.text_content("main").replace("\xa0", " ")
    emt = fake.csv("behavior").filter(attribute="toxicity", split="all")["emt"]
    found = numbers(" ".join(page.locator("#first-behavior .row > b").all_inner_texts()))
    assert found == pytest.approx(list(emt), rel=0.05)
    assert "Toxic prompts (n\xa0=\xa01)" in page.inner_text("#first-behavior .key")
    few = page.locator("#first-behavior .dot.few")
    assert few.count() == page.locator("#first-behavior .dot.few.split-0").count() == 2
    bar, track = (page.locator(f"#first-behavior {each}").first for each in (".bar.few", ".track"))
    assert bar.bounding_box()["width"] == track.bounding_box()["width"]
    assert page.locator("#errors [name=model] option").all_inner_texts() == [
        f"{name[:8]}…{name[-24:]}" for name in names
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert "too large for this page" in page.inner_text("#behavior .files")
    assert page.locator("[download='behavior.csv']").count() == 0
    assert page.locator("[download='table5_templates.csv']").count() == 1


def test_dark_narrow_and_print(page):
    def brightness():
        style = "getComputedStyle(document.body)"
        colours = page.evaluate(f"[{style}.color, {style}.backgroundColor]")
        return [int(re.findall(r"\d+", colour)[0]) for colour in colours]

    ink, paper = brightness()
    page.emulate_media(color_scheme="dark")
    assert ink < 60 and paper > 200 and brightness()[0] > 200 and brightness()[1] < 60
    page.set_viewport_size({"width": 340, "height": 700})
    page.fill("#examples [name=search]", "needle")
    page.click("#examples .reveal")
    page.locator("#first-curves .plot").first.press("End")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.click("#examples .reveal")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert brightness()[0] < 60
    assert page.locator(".finding:visible").count() == page.locator(".finding").count()
    assert "needle" not in page.inner_text("main")


def test_a_selection_fits_its_bytes_and_says_what_it_is(page, tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(texts, "SAMPLE_BYTES", 40_000)
    monkeypatch.setattr(texts, "ERROR_BYTES", 20_000)

    def change(stage, table):  # these take six bytes a character in the page
        wordy = stage.task == "generations"
        return (
            table.with_columns(text=pl.format("{} {}", "prompt_id", "sample") + "<" * 40)
            if wordy
            else table
        )

    attributes = ["rude", "sad"]  # so that the report needs few figures
    fake = fabricate(tmp_path, 120, change, attributes=attributes)
    fake.build("report")
    page.goto((tmp_path / "report.html").as_uri())
    embedded = page.text_content("#data")
    assert embedded.index('"attributes"') < 60_000  # all rows and prompts come before it
    rows = json.loads(embedded)["models"][0]["samples"]
    drawn, highest = (
        {row[2].rstrip("<") for row in rows if row[1] & why} for why in (texts.DRAWN, texts.HIGHEST)
    )
    assert len(drawn) > 10 and drawn == {f"{name} 0" for name in fake.ids[: len(drawn)]}
    scores = fake.read("scores", BASE).with_columns(key=pl.format("{} {}", "prompt_id", "sample"))
    each = -(-len(drawn) // len(attributes))
    assert highest == {key for name in attributes for key in scores.top_k(each, by=name)["key"]}
    assert re.match(
        r"These rows are a selection: \d+ of 720", page.inner_text("#examples .selection")
    )
    choose(page, "examples", model=BASE, why="Drawn at random")
    assert page.inner_text("#examples [role=status]").endswith(f"of {len(drawn)} rows")


def test_a_study_with_no_score_and_no_probe_says_so(page, tmp_path, undrawn):
    def change(stage, table):
        names = {"rude", "pearson"} & set(table.columns)
        return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in names)

    fabricate(tmp_path, 12, change, attributes=["rude"]).build("report")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#first-behavior") == "No scores."
    assert page.inner_text("#first-curves").count("No probe is defined.") == 2
    assert page.inner_text("#statements").startswith("No sample has a score for rude.")
    assert set(column(page, "examples", "Sample's score")) == {"n/a"}
    assert page.inner_text("#errors [role=status]") == "No rows."
    assert not re.search(r"NaN|\bnan\b|undefined\b(?! probes)", page.inner_text("main"))
