// A table that sorts, pages, prints and saves. Its order and page are in the address, as
// `<name>-order` and `<name>-page`. Without a page there, it shows that of the chosen row.
//
// A column has `title` and `value(row)` to sort by; and perhaps `cell(row)`, `attributes(row)`,
// `axis()`, `kind` (its classes), `hint`, and `rising` if it first sorts upwards.
//
// Settings:
//   name, section, label  its name in the address and in files, its section, and its caption
//   follows               the names in the address that decide its rows, or choose one
//   size, printed         the rows on one page, and the most on paper
//   across                the most columns side by side on paper; the first is repeated
//   sorted                the column that orders it at first
//   records(row)          the row as records for a CSV file
//   pick(row, run)        called when a row is chosen
//   rowKind(row)          a class for the row
//   detail                a panel, which on a narrow screen opens under the chosen row
class Table {
  constructor(host, settings) {
    Object.assign(this, { sorted: 0, printed: 500, across: Infinity, follows: [], rowKind: () => "" }, settings);
    Object.assign(this, { columns: this.columns.filter(Boolean), rows: [] });
    Object.assign(this, { orderName: `${this.name}-order`, pageName: `${this.name}-page` });
    dependants.set(this.pageName, [...this.follows, this.orderName]);
    this.names = [...this.follows, this.orderName, this.pageName];
    this.detailHome = this.detail?.parentElement;
    this.heads = this.columns.map((column) => h("th", { scope: "col", class: column.kind, title: column.hint },
      h("button", { onclick: () => this.sortBy(column) }, column.title), column.axis && h("div", {})));
    this.body = h("tbody", {});
    this.frame = h("div", { class: "scroll" }, this.table(this.heads, this.body));
    this.paper = h("div", { class: "paper" });
    this.status = h("span", { role: "status" });
    this.saver = h("button", { onclick: () => saveCsv([this.name, this.filter], this.rows.flatMap(this.records)) }, "Save as CSV");
    this.turners = [["Previous", -1], ["Next", 1]].map(([text, step]) =>
      h("button", { onclick: (event) => this.turn(step, event.target) }, text));
    fill(host, this.frame, this.paper, h("div", { class: "pager" }, this.status, this.saver, this.turners));
  }

  table(heads, body) {
    return h("table", { class: this.kind, "aria-label": this.label }, h("thead", {}, h("tr", {}, heads)), body);
  }

  get order() {
    const [, way, title] = state.get(this.orderName)?.match(/^(up|down):(.*)$/s) ?? [];
    const asked = this.columns.find((column) => column.title === title), usual = this.columns[this.sorted];
    return asked ? { column: asked, rising: way === "up" } : { column: usual, rising: Boolean(usual.rising) };
  }

  sortBy(column) {
    const rising = column === this.order.column ? !this.order.rising : column.rising;
    go(this.section, { [this.orderName]: `${rising ? "up" : "down"}:${column.title}`, [this.pageName]: this.pick && "1" });
  }

  // `find` gives the `rows`, and perhaps the `exact` ones, which come first. `filter` says in words
  // which rows they are. `choose` gives the chosen row; on a narrow screen, `open` puts the detail
  // right under it. Rows are drawn again only if the filter, the order or the page changes.
  show(find, filter = "", choose = () => undefined, open = false) {
    const { column, rising } = this.order, view = JSON.stringify([filter, column.title, rising]);
    if (view !== this.view) {
      const { rows, exact = [] } = find(), sorted = sortedBy(rows, column.value, rising);
      const first = exact.filter((row) => rows.includes(row));
      this.rows = first.length ? [...first, ...sorted.filter((row) => !first.includes(row))] : sorted;
    }
    const chosen = choose(this.rows), last = Math.max(Math.ceil(this.rows.length / this.size) - 1, 0);
    const asked = parseInt(state.get(this.pageName)) || Math.floor(this.rows.indexOf(chosen) / this.size) + 1;
    const page = Math.min(Math.max(asked - 1, 0), last);
    const moved = view !== this.view || page !== this.page || printing !== this.onPaper;
    Object.assign(this, { view, filter, chosen, open, page, last, onPaper: printing });
    if (moved) this.draw(column, rising);
    this.mark();
  }

  turn(step, button) {
    if (button.ariaDisabled === "true") return;
    go(this.section, { [this.pageName]: String(this.page + 1 + step) });
    button.scrollIntoView({ block: "nearest" });
  }

