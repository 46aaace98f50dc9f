// Draws the dispatch graph of one function, from left to right.

const BOX = { width: 132, height: 34, across: 160, down: 46, margin: 12, letters: 17 };

const isOuter = (node) => node.kind === "argument" || node.kind === "result";
const clipped = (text) => (text.length > BOX.letters ? `${text.slice(0, BOX.letters - 1)}…` : text);

// Each node stands right of what it reads, but no further left of its first reader than it must.
function columnsOf(nodes) {
  const columns = [];
  const earlier = (node, index) => node.reads.filter((other) => other < index);
  nodes.forEach((node, index) => {
    columns.push(greatest(earlier(node, index).map((other) => columns[other] + 1)));
  });
  const limits = new Map();
  for (let index = nodes.length - 1; index >= 0; index--) {
    columns[index] = limits.get(index) ?? columns[index];
    for (const other of earlier(nodes[index], index)) {
      limits.set(other, Math.min(limits.get(other) ?? Infinity, columns[index] - 1));
    }
  }
  return columns;
}

// Work goes at the top of its column, and arguments and results below.
function cornersOf(nodes) {
  const columns = columnsOf(nodes);
  const heights = new Map();
  const corners = [];
  for (const outer of [false, true]) {
    nodes.forEach((node, index) => {
      if (isOuter(node) !== outer) return;
      const row = heights.get(columns[index]) ?? 0;
      heights.set(columns[index], row + 1);
      corners[index] = { x: BOX.margin + columns[index] * BOX.across, y: 30 + row * BOX.down };
    });
  }
  return corners;
}

// An edge that passes other columns, or that goes back round a loop, arches over the boxes.
function edgePath(from, to) {
  const [x0, y0] = [from.x + BOX.width, from.y + BOX.height / 2];
  const [x1, y1] = [to.x, to.y + BOX.height / 2];
  const bend = (BOX.across - BOX.width) / 2;
  const arrow = "m -5 -3 l 5 3 l -5 3";
  if (to.x - from.x === BOX.across) {
    return `M ${x0} ${y0} C ${x0 + bend} ${y0} ${x1 - bend} ${y1} ${x1} ${y1} ${arrow}`;
  }
  const lanes = Math.min(Math.abs(to.x - from.x) / BOX.across, 7);
  const over = from.y - (from.y === 30 ? 3 * lanes + 3 : 6);
  const leave = `C ${x0 + bend} ${y0} ${x0 + bend} ${over} ${x0 + (x1 > x0 ? 2 * bend : 0)} ${over}`;
  const enter = `C ${x1 - bend} ${over} ${x1 - 1.5 * bend} ${y1} ${x1} ${y1}`;
  return `M ${x0} ${y0} ${leave} H ${x1 - (x1 > x0 ? 2 * bend : 0)} ${enter} ${arrow}`;
}

class Graph extends Panel {
  steps = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };

  constructor() {
    super("graph", "");
  }

  show({ nodes }) {
    Object.assign(this, { nodes, count: nodes.length, cursor: -1 });
    const corners = cornersOf(nodes);
    const most = greatest(nodes.map((node) => node.share ?? 0));
    this.edges = nodes.flatMap((node, index) =>
      node.reads.map((other) => {
        const d = edgePath(corners[other], corners[index]);
        const element = svg("path", { class: other < index ? "edge" : "edge back", d });
        return { element, ends: [nodes[other], node] };
      }),
    );
    const size = {
      width: greatest(corners.map(({ x }) => x)) + BOX.across,
      height: greatest(corners.map(({ y }) => y)) + BOX.down,
    };
    const boxes = nodes.map((_, index) => this.box(index, corners[index], most));
    this.body.replaceChildren(svg("svg", size, this.edges.map((edge) => edge.element), boxes));
    const dispatches = nodes.filter((node) => node.kind === "dispatch");
    const kernels = new Set(dispatches.map((node) => node.kernel)).size;
    this.subtitle.textContent = nodes.length
      ? `${counted(dispatches.length, "dispatch", "dispatches")} of ${counted(kernels, "kernel")}`
      : "none, since the program starts after flow";
  }

  box(index, { x, y }, mostShare) {
    const node = this.nodes[index];
    const { width, height } = BOX;
    const attributes = this.itemAttributes(index, isOuter(node) ? "node outer" : "node");
    const heat = node.share ? (width * node.share) / mostShare : 0;
    return svg(
      "g",
      { ...attributes, transform: `translate(${x} ${y})` },
      svg("title", {}, this.textOf(index)),
      svg("rect", { class: "box", width, height, rx: 4 }),
      svg("rect", { class: "heat", y: height - 3, width: heat, height: 3 }),
      svg("text", { x: 5, y: 14 }, clipped(node.name)),
      svg("text", { class: "note", x: 5, y: 27 }, clipped(node.types)),
    );
  }

  textOf(index) {
    const { name, types, reads } = this.nodes[index];
    const read = reads.map((other) => this.nodes[other].name).join(", ");
    return `${name}: ${types}${read && `, from ${read}`}`;
  }

  choose(index) {
    select([this.nodes[index].origin], this, this.textOf(index));
  }

  markOf(index) {
    return selection.nodes.has(this.nodes[index]) ? "chosen" : null;
  }

  draw() {
    super.draw();
    for (const { element, ends } of this.edges) {
      element.classList.toggle("related", ends.some((node) => selection.nodes.has(node)));
    }
  }
}
