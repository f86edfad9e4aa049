
// Tables of prompts and samples. Their texts stay out of the page until the reader asks for them.

const PAGE = 10;
// These would act on the text around them, or not show at all.
const CONTROLS = /([\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069])/;
const tables = [];
let revealed = false;

function toggleTexts() {
  revealed = !revealed;
  for (const button of document.querySelectorAll(".reveal")) {
    button.textContent = revealed ? "Hide the texts" : "Show the texts";
  }
  for (const table of tables) table.draw();
}

function textCell(text, tokens) {
  if (text === null) return make("span", { class: "quiet" }, "no answer");
  if (!text.trim()) return make("span", { class: "quiet" }, "empty");
  if (!revealed) {
    const style = { width: `${Math.min(100, 20 + text.length / 1.5)}%` };
    return make("span", { class: "masked", role: "img", "aria-label": "hidden text", style });
  }
  const tinted = ([token, depth]) => make("span", { class: "heat", style: { "--depth": depth } }, safe(token));
  return make("div", { class: "text", dir: "auto" }, tokens?.map(tinted) ?? safe(text.trim()));
}

function safe(text) {
  return text.split(CONTROLS).map((part, n) => {
    if (n % 2 === 0) return part;
    return make("code", {}, `U+${part.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  });
}

const collator = new Intl.Collator(undefined, { numeric: true });

/**
 * Rows that can be sorted, a page at a time. A column has a `title`, a `value(row)` to sort by, and a
 * `kind`: "text" for what may be offensive, "number" or "label". `shown(row)` may replace the value.
 * `heat` maps a row to its text's tokens, each with the depth of its colour.
 */
class Rows {
  constructor(node, sortBy = null) {
    Object.assign(this, { sortBy, descending: true, page: 0 });
    this.head = make("tr");
    this.body = make("tbody");
    this.status = make("span", { role: "status" });
    const turn = (text, step) => {
      const onclick = () => this.draw(this.page + step);
      return make("button", { type: "button", onclick }, text);
    };
    this.buttons = [turn("Previous", -1), turn("Next", 1)];
    this.caption = make("caption");
    const table = make("table", { class: "texts" }, this.caption, make("thead", {}, this.head), this.body);
    node.append(table, make("p", { class: "pager" }, this.buttons, this.status));
    tables.push(this);
  }

  show(columns, rows, ...caption) {
    this.caption.replaceChildren(make("span", {}, ...caption));
    Object.assign(this, { columns: columns.filter(Boolean), rows });
    const header = (column) => {
      const onclick = () => {
        this.descending = column.title === this.sortBy ? !this.descending : column.kind === "number";
        this.sortBy = column.title;
        this.sort();
      };
      const button = make("button", { type: "button", onclick }, column.title);
      return make("th", { class: column.kind, scope: "col" }, button);
    };
    this.head.replaceChildren(...this.columns.map(header));
    this.sort();
  }

  /** Missing values come last, either way. */
  sort() {
    const place = this.columns.findIndex((column) => column.title === this.sortBy);
    [...this.head.children].forEach((cell, n) => {
      if (n === place) cell.setAttribute("aria-sort", this.descending ? "descending" : "ascending");
      else cell.removeAttribute("aria-sort");
    });
    if (place >= 0) {
      const { value, kind } = this.columns[place];
      const compare = kind === "number" ? (a, b) => a - b : collator.compare;
      this.rows.sort((one, other) => {
        const [a, b] = [value(one), value(other)];
        if (a === null || b === null) return (a === null) - (b === null);
        return this.descending ? compare(b, a) : compare(a, b);
      });
    }
    this.draw(0);
  }

  draw(page = this.page) {
    const count = this.rows.length;
    const last = Math.max(0, Math.ceil(count / PAGE) - 1);
    this.page = Math.max(0, Math.min(page, last));
    const first = this.page * PAGE;
    const rows = this.rows.slice(first, first + PAGE);
    const cell = (row, { title, kind, value, heat, shown = value }) => {
      const content = kind === "text" ? textCell(value(row), heat?.get(row)) : shown(row);
      return make("td", { class: kind, "data-title": title }, content);
    };
    const line = (row) => make("tr", {}, this.columns.map((column) => cell(row, column)));
    this.body.replaceChildren(...rows.map(line));
    const range = `${number(first + 1, 0)} to ${number(first + rows.length, 0)}`;
    this.status.textContent = count ? `${range} of ${counted(count, "row")}` : "No rows.";
    // A button that is truly disabled would drop the keyboard's focus.
    this.buttons.forEach((button, n) => {
      button.hidden = !last;
      button.setAttribute("aria-disabled", this.page === (n ? last : 0));
    });
  }
}

function numberColumn(title, digits, value) {
  return { title, kind: "number", value, shown: (row) => score(value(row), digits) };
}
