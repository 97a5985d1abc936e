// The two views, the address that names a place in them, and the start.
const FIRST_ROWS = 32;

function setAddress(hash, method) {
  try {
    history[method](null, "", hash);
  } catch {
    // A page that is framed in a notebook has no address of its own to change.
  }
}

function choose(node) {
  if (node !== chosen) showTopOfPanel();
  chosen = node;
  placeBeforeTyping = null;
  byId("show-tree").href = `#node=${node.id}`;
  setAddress(`#node=${node.id}`, "replaceState");
  describeChosen();
  countMatches();
  revealChosen();
}

function show(hash) {
  const inTable = hash === "#leaves", switches = byId("leaves-view").hidden === inTable;
  const focusWasInView = !document.activeElement.closest("header");
  byId("leaves-view").hidden = !inTable;
  byId("tree-view").hidden = inTable;
  byId("show-leaves").ariaCurrent = inTable ? "page" : null;
  byId("show-tree").ariaCurrent = inTable ? null : "page";
  if (inTable) {
    drawLeaves();
    if (switches && focusWasInView) byId("table").querySelector(`[data-node="${chosen.id}"] a`)?.focus();
    return;
  }
  const node = nodes[/^#node=(\d+)$/.exec(hash)?.[1]] ?? root;
  if (!isShown(node)) byId("empty").checked = true;
  fitOutline();
  choose(node);
  if (switches && focusWasInView) view.focus();
}

// A jump is a step in the browser's history, so that Back undoes it. Moving along the outline is not.
function visit(hash) {
  if (hash !== location.hash) setAddress(hash, "pushState");
  show(hash);
}

document.onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  visit(link.getAttribute("href"));
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input[type=search]")) return;
  event.preventDefault();
  byId(byId("tree-view").hidden ? "filter" : "search").focus();
};
window.onhashchange = () => show(location.hash);
window.onresize = () => {
  if (printing || byId("tree-view").hidden) return;
  const heightBefore = rowHeight();
  fitOutline();
  // Rows are taller in a narrow window, which would carry the chosen one out of view.
  if (rowHeight() === heightBefore) drawOutline();
  else revealChosen();
};

function setPrinting(isOn) {
  printing = isOn;
  if (isOn) return drawOutline();
  fitOutline();
  revealChosen();
}
window.onbeforeprint = () => setPrinting(true);
window.onafterprint = () => setPrinting(false);
matchMedia("print").onchange = (event) => setPrinting(event.matches);

const showAgain = () => show(byId("tree-view").hidden ? "#leaves" : `#node=${chosen.id}`);
const emptyLeaves = leaves.filter(isEmpty).length;
byId("empty-option").hidden = !emptyLeaves;
byId("empty-option").lastChild.textContent = `Show ${counted(emptyLeaves, "empty leaf", "empty leaves")}`;
byId("empty").onchange = () => {
  if (!isShown(chosen)) chosen = chosen.parent;
  findMatches();
  showAgain();
};
byId("rate-of").onchange = () => {
  readMeasure();
  headOutline();
  showAgain();
  byId("sheet").scrollTop = 0;
};

// Start with the root open, and as many whole depths below it as make a screenful.
const tooDeep = nodes.filter(isShown)[FIRST_ROWS]?.depth ?? Infinity;
for (const node of nodes) node.open = node === root || node.depth + 1 < tooDeep;
show(location.hash);
