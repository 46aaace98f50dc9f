// Holds the selection. An origin is an op of the inlined program, or a node of the dispatch graph.

const allNodes = data.functions.flatMap((owner) => owner.nodes.map((x) => Object.assign(x, { owner })));
const nodeAt = new Map(allNodes.map((node) => [node.origin, node]));

const selection = {
  origins: new Set(),
  primary: undefined, // This is shown first, as a dispatch also takes in distant constants.
  nodes: new Set(), // These nodes compute the selected origins.
  nearby: new Set(), // These are those nodes' origins, and all else that they compute.
  kernels: new Set(),
  text: "", // This is the text of the item that was picked.
  onChange: () => {},
};

function select(origins, panel, text) {
  const known = origins.filter((origin) => origin !== null && origin !== undefined);
  const picked = known.flatMap((origin) => nodeAt.get(origin) ?? []);
  const chosen = new Set([...known, ...picked.flatMap((node) => node.computes)]);
  const nodes = picked.length
    ? picked
    : allNodes.filter((node) => node.computes.some((origin) => chosen.has(origin)));
  Object.assign(selection, {
    origins: chosen,
    primary: picked[0]?.computes[0] ?? known[0],
    nodes: new Set(nodes),
    nearby: new Set(nodes.flatMap((node) => [node.origin, ...node.computes])),
    kernels: new Set(nodes.flatMap((node) => node.kernel ?? [])),
    text,
  });
  selection.onChange(panel);
}

const placesOf = (origins) => new Set([...origins].flatMap((origin) => data.origins[origin]));

// Returns the ops on a source line, in every copy, and those that a call on that line brings in.
function originsAt(place) {
  return data.origins.flatMap((places, origin) =>
    places.includes(place) && !nodeAt.has(origin) ? origin : [],
  );
}