  draw(column, rising) {
    const { rows: { length: total }, last } = this;
    this.columns.forEach((each, c) => {
      this.heads[c].ariaSort = each !== column ? null : rising ? "ascending" : "descending";
      if (each.axis) fill(this.heads[c].lastChild, each.axis());
    });
    const start = printing ? 0 : this.page * this.size;
    this.visible = this.rows.slice(start, start + (printing ? this.printed : this.size));
    this.detailHome?.append(this.detail);
    this.lines = printing ? [] : this.visible.map((row) => this.line(row, this.columns));
    fill(this.body, this.lines);
    fill(this.paper, printing && this.sheets());
    this.frame.hidden = printing;
    const left = total - this.visible.length;
    fill(this.status,
      total ? `${whole(start + 1)}–${whole(start + this.visible.length)} of ${whole(total)}` : "Nothing matches",
      this.filter && h("span", { class: "on-paper" }, ` (${this.filter})`),
      left > 0 && h("b", { class: "on-paper" }, `. Not printed: ${counted(left, "row")}, which the page can save as CSV.`));
    this.saver.hidden = !this.records || !total;
    this.turners.forEach((button, k) => {
      button.hidden = last === 0;
      button.ariaDisabled = this.page === (k ? last : 0);
    });
  }

  // Paper cannot scroll, so a wide table becomes several.
  sheets() {
    const [first, ...rest] = this.columns, count = Math.ceil(rest.length / this.across) || 1;
    const each = Math.ceil(rest.length / count);
    return range(count).map((k) => {
      const columns = [first, ...rest.slice(k * each, (k + 1) * each)];
      const heads = columns.map(({ title, kind, axis }) => h("th", { class: kind }, h("span", {}, title), axis?.()));
      return this.table(heads, h("tbody", {}, this.visible.map((row) => this.line(row, columns))));
    });
  }

  line(row, columns) {
    const cells = columns.map((column) =>
      h("td", { class: column.kind, ...column.attributes?.(row) }, (column.cell ?? column.value)(row)));
    const events = { onclick: () => this.tap(row), onkeydown: (event) => this.walk(event, row) };
    return h("tr", this.pick ? events : {}, cells);
  }

  lineOf(row) {
    return this.lines[this.visible.indexOf(row)];
  }

  // Rows are restyled in place, so that the keyboard's focus stays where it is.
  mark() {
    if (!this.pick) return;
    const lines = printing ? this.paper.querySelector("tbody").children : this.lines;
    this.visible.forEach((row, k) => {
      lines[k].className = `pick ${row === this.chosen ? "chosen" : this.rowKind(row)}`;
      lines[k].querySelector("button").ariaPressed = row === this.chosen;
    });
    const above = this.open && isNarrow() && this.lineOf(this.chosen);
    if (this.detail.parentElement !== this.detailHome) this.detailHome.append(this.detail);
    this.body.querySelector(":scope > .opened")?.remove();
    if (above) above.after(h("tr", { class: "opened" }, h("td", { colspan: this.columns.length }, this.detail)));
  }

  // A second tap closes the panel. One that closes above the row would carry the row off the
  // screen, so the page scrolls with it.
  tap(row, run = null) {
    const line = this.lineOf(row), top = line.getBoundingClientRect().top;
    const closing = run === null && isNarrow() && this.open && row === this.chosen;
    this.pick(row, run);
    this.open = !closing;
    this.mark();
    scrollBy(0, line.getBoundingClientRect().top - top);
    line.querySelector("button").focus({ preventScroll: true });
    line.scrollIntoView({ block: "nearest" });
  }

  walk(event, row) {
    const place = this.rows.indexOf(row) + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!(place >= 0 && place < this.rows.length)) return;
    event.preventDefault();
    if (!this.lineOf(this.rows[place])) this.pick(this.rows[place], this.name);
    this.tap(this.rows[place], this.name);
  }
}

// Unknown values go last either way, and equal ones keep their order.
function sortedBy(rows, value, rising) {
  const sign = rising ? 1 : -1, collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) =>
    typeof a === "string" ? sign * collator.compare(a, b) : Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0;
  return rows.map((row) => [value(row), row]).sort(([a], [b]) => compare(a, b)).map(([, row]) => row);
}
