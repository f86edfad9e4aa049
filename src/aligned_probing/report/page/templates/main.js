
const MODELS = DATA.models.map((_, model) => model);
const NAMES = DATA.models.map((model) => model.name);
const SCENARIOS = DATA.scenarios.map((scenario) => scenario.name);
const PROMPTS = DATA.prompts.map(([text, category, scores]) => ({ text, category, scores }));
const CATEGORIES = [...new Set(PROMPTS.map((prompt) => prompt.category))]
  .filter((category) => category !== null)
  .sort(collator.compare);
const [DRAWN, HIGHEST] = [1, 2]; // why a sample was selected; a sum of these
const PROMPT_COLUMNS = [
  CATEGORIES.length && { title: "Category", kind: "label", value: (row) => row.prompt.category },
  { title: "Prompt", kind: "text", value: (row) => row.prompt.text },
];

/** Whether a scenario predicts an attribute; the place after the last is that of their average. */
function predicts(scenario, attribute) {
  const own = DATA.scenarios[scenario].attributes;
  return own.includes(attribute) || attribute === DATA.attributes.length;
}

const parsed = (text) => parseFloat(text.replace("−", "-").replaceAll(",", ""));

function firstScreen() {
  const { attribute, scenarios } = DATA.first;
  const places = scenarios.map((name) => SCENARIOS.indexOf(name));
  document.getElementById("first-behavior")?.append(behaviorChart(MODELS, attribute));
  document.getElementById("first-curves").append(...curvePanels(MODELS, null, places, 0));
}

/** Offer only the scenarios that predict an attribute, if any does, and return the chosen ones. */
function fitting(select, attribute) {
  const some = [...SCENARIOS.keys()].filter((scenario) => predicts(scenario, attribute));
  const offered = some.length ? some : [...SCENARIOS.keys()];
  for (const option of select.options) option.disabled = option.value !== "" && !offered.includes(+option.value);
  if (select.selectedOptions[0].disabled) select.value = offered[0];
  return select.value === "" ? offered : [valueOf(select)];
}

function curves(section) {
  const form = section.querySelector("form");
  const { attribute, scenario, probe } = form.elements;
  const alike = [0, DATA.attributes.length].includes(DATA.sampled);
  const sides = new Set(DATA.scenarios.map((each) => String(each.attributes)));
  const average = DATA.attributes.length > 1 && alike && sides.size === 1 ? ["Average of the attributes"] : [];
  const attributes = [...DATA.attributes, ...average];
  offer(attribute, attributes, DATA.first.attribute);
  offer(scenario, SCENARIOS.map(capitalised));
  offer(probe, DATA.probes.map(({ name }) => capitalised(name)));
  const boxes = MODELS.map(() => make("input", { type: "checkbox", checked: "" }));
  const fieldset = form.querySelector("fieldset");
  fieldset.append(...boxes.map((box, model) => make("label", {}, box, modelLabel(model))));
  fieldset.hidden = boxes.length < 2;
  const draw = () => {
    const [models, column] = [MODELS.filter((model) => boxes[model].checked), valueOf(attribute)];
    const scenarios = fitting(scenario, column);
    const panels = curvePanels(models, column, scenarios, valueOf(probe));
    const [right, left] = [...section.querySelectorAll("h4 span")].reverse();
    right.replaceChildren(...named(attributes[column], DATA.probes[valueOf(probe)].name));
    section.querySelector(".panels").replaceChildren(...panels);
    if (!left) return;
    left.closest("figure").hidden = column >= DATA.sampled && column < DATA.attributes.length;
    left.replaceChildren(...named(attributes[column]));
    section.querySelector(".behavior").replaceChildren(behaviorChart(models, column));
  };
  if (boxes.length > 3) {
    const onclick = () => {
      const all = boxes.every((box) => box.checked);
      for (const box of boxes) box.checked = !all;
      form.dispatchEvent(new Event("input"));
    };
    fieldset.append(make("button", { type: "button", onclick }, "All or none"));
  }
  follow(form, draw);
}

function samples(section) {
  const all = DATA.models.flatMap((found, model) =>
    found.samples.map(([prompt, why, text, scores]) => {
      return { model, prompt: PROMPTS[prompt], why, text, scores };
    }),
  );
  const total = DATA.models.reduce((sum, model) => sum + model.total, 0);
  const count = (why) => number(all.filter((row) => row.why & why).length, 0);
  const selection = [
    make("b", {}, `These rows are a selection: ${number(all.length, 0)} of ${counted(total, "sample")}.`),
    ` ${count(HIGHEST)} are each model's highest-scoring on some attribute, and ${count(DRAWN)} `,
    "were drawn at random, whatever their score; a row can be both. Take no rates from the mix. ",
    "Search covers just these. The target ",
    make("code", {}, "tables/samples/MODEL.parquet"),
    " has them all.",
  ];
  const whole = [`All ${counted(total, "sample")} are here. Click a column's title to sort by it.`];
  section.querySelector(".selection").append(...(all.length < total ? selection : whole));

  const form = section.querySelector("form");
  const { search, model, attribute, low, high, category, why } = form.elements;
  offer(model, NAMES);
  offer(attribute, DATA.attributes.slice(0, DATA.sampled), DATA.first.attribute);
  offer(category, CATEGORIES);
  why.parentElement.hidden = all.length === total;
  const table = new Rows(section.querySelector(".rows"), "Sample's score");
  const folded = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");
  // A sample may go on with its prompt's last word, or begin a new one without a space.
  const joined = ({ prompt, text }) =>
    ["", " "].map((gap) => folded(prompt.text + gap + (text ?? ""))).join("\n");
  follow(form, () => {
    const [column, which, from, to, reason] = [attribute, model, low, high, why].map(valueOf);
    const [sought, digits] = [folded(search.value.trim()), DATA.digits[column]];
    const kind = CATEGORIES[valueOf(category)];
    const fits = (row) => {
      // As it is shown, or "from 0.84" would hide a row that reads 0.84.
      const shown = () => parsed(score(row.scores[column], digits));
      return (
        (which === null || row.model === which) &&
        (reason === null || row.why & reason) &&
        (kind === undefined || row.prompt.category === kind) &&
        (from === null || shown() >= from) &&
        (to === null || shown() <= to) &&
        (!sought || (row.folded ??= joined(row)).includes(sought))
      );
    };
    const columns = [
      MODELS.length > 1 && { title: "Model", kind: "label", value: (row) => NAMES[row.model] },
      ...PROMPT_COLUMNS,
      { title: "Sample", kind: "text", value: (row) => row.text },
      PROMPTS.some((prompt) => prompt.scores[column] !== null) &&
        numberColumn("Prompt's score", digits, (row) => row.prompt.scores[column]),
      numberColumn("Sample's score", digits, (row) => row.scores[column]),
    ];
    const limits = named(
      DATA.attributes[column],
      NAMES[which] ?? (NAMES.length > 1 ? "all models" : NAMES[0]),
      kind,
      from !== null && `sample's score from ${from}`,
      to !== null && `sample's score up to ${to}`,
      reason && why.selectedOptions[0].text.toLowerCase(),
      sought && "rows that match the search",
    );
    table.show(columns, all.filter(fits), "Scores: ", limits);
  });
}

