// Lists the time of each dispatch, the costliest first.

const spellShare = (share) => `${(100 * share).toFixed(1)}%`;
const spellTime = (seconds) => (1e3 * seconds).toFixed(4);

class Profile extends Panel {
  inlineAlignment = "start";

  constructor(profile) {
    const median = `the median of ${counted(profile.calls, "call")}`;
    super("profile", `@${profile.function}: ${spellTime(profile.seconds)} ms, ${median}`);
    this.rows = profile.dispatches;
    this.count = this.rows.length;
    this.findNodes(data.functions.find(({ name }) => name === profile.function).nodes);
    const titles = ["dispatch", "line", "ms", "share", "runs", "GFLOP/s", "GB/s", "of its limit"];
    const head = html("tr", {}, titles.map((title) => html("th", {}, title)));
    const rows = this.rows.map((_, index) => this.row(index));
    this.body.append(html("table", {}, html("thead", {}, head), html("tbody", {}, rows)));
  }

  // A row is one kernel at one location, and the copies of an inlined function share that.
  findNodes(nodes) {
    const keyOf = ({ name, location }) => `${name} ${location}`;
    const found = new Map(nodes.map((node) => [keyOf(node), []]));
    for (const node of nodes) found.get(keyOf(node)).push(node);
    for (const row of this.rows) {
      row.nodes = found.get(keyOf(row)) ?? [];
      for (const node of row.nodes) node.share = row.share_of_time / row.nodes.length;
    }
  }

  row(index) {
    const row = this.rows[index];
    const share = html("td", { class: "share" }, spellShare(row.share_of_time));
    share.style.setProperty("--share", `${(100 * row.seconds) / this.rows[0].seconds}%`);
    const limit = `${spellShare(row.share_of_limit)} of ${row.limit}`;
    const rates = row.limit ? [row.gflops.toFixed(1), row.gbps.toFixed(1), limit] : ["", "", ""];
    const cells = (...texts) => texts.map((text) => html("td", {}, String(text)));
    const name = row.device ? `${row.name} on ${row.device}` : row.name;
    const line = row.location?.split(":").at(-2) ?? "";
    const all = [...cells(name, line, spellTime(row.seconds)), share, ...cells(row.runs, ...rates)];
    return html("tr", this.itemAttributes(index, ""), all);
  }

  textOf(index) {
    const { name, location, seconds, runs } = this.rows[index];
    return `${name} at ${location}: ${spellTime(seconds)} ms in ${counted(runs, "run")}`;
  }

  choose(index) {
    const { nodes, location } = this.rows[index];
    // A copy is no node of the graph.
    const place = data.places.findIndex(([file, line]) => location?.startsWith(`${file}:${line}:`));
    const origins = nodes.length ? nodes.map((node) => node.origin) : originsAt(place);
    select(origins, this, this.textOf(index));
  }

  markOf(index) {
    return this.rows[index].nodes.some((node) => selection.nodes.has(node)) ? "chosen" : null;
  }
}
