"use strict";
// The page joins these scripts into one. Text only ever enters the page as text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const MISSING = "n/a";

/** An element. `properties` may hold `style` and attributes; strings become text nodes. */
function make(tag, properties = {}, ...children) {
  const drawn = ["svg", "path"].includes(tag);
  const node = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { style = {}, ...attributes } = properties;
  for (const [key, value] of Object.entries(style)) node.style.setProperty(key, value);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== undefined) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const formats = new Map();

/** `digits`, or where those would show next to nothing, two digits of the largest value. */
function enough(values, digits = 2) {
  const largest = Math.max(...values.map(Math.abs));
  const small = largest > 1e-6 && largest < 2 * 10 ** -digits;
  return small ? 1 - Math.floor(Math.log10(largest)) : digits;
}

function score(value, digits) {
  return number(value, enough([value], digits));
}

function number(value, digits = 2) {
  if (value === null || value === undefined) return MISSING;
  if (!formats.has(digits)) {
    const fixed = { minimumFractionDigits: digits, maximumFractionDigits: digits };
    formats.set(digits, new Intl.NumberFormat("en", fixed));
  }
  return formats.get(digits).format(value).replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

/** A value and the ends of its interval. */
function estimate([value, low, high], digits = 2) {
  digits = enough([value, low, high], digits);
  const span = low === null ? "" : ` [${number(low, digits)}, ${number(high, digits)}]`;
  return number(value, digits) + span;
}

function counted(count, noun) {
  return `${number(count, 0)} ${noun}${count === 1 ? "" : "s"}`;
}

function capitalised(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** Add options, whose values are their places in `names`. A list with no choice is hidden. */
function offer(select, names, chosen) {
  // A list would cut a long name at its end, which is where checkpoints differ.
  const short = names.map((name) => name.replace(/^(.{8}).{2,}(.{24})$/su, "$1…$2"));
  const labels = new Set(short).size < names.length ? names : short;
  select.append(...labels.map((label, n) => make("option", { value: n, title: names[n] }, label)));
  if (chosen !== undefined) select.value = chosen;
  select.parentElement.hidden = names.length < 2;
}

/** The number in a control, or null if it is empty. */
function valueOf(control) {
  return control.value === "" ? null : Number(control.value);
}

/** Call `draw` now, and whenever the form changes. The tab's history keeps the choices. */
function follow(form, draw) {
  const controls = [...form.querySelectorAll("input, select")];
  const key = (control) => (control.type === "checkbox" ? "checked" : "value");
  // The page may have been rebuilt since, with other lists.
  const id = `${form.parentElement.id} ${form.textContent}`;
  history.state?.[id]?.forEach((value, n) => (controls[n][key(controls[n])] = value));
  const keep = () => {
    const values = controls.map((control) => control[key(control)]);
    history.replaceState({ ...history.state, [id]: values }, "");
  };
  form.addEventListener("input", draw);
  form.addEventListener("input", keep);
  addEventListener("hashchange", keep);
  form.addEventListener("submit", (event) => event.preventDefault());
  draw();
}

/** Names for a title, so that one in a right-to-left script leaves the others in place. */
function named(...names) {
  return names.filter(Boolean).flatMap((name, n) => [n ? ", " : "", make("bdi", {}, name)]);
}
