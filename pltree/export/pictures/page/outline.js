// The tree as an outline that folds. Only the rows in view exist as elements, so size does not slow it.
const view = byId("tree");
// In pixels: the indent of one depth, and the room that is kept for a branch's text and for all its indents.
const WIDEST_INDENT = 18, TEXT_ROOM = 260, INDENT_ROOM = 80;
const INDENT_ON_PAPER = 11, MOST_INDENTS_ON_PAPER = 12;
let listed = [], printing = false, outlineColumns = [], roomForIndents = 0;

// The class, the heading and the content of each column after the branch.
function headOutline() {
  const unlessEmpty = (content) => (node) => (node.size ? content(node) : []);
  outlineColumns = [
    !isRegression && ["verdict", "Predicts", verdict],
    !data.measure && ["mix", "Classes", unlessEmpty((node) => [bar(node.shares)])],
    ["figure value", measure.name, valueCell],
    newData && ["figure new-value", newValueName, (node) => [newValueText(node)]],
    root.deviation && !newData && ["figure deviation", "Standard deviation", unlessEmpty((node) => [node.deviation])],
    ["figure size", sizeName, (node) => [node.sizeText]],
    newData
      ? ["figure new-size", newSizeName, (node) => [node.inNewData.sizeText]]
      : ["figure of-all", ofAllName, (node) => [node.ofAll]],
  ].filter(Boolean);
  byId("headings").replaceChildren(span("words", "Branch"), ...outlineColumns.map(([className, heading]) => span(className, heading)));
}

// Where the branches lack room, the bars go first, and then the figures move to a second line.
function fitOutline() {
  const spare = () => byId("headings").firstChild.offsetWidth - TEXT_ROOM;
  for (const layout of ["", "tight", "tight stacked"]) {
    byId("outline").className = layout;
    if (spare() >= INDENT_ROOM) break;
  }
  roomForIndents = Math.max(spare(), INDENT_ROOM / 2);
}

// The style sheet sets the height by the layout.
const rowHeight = () => parseFloat(getComputedStyle(view).getPropertyValue("--row"));

function emphasised({ condition, parent: { feature } }) {
  const at = condition.startsWith(`${feature} `) ? 0 : condition.indexOf(` < ${feature} `) + 3;
  return [condition.slice(0, at), span("tested", feature), condition.slice(at + feature.length)];
}

function outlineRow(node, index, indents) {
  const inner = node.children.length > 0, match = matches.get(node);
  const branch = span("branch", ...(node.parent ? emphasised(node) : ["all rows"]));
  branch.title = branch.textContent;
  const below = inner && !node.open && !match ? [`→ ${node.feature} · ${counted(node.leaves, "leaf", "leaves")}`] : [];
  const made = element("div", `row${inner ? "" : " leaf"}${isEmpty(node) ? " empty" : ""}`, [
    span("guides"),
    span("toggle", inner ? (node.open ? "▾" : "▸") : ""),
    span("words", branch, match ? element("mark", "match", [match]) : span("below", ...below)),
    ...outlineColumns.map(([className, , content]) => span(className, ...content(node))),
  ]);
  made.style.setProperty("--index", index);
  made.style.setProperty("--indents", indents);
  made.id = `node-${node.id}`;
  made.role = "treeitem";
  made.ariaLevel = node.depth + 1;
  made.ariaSelected = node === chosen;
  if (inner) made.ariaExpanded = node.open;
  made.onclick = (event) => {
    if (inner && (event.target.className === "toggle" || event.detail === 2)) node.open = !node.open;
    choose(node);
  };
  return made;
}

function drawOutline() {
  const height = rowHeight(), mostIndents = printing ? MOST_INDENTS_ON_PAPER : Math.floor(roomForIndents / WIDEST_INDENT);
  const first = printing ? 0 : Math.max(0, Math.floor(view.scrollTop / height));
  const inView = printing ? listed : listed.slice(first, first + Math.ceil(view.clientHeight / height) + 1);
  // Far down a deep tree, the ancestors that every row in view shares are left out of the indent.
  const deepest = inView.reduce((most, node) => Math.max(most, node.depth), 0);
  const skipped = inView.reduce((least, node) => Math.min(least, node.depth), Math.max(0, deepest - mostIndents));
  const squeeze = Math.min(1, mostIndents / Math.max(1, deepest - skipped));
  byId("rows").style.setProperty("--indent", `${squeeze * (printing ? INDENT_ON_PAPER : WIDEST_INDENT)}px`);
  const rows = document.createDocumentFragment();
  inView.forEach((node, i) => rows.append(outlineRow(node, first + i, node.depth - skipped)));
  // A screen reader follows the chosen row, even when it has been scrolled out of view.
  if (!inView.includes(chosen) && listed.includes(chosen)) rows.append(outlineRow(chosen, listed.indexOf(chosen), 0));
  byId("rows").replaceChildren(rows);
}

// Unfold the way to the chosen node, and bring it into view.
function revealChosen() {
  for (let above = chosen.parent; above; above = above.parent) above.open = true;
  listed = inReadingOrder((node) => node.open);
  byId("rows").style.setProperty("--count", listed.length);
  const height = rowHeight(), top = listed.indexOf(chosen) * height;
  const beyond = Math.max(view.scrollTop - top, top + height - view.scrollTop - view.clientHeight);
  if (beyond > height) view.scrollTop = top - view.clientHeight / 3;
  else if (beyond > 0) view.scrollTop += top < view.scrollTop ? -beyond : beyond;
  view.setAttribute("aria-activedescendant", `node-${chosen.id}`);
  drawOutline();
}

view.onscroll = drawOutline;
view.onfocus = () => view.matches(":focus-visible") && revealChosen();
view.onkeydown = (event) => {
  if (event.key.toLowerCase() === "c" && getSelection().isCollapsed) copyRule();
  const at = listed.indexOf(chosen), screen = Math.floor(view.clientHeight / rowHeight());
  const targets = {
    ArrowDown: listed[at + 1], ArrowUp: listed[at - 1], Home: root, End: listed.at(-1),
    PageDown: listed[at + screen] ?? listed.at(-1), PageUp: listed[at - screen] ?? root,
    ArrowRight: chosen.children.find(isShown), ArrowLeft: chosen.parent, Enter: chosen, " ": chosen,
  };
  if (!(event.key in targets) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const toggles = chosen.children.length && ["Enter", " ", chosen.open ? "ArrowLeft" : "ArrowRight"].includes(event.key);
  if (toggles) chosen.open = !chosen.open;
  choose(toggles ? chosen : targets[event.key] ?? chosen);
};
byId("unfold").onclick = () => {
  for (const node of nodes) node.open = true;
  choose(chosen);
};
byId("fold").onclick = () => {
  for (const node of nodes) node.open = node === root;
  choose(root);
};

const everyCount = nodes.flatMap((node) => (newData ? [node, node.inNewData] : [node]));
for (const field of ["prediction", "figure", "deviation", "sizeText"]) {
  const longest = everyCount.reduce((most, counts) => Math.max(most, counts[field]?.length ?? 0), 0);
  byId("outline").style.setProperty(`--${field}`, Math.min(longest, 20));
}
headOutline();
