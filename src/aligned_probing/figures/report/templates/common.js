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
  select.append(...names.map((name, place) => make("option", { value: place }, name)));
  if (chosen !== undefined) select.value = chosen;
  select.parentElement.hidden = names.length < 2;
}

/** The number in a control, or null if it is empty. */
function valueOf(control) {
  return control.value === "" ? null : Number(control.value);
}

/** Call `draw` now, and whenever the form changes. */
function follow(form, draw) {
  form.addEventListener("input", draw);
  form.addEventListener("submit", (event) => event.preventDefault());
  draw();
}
