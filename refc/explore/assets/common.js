"use strict";
// All panes share this code. Text from the program only ever becomes a text node.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (text) => html("p", { class: "note" }, text);
const counted = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function spellBytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  if (power === 0) return counted(count, "byte");
  return `${(count / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB`;
}

// A panel lists items, with a cursor that the keyboard moves. A subclass gives `count`, `textOf`,
// `choose`, `markOf` and `draw`, and `follow` to move to what another pane has selected.
class Panel {
  pageSize = 10;
  // Scrolling aligns an item horizontally by this, if it is set, and else as it does vertically.
  inlineAlignment = null;
  steps = { ArrowUp: -1, ArrowDown: 1 };

  constructor(name, subtitle) {
    this.name = name;
    this.cursor = -1;
    this.subtitle = html("span", { class: "note" }, subtitle);
    this.body = html("div", { class: "body", tabindex: 0, role: "listbox", "aria-label": name });
    const heading = html("h2", {}, name, this.subtitle);
    this.element = html("section", { id: name, class: "panel" }, heading, this.body);
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    this.body.addEventListener("click", (event) => {
      const item = event.target.closest("[data-item]");
      if (item && getSelection().isCollapsed) this.moveTo(Number(item.dataset.item));
    });
  }

  itemAttributes(index, kind) {
    return { id: `${this.name}-${index}`, class: kind, role: "option", "data-item": index };
  }

  paint(element, index) {
    const mark = this.markOf(index);
    element.classList.toggle("chosen", mark === "chosen");
    element.classList.toggle("related", mark === "related");
    element.classList.toggle("cursor", index === this.cursor);
    element.setAttribute("aria-selected", mark === "chosen");
  }

  draw() {
    for (const item of this.body.querySelectorAll("[data-item]")) {
      this.paint(item, Number(item.dataset.item));
    }
  }

  reveal(where) {
    byId(`${this.name}-${this.cursor}`)?.scrollIntoView({ block: where, inline: this.inlineAlignment ?? where });
  }

  follow() {
    const index = this.next((n) => this.markOf(n) === "chosen", 1, -1);
    if (index >= 0) this.setCursor(index, "center");
  }

  setCursor(index, where) {
    this.cursor = index;
    this.reveal(where);
    this.body.setAttribute("aria-activedescendant", `${this.name}-${index}`);
  }

  moveTo(index, where = "nearest") {
    if (this.count === 0) return;
    this.setCursor(Math.max(0, Math.min(index, this.count - 1)), where);
    this.choose(this.cursor);
  }

  // Returns the next item that passes a test, wrapping around at the ends, or -1.
  next(passes, step, from = this.cursor) {
    for (let distance = 1; distance <= this.count; distance++) {
      const index = (from + step * distance + 2 * this.count) % this.count;
      if (passes(index)) return index;
    }
    return -1;
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = {
      ...this.steps,
      Enter: 0,
      PageUp: -this.pageSize,
      PageDown: this.pageSize,
      Home: -Infinity,
      End: Infinity,
    }[event.key];
    if (step !== undefined) {
      this.moveTo(this.cursor + step);
    } else if (event.key.toLowerCase() === "n") {
      const index = this.next((n) => this.markOf(n), event.key === "n" ? 1 : -1);
      if (index >= 0) this.setCursor(index, "center");
      this.draw();
    } else {
      return;
    }
    event.preventDefault();
  }
}
