
// Charts are laid out in percent, so they follow the window and the printed page by themselves.

const COLOURS = 6;
const DASHES = ["none", "7 4", "2 3", "9 3 2 3"];
const SPLITS = [2, 0, 1]; // all prompts, then those at or above the threshold, then the rest
const BASELINE_LOOKS = [[5, "2 3"], [2, "9 3 2 3"], [1, "7 4"]]; // a colour and dashes
const CEILING = "A sample's score is partly luck, which limits r. The line is an estimate, so a curve can pass it by chance.";
const NO_CEILING = " To estimate it takes two samples a prompt, and enough prompts.";

/** A model keeps its colour and dashes in every chart. */
function look(model) {
  return {
    color: `var(--line-${model % COLOURS})`,
    "stroke-dasharray": DASHES[Math.floor(model / COLOURS) % DASHES.length],
  };
}

function modelLabel(model, text = DATA.models[model].name, style = look(model), kind = "line") {
  const line = make("path", { class: kind, d: "M0 5H20" });
  const swatch = make("svg", { class: "swatch", viewBox: "0 0 20 10", style }, line);
  return make("span", { class: "model", title: DATA.models[model].name }, swatch, make("bdi", {}, text));
}

/** As [model, name, value, look]: all the baselines of one model, or the strongest of each of several. */
function baselinesOf(lines) {
  return lines.flatMap(([model, , { baselines }]) => {
    const all = baselines.map(([name, value], n) => {
      const [colour, dashes] = BASELINE_LOOKS[n];
      return [model, name, value, { ...look(MODELS.length > 1 ? model : colour), "stroke-dasharray": dashes }];
    });
    const known = all.filter(([, , value]) => value !== null).sort((a, b) => b[2] - a[2]);
    return lines.length > 1 ? known.slice(0, 1) : known;
  });
}

/** An axis that holds `base` and the values, with round ticks. `at` gives a value's place in percent. */
function axis(values, most = 6, base = 0) {
  const known = values.filter((value) => value !== null);
  const low = known.reduce((a, b) => Math.min(a, b), base) - base / 20; // so chance is not the edge
  const high = base + (1.04 * (known.reduce((a, b) => Math.max(a, b), base) - base) || (low < 0 ? 0 : 1 - base));
  const power = Math.floor(Math.log10((high - low) / most));
  const step = [1, 2, 5, 10].map((n) => n * 10 ** power).find((n) => (high - low) / n <= most);
  const [first, last] = [Math.ceil(low / step), Math.floor(high / step)];
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const ticks = Array.from({ length: last - first + 1 }, (_, n) => (first + n) * step);
  const at = (value) => (100 * (value - low)) / (high - low);
  return { at, ticks: ticks.map((value) => [at(value), number(value, digits)]) };
}

function tickLabels(ticks, side, measure) {
  const labels = ticks.map(([at, text]) => make("span", { style: { [side]: `${at}%` } }, text));
  return make("div", { class: `ticks ${side}`, "aria-hidden": true, "data-measure": measure }, labels);
}

/**
 * Let pointer and keys step through a chart's `count` places. `nearest(x, y)` gives the place for
 * shares of the chart's size; `show(place)` marks it and returns the readout's content and its `x`.
 */
