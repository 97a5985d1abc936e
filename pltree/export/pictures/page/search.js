// Finding the splits on a feature, and the branches that a category takes.
const features = new Set(nodes.map((node) => node.feature).filter((name) => name !== null));
// Each node that matches, in reading order, with the text that says why. A long branch may not show it.
let matches = new Map();
// Where the reader was when the typing began. It is forgotten when a node is chosen in any other way.
let placeBeforeTyping = null;

function findMatches() {
  const text = byId("search").value.trim(), order = text ? inReadingOrder(() => true) : [];
  const matching = (isWanted) => order.flatMap((node) => {
    const label = node.labels.find(isWanted);
    if (node.feature !== null && isWanted(node.feature)) return [[node, `→ ${node.feature}`]];
    return label === undefined ? [] : [[node, label]];
  });
  matches = new Map(findByName(text, matching));
  byId("previous").disabled = byId("next").disabled = !matches.size;
  countMatches();
}

function countMatches() {
  const at = [...matches.keys()].indexOf(chosen);
  const count = matches.size ? counted(matches.size, "match", "matches") : "no matches";
  byId("found").value = byId("search").value.trim() && (at < 0 ? count : `${(at + 1).toLocaleString("en")} of ${count}`);
}

function openMatch(node) {
  node.open = true;
  choose(node);
}

// On from the chosen node, whether or not that is a match, and round at the end.
function showMatch(step) {
  if (!matches.size) return;
  const order = inReadingOrder(() => true);
  let at = order.indexOf(chosen);
  do at = (at + step + order.length) % order.length;
  while (!matches.has(order[at]));
  openMatch(order[at]);
  byId(`node-${chosen.id}`).scrollIntoView({ block: "nearest" });
}

// The first letters of a word may match where the whole word does not, so each keystroke starts from the same place.
byId("search").oninput = () => {
  const place = placeBeforeTyping ?? { node: chosen, open: nodes.map((node) => node.open), scrollTop: view.scrollTop };
  for (const node of nodes) node.open = place.open[node.id];
  findMatches();
  if (matches.size) {
    openMatch(matches.keys().next().value);
  } else {
    choose(place.node);
    view.scrollTop = place.scrollTop;
    drawOutline();
  }
  placeBeforeTyping = place;
};
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") showMatch(event.shiftKey ? -1 : 1);
  if (event.key === "Escape" && matches.size) {
    event.preventDefault();
    placeBeforeTyping = null;
    view.focus();
  }
};
byId("next").onclick = () => showMatch(1);
byId("previous").onclick = () => showMatch(-1);
for (const name of features) byId("features").append(new Option(name, name));
