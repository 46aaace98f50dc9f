// Draws the panes of text. Only the lines in view are elements, so a pane may have a million.

const LINE_HEIGHT = 17; // This must equal --line in page.css.
const TOKEN = /("(?:[^"\\]|\\.)*")|((?:tensor|vector|![\w.]+)<[^>]*>)|(?<![%@#!\w.])([a-z_]+\.[a-z_][\w.]*)/g;

function coloured(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = match[1] ? "string" : match[2] ? "type" : "op";
    parts.push(text.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

class Listing extends Panel {
  constructor(pane) {
    super(pane.name, pane.note);
    this.pane = pane;
    this.count = pane.lines.length;
    this.principal = new Set(pane.principal);
    this.rows = new Map();
    const gutter = String(this.count).length + 2;
    this.sheet = html("div", { class: "sheet" });
    this.sheet.style.height = `${this.count * LINE_HEIGHT}px`;
    this.sheet.style.width = `${gutter + greatest(pane.lines.map((line) => line.length)) + 1}ch`;
    this.sheet.style.setProperty("--gutter", `${gutter}ch`);
    this.body.append(this.sheet);
    this.body.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.body);
  }

  textOf(index) {
    return this.pane.lines[index];
  }

  choose(index) {
    const origin = this.pane.origins[index] ?? null;
    const kernel = this.pane.kernels[index] ?? null;
    const runs = allNodes.filter((node) => kernel !== null && node.kernel === kernel);
    select(origin === null ? runs.map((node) => node.origin) : [origin], this, this.textOf(index));
  }

  markOf(index) {
    const origin = this.pane.origins[index];
    if (selection.origins.has(origin)) return "chosen";
    const isNear = selection.nearby.has(origin) || selection.kernels.has(this.pane.kernels[index]);
    return isNear ? "related" : null;
  }

  // Finds the line that says the most about the selection.
  follow() {
    const inKernel = (n) => selection.kernels.has(this.pane.kernels[n]);
    const isPrimary = (n) => this.pane.origins[n] === (selection.primary ?? -1);
    const preferences = [
      [(n) => isPrimary(n) && (this.principal.has(n) || this.principal.size === 0), "center"],
      [(n) => this.principal.has(n) && this.markOf(n) === "chosen", "center"],
      [(n) => this.principal.has(n) && selection.nearby.has(this.pane.origins[n]), "center"],
      [(n) => this.principal.has(n) && inKernel(n), "start"],
      [(n) => this.markOf(n) === "chosen", "center"],
      [inKernel, "start"],
    ];
    for (const [passes, where] of preferences) {
      const index = this.next(passes, 1, -1);
      if (index >= 0) return this.setCursor(index, where);
    }
  }

  reveal(where) {
    const { body } = this;
    const top = this.cursor * LINE_HEIGHT;
    const room = body.clientHeight - LINE_HEIGHT;
    const nearest = Math.min(Math.max(body.scrollTop, top - room), top);
    body.scrollTop = { start: top, center: top - room / 3, nearest }[where];
  }

  draw() {
    this.pageSize = Math.max(1, Math.floor(this.body.clientHeight / LINE_HEIGHT) - 1);
    const top = Math.floor(this.body.scrollTop / LINE_HEIGHT);
    const [first, end] = [Math.max(0, top - 10), Math.min(this.count, top + this.pageSize + 12)];
    const rows = new Map();
    for (let index = first; index < end; index++) {
      rows.set(index, this.rows.get(index) ?? this.row(index));
    }
    // Rows that stay are left in place, so that text which a reader has selected stays selected.
    for (const [index, row] of this.rows) if (!rows.has(index)) row.remove();
    let last = null;
    for (const [index, row] of rows) {
      if (!row.isConnected) last ? last.after(row) : this.sheet.prepend(row);
      this.paint(row, index);
      last = row;
    }
    this.rows = rows;
  }

  row(index) {
    const attributes = { ...this.itemAttributes(index, "line"), "data-number": index + 1 };
    const row = html("div", attributes, coloured(this.textOf(index)));
    row.style.top = `${index * LINE_HEIGHT}px`;
    return row;
  }
}

// Here a line stands for its place in the source, and so for every copy of its ops.
class Source extends Listing {
  chosen = new Set();
  nearby = new Set();

  placeOf(index) {
    return data.origins[this.pane.origins[index]]?.[0];
  }

  choose(index) {
    select(originsAt(this.placeOf(index)), this, this.textOf(index));
  }

  update() {
    this.chosen = placesOf(selection.origins);
    this.nearby = placesOf(selection.nearby);
  }

  markOf(index) {
    const place = this.placeOf(index);
    return this.chosen.has(place) ? "chosen" : this.nearby.has(place) ? "related" : null;
  }

  follow() {
    const place = data.origins[selection.primary]?.[0];
    const index = this.next((n) => place !== undefined && this.placeOf(n) === place, 1, -1);
    if (index >= 0) this.setCursor(index, "center");
  }
}