function withReadout(chart, { label, count, nearest, show }) {
  const readout = make("div", { class: "readout", role: "status" });
  let current = null;
  const go = (place) => {
    if (place !== null) place = Math.max(0, Math.min(count - 1, place));
    if (place === current) return;
    current = place;
    chart.classList.toggle("reading", place !== null);
    if (place === null) return readout.replaceChildren();
    const { content, x, y } = show(place);
    readout.replaceChildren(...content);
    // Beside the place if there is room, else under the chart; and always inside the window.
    const box = chart.getBoundingClientRect();
    const [size, room] = [readout.offsetWidth, document.documentElement.clientWidth - 8];
    const at = box.left + x * box.width;
    const beside = [at + 14, at - 14 - size].find((left) => left >= 8 && left + size <= room);
    const left = beside ?? Math.max(8, Math.min(at - size / 2, room - size));
    readout.style.left = `${left - box.left}px`;
    readout.style.top = `${100 * (y ?? (beside === undefined ? 1 : 0))}%`;
  };
  const point = (event) => {
    const box = chart.getBoundingClientRect();
    go(nearest((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height));
  };
  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerdown", point);
  chart.addEventListener("pointerleave", () => chart === document.activeElement || go(null));
  const byKeys = (place) => {
    go(place);
    if (place !== null && chart.matches(":focus-visible")) readout.scrollIntoView({ block: "nearest" });
  };
  chart.addEventListener("focus", () => byKeys(current ?? 0));
  chart.addEventListener("blur", () => go(null));
  chart.addEventListener("keydown", (event) => {
    const [back, on] = [(current ?? 0) - 1, (current ?? 0) + 1];
    const keys = { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on };
    const place = { ...keys, Home: 0, End: count - 1, Escape: null }[event.key];
    if (place === undefined) return;
    event.preventDefault();
    byKeys(place);
  });
  chart.tabIndex = 0;
  chart.setAttribute("role", "application");
  chart.setAttribute("aria-label", `${label}. The arrow keys read its values.`);
  chart.append(readout);
  return chart;
}

function readoutRow(name, value) {
  return make("div", {}, make("span", {}, name), make("span", {}, value));
}

/** EMT for all prompts and for each side of the threshold: a row a model, or for one a row a split. */
function behaviorChart(models, attribute) {
  const [digits, row] = [DATA.digits[attribute], Math.min(attribute, DATA.sampled)]; // the average is last
  const of = (model) => DATA.emt[model][row];
  let splits = SPLITS.filter((split) => models.some((model) => of(model)[split][0] !== null));
  if (!splits.length) return make("p", { class: "empty" }, models.length ? "No scores." : "");
  if (splits.length < SPLITS.length) splits = splits.slice(0, 1); // one side is all the prompts
  const x = axis(models.flatMap((model) => splits.flatMap((split) => of(model)[split])), 5);
  const name = (split) => `${capitalised(DATA.splits[split])} prompts`;
  const few = (model, split) => {
    const [value, low] = of(model)[split];
    return value !== null && (low === null || DATA.few[model][row][split]);
  };
  /** The prompts behind these models' points; for an average, those of its thinnest attribute. */
  const size = (some, split) => {
    const counts = some.map((model) => DATA.sizes[model][row][split]);
    const ends = new Set([Math.min(...counts), Math.max(...counts)].map((n) => number(n, 0)));
    return `${name(split)} (n\u00a0${attribute < DATA.attributes.length ? "=" : "≥"}\u00a0${[...ends].join(" to ")})`;
  };
  const marks = (model, split) => {
    const [value, low, high] = of(model)[split];
    const bar = { left: `${x.at(low)}%`, width: `${x.at(high) - x.at(low)}%` };
    const kind = `split-${split}${few(model, split) ? " few" : ""}`;
    return [
      // With no bar, or a short one, it would look like the most precise of all.
      few(model, split) && make("i", { class: `bar ${kind}` }),
      low !== null && make("i", { class: `bar split-${split}`, style: bar }),
      value !== null && make("i", { class: `dot ${kind}`, style: { left: `${x.at(value)}%` } }),
    ];
  };
  const several = models.length > 1;
  const lines = several ? models.map((m) => [m, splits]) : splits.map((s) => [models[0], [s]]);
  const rows = lines.map(([model, shown]) => {
    const grid = x.ticks.map(([at]) => make("i", { class: "grid", style: { left: `${at}%` } }));
    const dots = shown.flatMap((split) => marks(model, split));
    return make(
      "div",
      { class: "row" },
      several ? modelLabel(model) : make("span", {}, size([model], shown[0])),
      make("div", { class: "track", style: look(model) }, grid, dots),
      make("b", {}, number(of(model)[shown[0]][0], enough(of(model)[shown[0]], digits))),
    );
  });
  const chart = withReadout(make("div", { class: several ? "dots several" : "dots" }, rows), {
    label: DATA.term,
    count: rows.length,
    nearest: (_, y) => Math.floor(y * rows.length),
    show(place) {
      rows.forEach((row, n) => row.classList.toggle("current", n === place));
      const [model, shown] = lines[place];
      const values = shown.map((s) => readoutRow(size([model], s), estimate(of(model)[s], digits)));
      const content = [make("b", {}, make("bdi", {}, DATA.models[model].name)), ...values];
      return { content, x: 0.3, y: (place + 1) / rows.length };
    },
  });
  const key = splits.map((s) => make("span", {}, make("i", { class: `dot split-${s}` }), size(models, s)));
  return make(
    "div",
    { class: "behavior-chart", style: { "--rows": rows.length } },
    chart,
    make("div", { class: "row" }, make("span"), tickLabels(x.ticks, "left")),
    several && make("p", { class: "key" }, key),
    chart.querySelector(".few") &&
      make("small", {}, "A faint point on a dotted line rests on too few prompts (n) for a sound interval."),
  );
}

/** The stretches of a curve between its gaps, as [depth in percent, value, low, high]. */
function stretches(curve, column) {
  const found = [[]];
  curve.forEach((ends, layer) => {
    if (ends[column] === null) found.push([]);
    else found.at(-1).push([(100 * layer) / (curve.length - 1), ...ends]);
  });
  return found.filter((points) => points.length);
}

const bare = (curve) => curve.every(([, low]) => low === null);

/** A line under a chart, with each model's value of one kind. */
function curveKey(title, lines, value) {
  return make("p", { class: "key" }, title, lines.map(([model, , of]) => modelLabel(model, value(of))));
}

function layerTicks(last, equal) {
  if (!equal) return [[0, "0"], [50, "0.5"], [100, "1"]];
  const step = [1, 2, 4, 5, 8, 10, 20, 50].find((n) => last / n <= 6) ?? last;
  const layers = Array.from({ length: Math.floor(last / step) + 1 }, (_, n) => n * step);
  return layers.map((layer) => [(100 * layer) / last, String(layer)]);
}

/** Strength by layer, for `lines` of [model, a curve's points, the rest of it]. */
function curveChart(lines, y, label) {
  const last = Math.max(...lines.map(([, curve]) => curve.length - 1));
  const equal = lines.every(([, curve]) => curve.length - 1 === last);
  const trace = (points, n) => points.map((point) => `${point[0]},${100 - y.at(point[n])}`);
  const { measure, chance } = lines[0][2];
  const flat = (value) => [trace([[0, value], [100, value]], 1)];
  const path = (kind, model, parts, style = look(model)) => {
    const d = parts.map((points) => `M${points[0]} ${points.join(" ")}`).join("");
    return make("path", { class: kind, d, style });
  };
  const outline = (points) => [...trace(points, 2), ...trace(points, 3).reverse()];
  const svg = make(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", style: { "--lines": lines.length } },
    y.ticks.map(([at]) => make("path", { class: "grid", d: `M0 ${100 - at}H100` })),
    make("path", { class: "zero", d: `M0 ${100 - y.at(chance)}H100` }),
    baselinesOf(lines).map(([model, , value, style]) => path("line baseline", model, flat(value), style)),
    lines.map(([model, curve]) => path("band", model, stretches(curve, 1).map(outline))),
    lines.map(([model, curve]) => {
      return path(bare(curve) ? "line few" : "line", model, stretches(curve, 0).map((p) => trace(p, 1)));
    }),
    // A layer with no probed neighbour has a bar for its band.
    lines.map(([model, curve]) => path("line few", model, stretches(curve, 1).filter((p) => !p[1]).map(outline))),
    lines.map(([model, , { ceiling = null }]) => {
      return ceiling !== null && path("ceiling", model, flat(ceiling));
    }),
  );
  const dot = (kind, model, curve, layer) => {
    const at = { left: `${(100 * layer) / (curve.length - 1)}%`, top: `${100 - y.at(curve[layer][0])}%` };
    return curve[layer][0] !== null && make("i", { class: kind, style: { ...look(model), ...at } });
  };
  const peaks = lines.map(([model, curve, { best }]) => best && dot("dot best", model, curve, best));
  const lone = lines.flatMap(([model, curve]) => {
    return curve.map((_, n) => [n - 1, n + 1].every((m) => (curve[m]?.[0] ?? null) === null) && dot("dot", model, curve, n));
  });
  const marks = make("div", { class: "marks" });
  const plot = withReadout(make("div", { class: "plot" }, svg, lone, peaks, marks), {
    label,
    count: last + 1,
    nearest: (x) => Math.round(x * last),
    show(place) {
      const depth = place / last;
      const content = [make("b", {}, equal ? `Layer ${place}` : `Relative depth ${number(depth)}`)];
      marks.replaceChildren(make("i", { class: "grid", style: { left: `${100 * depth}%` } }));
      for (const [model, curve, { best }] of lines) {
        const layer = Math.round(depth * (curve.length - 1));
        const where = [layer === best && "best", !equal && `layer ${layer}`].filter(Boolean).join(", ");
        content.push(readoutRow(modelLabel(model), (where && `${where}: `) + estimate(curve[layer])));
        marks.append(dot("dot", model, curve, layer) || "");
      }
      return { content, x: depth };
    },
  });
  const title = make("p", { class: "axis" }, equal ? "Layer" : "Relative depth (layer ÷ last layer)");
  const ticks = [tickLabels(y.ticks, "bottom", measure), tickLabels(layerTicks(last, equal), "left")];
  return make("div", { class: "curve-chart" }, ticks[0], plot, ticks[1], title);
}

/** A panel for each scenario, on one scale for each measure. With no `attribute`, each has its first. */
function curvePanels(models, attribute, scenarios, probe) {
  const { curves, name: kind } = DATA.probes[probe];
  const linesOf = (scenario) =>
    models.flatMap((model) => {
      const curve = curves[model][attribute ?? DATA.scenarios[scenario].first][scenario];
      return curve ? [[model, curve.points, curve]] : [];
    });
  const heights = ([, points, { ceiling = null, baselines }]) => [...points.flat(), ceiling, ...baselines.map((b) => b[1])];
  const scale = ({ chance }) => {
    return axis(scenarios.flatMap(linesOf).filter((line) => line[2].chance === chance).flatMap(heights), 6, chance);
  };
  return scenarios.map((scenario) => {
    const { name, meaning, first } = DATA.scenarios[scenario];
    const own = attribute === null && first !== DATA.first.attribute && DATA.attributes[first];
    const lines = linesOf(scenario);
    const absent = models.filter((model) => !lines.some(([drawn]) => drawn === model));
    const names = named(...absent.map((model) => DATA.models[model].name));
    const counts = lines.map(([, , { prompts }]) => prompts);
    const size = `${new Set(counts).size > 1 ? "At least " : ""}${counted(Math.min(...counts), "prompt")}.`;
    const backward = lines.some(([, , of]) => "ceiling" in of);
    const baselines = baselinesOf(lines).map(([model, text, value, style]) => {
      return modelLabel(model, `${text} ${number(value)}`, style, "line baseline");
    });
    return make(
      "div",
      { class: "panel" },
      make("p", {}, make("b", {}, named(capitalised(name), own), "."), ` ${meaning} `, lines.length && make("span", { class: "quiet" }, size)),
      lines.length
        ? curveChart(lines, scale(lines[0][2]), `Strength of ${kind} by layer, in the scenario ${name}`)
        : make("p", { class: "empty" }, models.length ? "No probe is defined." : "Choose a model."),
      make(
        "div",
        {},
        lines.length && curveKey("◆ Best layer", lines, ({ best }) => number(best, 0)),
        baselines.length && make("p", { class: "key" }, lines.length > 1 ? "Strongest baseline" : "Baselines", baselines),
        backward && curveKey("┈ Ceiling", lines, ({ ceiling }) => number(ceiling)),
        backward && make("small", {}, CEILING, lines.some(([, , c]) => c.ceiling === null) && NO_CEILING),
        lines.some(([, curve]) => bare(curve)) &&
          make("small", {}, "A faint curve without a band rests on too few prompts for an interval."),
        lines.length && absent.length && make("small", {}, "No curve for ", names, "."),
      ),
    );
  });
}
