// Lays out the panes, and ties them to the selection, the search and the keys.

const MOST_LISTED = 12; // The details list this many source lines or dispatches.

const source = new Source(data.panes[0]);
const listings = [source, ...data.panes.slice(1).map((pane) => new Listing(pane))];
const views = [new Graph(), new Arena(), ...(data.profile ? [new Profile(data.profile)] : [])];
const panels = [...listings, ...views];
// The page opens with only these panes, so that each is wide enough for its lines.
const OPEN_AT_FIRST = ["source", "flow", data.profile ? "profile" : "graph"];
let current = source; // This pane had the focus last.
let shown = null;

function showFunction(owner) {
  shown = owner;
  byId("function").selectedIndex = data.functions.indexOf(owner);
  for (const view of views) view.show?.(owner);
}

function listed(title, items, spell) {
  if (items.length === 0) return [];
  const more = items.length > MOST_LISTED ? ` and ${items.length - MOST_LISTED} more` : "";
  return html("p", {}, html("b", {}, `${title} `), items.slice(0, MOST_LISTED).map(spell), more);
}

// Spells source lines, as in "line 7", "lines 20-24" and "net.py:70".
function spellPlaces(places) {
  const sorted = [...places].map((place) => data.places[place]);
  sorted.sort((a, b) => a[0].localeCompare(b[0]) || a[1] - b[1]);
  const runs = [];
  for (const [file, line] of sorted) {
    const run = runs.at(-1);
    if (run?.file === file && run.last === line - 1) run.last = line;
    else runs.push({ file, first: line, last: line });
  }
  return runs.map(({ file, first, last }) => {
    const [noun, lines] = first === last ? ["line", first] : ["lines", `${first}-${last}`];
    return file === data.filename ? `${noun} ${lines}` : `${file}:${lines}`;
  });
}

function showDetails() {
  const nodeButton = (node) => {
    const button = html("button", {}, node.name + (node.share ? ` ${spellShare(node.share)}` : ""));
    button.addEventListener("click", () => {
      select([node.origin], null, `${node.name}: ${node.types}`);
      if (views[0].element.hidden) toggle(views[0]);
      views[0].body.focus();
    });
    return button;
  };
  const parts = [
    listed("From", spellPlaces(placesOf(selection.origins)), (text, n) => (n ? `, ${text}` : text)),
    listed("Runs in", [...selection.nodes].filter((node) => !isOuter(node)), nodeButton),
    selection.origins.size && !selection.nodes.size ? html("p", {}, "No dispatch computes it.") : [],
    selection.text ? html("p", { class: "code" }, coloured(selection.text.trim())) : [],
  ];
  byId("details").replaceChildren(...parts.flat());
}

selection.onChange = (from) => {
  const owners = [...selection.nodes].map((node) => node.owner);
  if (owners.length && !owners.includes(shown)) showFunction(owners[0]);
  source.update();
  for (const panel of panels) {
    if (panel !== from) panel.follow();
    panel.draw();
  }
  showDetails();
};

function arrange() {
  const count = listings.filter((panel) => !panel.element.hidden).length;
  byId("phases").style.setProperty("--columns", count > 3 ? Math.ceil(count / 2) : count);
  byId("phases").hidden = count === 0;
  byId("views").hidden = views.every((panel) => panel.element.hidden);
  for (const panel of panels) if (panel.cursor >= 0) panel.reveal("center");
}

function zoom(isZoomed) {
  document.querySelector("main").classList.toggle("zoomed", isZoomed);
  for (const panel of panels) panel.element.classList.toggle("zoomed", isZoomed && panel === current);
  arrange();
}

function toggle(panel) {
  const { element, button } = panel;
  element.hidden = !element.hidden;
  button.setAttribute("aria-pressed", !element.hidden);
  zoom(false);
  if (current.element.hidden) panels.find((other) => !other.element.hidden)?.body.focus();
}

function search(step) {
  const words = byId("search").value.toLowerCase();
  const matches = (index) => current.textOf(index).toLowerCase().includes(words);
  const isLine = /^\d+$/.test(words) && current instanceof Listing;
  const index = isLine ? Math.max(Number(words) - 1, 0) : current.next(matches, step);
  byId("found").textContent = index < 0 ? `not in ${current.name}` : "";
  if (words && index >= 0) current.moveTo(index, "center");
}

byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") search(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") current.body.focus();
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const numbered = /^\d$/.test(event.key) && panels[(Number(event.key) + 9) % 10];
  if (numbered) toggle(numbered);
  else if (event.key === "/") byId("search").select();
  else if (event.key === "z") zoom(!current.element.classList.contains("zoomed"));
  else if (event.key === "Escape") select([], null, "");
  else return;
  event.preventDefault();
});

panels.forEach((panel, position) => {
  const isOpen = OPEN_AT_FIRST.includes(panel.name);
  panel.element.hidden = !isOpen;
  panel.button = html("button", { "aria-pressed": isOpen }, `${(position + 1) % 10} ${panel.name}`);
  panel.button.addEventListener("click", () => toggle(panel));
  panel.body.addEventListener("focus", () => (current = panel));
  byId("toggles").append(panel.button);
});
byId("phases").append(...listings.map((panel) => panel.element));
byId("views").append(...views.map((panel) => panel.element));
byId("function").append(...data.functions.map(({ name }) => html("option", {}, `@${name}`)));
byId("function").hidden = data.functions.length === 1;
byId("function").addEventListener("change", (event) => {
  showFunction(data.functions[event.target.selectedIndex]);
  for (const view of views) view.draw();
});
document.title = `${data.filename} · refc explore`;
byId("title").textContent = data.filename;
byId("summary").textContent = `for ${data.target}`;
showFunction(data.functions.find(({ name }) => name === data.shown));
arrange();
source.body.focus();
