// Draws the arenas of one function. Commands run left to right, and offsets bottom to top.

const percent = (part, whole) => `${(100 * part) / Math.max(whole, 1)}%`;

function mostLive(buffers, commands) {
  const changes = new Array(commands + 1).fill(0);
  for (const { size, first, last } of buffers) {
    changes[first] += size;
    changes[last + 1] -= size;
  }
  let live = 0;
  return greatest(changes.map((change) => (live += change)));
}

class Arena extends Panel {
  steps = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };

  constructor() {
    super("arena", "");
  }

  show({ memory }) {
    const { arenas, commands, outside, assumed_size: assumed } = memory;
    this.buffers = [];
    const parts = arenas.flatMap((arena) => this.chart(arena, commands));
    if (arenas.length === 0) parts.push(note("Nothing is kept in an arena."));
    if (outside) parts.push(note(`Allocated outside an arena: ${counted(outside, "buffer")}.`));
    this.body.replaceChildren(...parts);
    Object.assign(this, { count: this.buffers.length, cursor: -1 });
    const total = spellBytes(arenas.reduce((sum, arena) => sum + arena.size, 0));
    this.subtitle.textContent = total + (assumed ? `, if each dynamic size is ${assumed}` : "");
  }

  chart({ device, size, buffers }, commands) {
    const boxes = buffers.map((buffer) => {
      const index = this.buffers.push(buffer) - 1;
      const height = Math.max(buffer.size, size / 100); // A small buffer must stay visible.
      const place = {
        x: percent(buffer.first, commands),
        width: percent(buffer.last + 1 - buffer.first, commands),
        y: percent(Math.max(size - buffer.offset - height, 0), size),
        height: percent(height, size),
      };
      const title = svg("title", {}, this.textOf(index));
      return svg("rect", { ...this.itemAttributes(index, "buffer"), ...place }, title);
    });
    const apart = spellBytes(buffers.reduce((sum, buffer) => sum + buffer.size, 0));
    const live = spellBytes(mostLive(buffers, commands));
    const holds = `${counted(buffers.length, "buffer")} of ${apart} in ${spellBytes(size)}`;
    const ends = ["command 1", "time →", `command ${commands}`];
    return [
      note(`${device ? `@${device}: ` : ""}${holds}; at most ${live} live`),
      svg("svg", {}, svg("rect", { class: "axis", width: "100%", height: "100%" }), boxes),
      html("div", { class: "ends note" }, ends.map((text) => html("span", {}, text))),
    ];
  }

  textOf(index) {
    const { size, offset, first, last, writers } = this.buffers[index];
    const names = writers.flatMap((origin) => nodeAt.get(origin)?.name ?? []).join(", ");
    const place = `${spellBytes(size)} at offset ${offset.toLocaleString("en")}`;
    return `${place}, live in commands ${first + 1} to ${last + 1}${names && `, from ${names}`}`;
  }

  choose(index) {
    select(this.buffers[index].writers, this, this.textOf(index));
  }

  markOf(index) {
    const { writers, readers } = this.buffers[index];
    const isSelected = (origin) =>
      nodeAt.has(origin) ? selection.nodes.has(nodeAt.get(origin)) : selection.origins.has(origin);
    return writers.some(isSelected) ? "chosen" : readers.some(isSelected) ? "related" : null;
  }
}