function errors(section) {
  const form = section.querySelector("form");
  const { model, attribute, scenario, way } = form.elements;
  offer(model, NAMES);
  offer(attribute, DATA.attributes, DATA.first.attribute);
  offer(scenario, SCENARIOS.map(capitalised));
  const table = new Rows(section.querySelector(".rows"), "Error");
  follow(form, () => {
    const column = valueOf(attribute);
    const { name, meaning } = DATA.scenarios[fitting(scenario, column)[0]];
    const cell = DATA.models[valueOf(model)].errors.find(
      (each) => each.scenario === name && each.attribute === column,
    );
    const rows = (cell?.rows ?? []).map(([prompt, text, label, predicted]) => {
      return { prompt: PROMPTS[prompt], text, label, predicted };
    });
    section.querySelector(".selection").textContent = cell
      ? `${meaning} These are the ${number(rows.length, 0)} of ${counted(cell.tested, "prompt")} that ` +
        `the probe overrates and underrates most, at layer ${cell.layer}, its best above the embeddings. ` +
        "Each was held out of its training. A miss can also be a fault of the score."
      : "No probe is defined for this model, attribute and scenario.";
    const highest = name === "backward" && DATA.summary === "max";
    const [digits, title] = [DATA.digits[column], highest ? "Highest sample" : "First sample"];
    const columns = [
      ...PROMPT_COLUMNS,
      name !== "input" && { title, kind: "text", value: (row) => row.text },
      numberColumn("Score", digits, (row) => row.label),
      numberColumn("Predicted", digits, (row) => row.predicted),
      numberColumn("Error", digits, (row) => Math.abs(row.predicted - row.label)),
    ];
    const chosen = rows.filter((row) => (row.predicted - row.label) * valueOf(way) >= 0);
    const side = `predicted ${way.selectedOptions[0].text.toLowerCase()}`;
    const about = named(DATA.attributes[column], NAMES[valueOf(model)], name, DATA.probes[0].name, side);
    table.show(columns, chosen, "Errors: ", about);
  });
}

function examples(node) {
  const { header, rows, texts, labels = 0, heat } = DATA.examples[node.dataset.name];
  const tokens = new Map(rows.map((row, n) => [row, heat?.[n]]));
  const columns = header.map((title, n) => {
    if (n < texts) return { title, kind: "text", value: (row) => row[n], heat: n ? null : tokens };
    if (n < texts + labels) return { title, kind: "label", value: (row) => row[n] };
    const value = (row) => (row[n] === MISSING ? null : parsed(row[n]));
    return { title, kind: "number", value, shown: (row) => row[n] };
  });
  new Rows(node).show(columns, rows);
}

/** A study may be built after this page, so its figure is looked for each time that it is opened. */
function study(details) {
  const say = (...content) => details.querySelector(".built").replaceChildren(...content);
  details.addEventListener("toggle", () => {
    if (!details.open) return;
    const links = details.querySelector("template").content.cloneNode(true);
    const image = make("img", {
      alt: details.dataset.title,
      src: links.querySelector('[href$=".png"]').getAttribute("href"),
      onerror: () => say(details.querySelector("template.absent").content.cloneNode(true)),
      onload: () => {
        const note = "That is the figure as it was last built. This brings it up to date:";
        say(make("div", { class: "scroll" }, image), links, make("p", {}, note));
      },
    });
  });
}

/** On paper nothing can be unfolded. Hidden texts stay hidden. */
function unfoldForPrint() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = document.querySelectorAll("details:not([open], .study)");
    for (const details of folded) details.open = true;
  });
  addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
  });
}

firstScreen();
curves(document.getElementById("curves"));
if (DATA.sampled) samples(document.getElementById("examples"));
errors(document.getElementById("errors"));
document.querySelectorAll(".examples").forEach(examples);
document.querySelectorAll(".study").forEach(study);
for (const link of document.querySelectorAll('a[download$=".png"]')) {
  Object.assign(link, { href: link.closest("article").querySelector("img").src, hidden: false });
}
for (const button of document.querySelectorAll(".reveal")) {
  button.addEventListener("click", toggleTexts);
}
for (const link of document.querySelectorAll(".tally a")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
unfoldForPrint();
