"use strict";
// Only the rows in view exist as elements, and nothing recurses, so neither size nor depth slows the page.
const ROW_HEIGHT = 28, INDENT = 18, MOST_INDENTS = 16, FIRST_ROWS = 32, MOST_LEGEND_ENTRIES = 200;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const view = byId("tree");

const nodes = [];
for (const [parentId, condition, clause, feature, prediction, colour, rows, spread, shares, position, leaves] of data.nodes) {
  const parent = nodes[parentId];
  const node = {
    id: nodes.length, parent, depth: parent ? parent.depth + 1 : 0, children: [], open: false,
    condition, clause, feature, prediction, colour, rows, spread, shares, position, leaves,
  };
  parent?.children.push(node);
  nodes.push(node);
}
let listed = [], chosen = nodes[0], matches = new Set();

// Strings among the children become text nodes, so labels are never read as markup.
function element(tag, className, children = [], style = {}) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  Object.assign(made.style, style);
  return made;
}
const span = (className, ...children) => element("span", className, children);
const swatch = (background) => element("span", "swatch", [], { background });
const counted = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const bar = (parts) =>
  span("bar", ...parts.map(([background, share]) => element("span", "", [], { background, width: `${100 * share}%` })));

function inReadingOrder(descends) {
  const order = [], pending = [nodes[0]];
  while (pending.length) {
    const node = pending.pop();
    order.push(node);
    if (descends(node)) for (let i = node.children.length - 1; i >= 0; i--) pending.push(node.children[i]);
  }
  return order;
}

function emphasised(condition, feature) {
  const at = condition.startsWith(`${feature} `) ? 0 : condition.indexOf(` < ${feature} `) + 3;
  return [condition.slice(0, at), span("tested", feature), condition.slice(at + feature.length)];
}

function row(node, index, indents) {
  const inner = node.children.length > 0;
  const parts = node.position === null
    ? node.shares.map(([label, share]) => [data.legend[label][1], share])
    : [[node.colour, Math.max(node.position, 0.02)]];
  const branch = span("branch", ...(node.parent ? emphasised(node.condition, node.parent.feature) : ["all rows"]));
  branch.title = branch.textContent;
  const split = span(matches.has(node) ? "match" : "", node.feature);
  const below = inner && (!node.open || matches.has(node))
    ? [split, ` · ${counted(node.leaves, "leaf", "leaves")}`]
    : [];
  const made = element("div", inner ? "row" : "row leaf", [
    element("span", "guides", [], { width: `${indents * INDENT}px` }),
    span("toggle", inner ? (node.open ? "▾" : "▸") : ""),
    branch,
    span("below", ...below),
    span("verdict", swatch(node.colour), node.prediction),
    bar(parts),
    span("figure spread", node.spread),
    span("figure", node.rows),
  ], { top: `${index * ROW_HEIGHT}px` });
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

function draw() {
  const first = Math.max(0, Math.floor(view.scrollTop / ROW_HEIGHT));
  const inView = listed.slice(first, first + Math.ceil(view.clientHeight / ROW_HEIGHT) + 1);
  // Far down a deep tree, the ancestors that every row in view shares are left out of the indent.
  const depths = inView.map((node) => node.depth);
  const skipped = Math.max(0, Math.min(Math.min(...depths), Math.max(...depths) - MOST_INDENTS));
  const squeeze = Math.min(1, MOST_INDENTS / Math.max(1, Math.max(...depths) - skipped));
  byId("rows").replaceChildren(...inView.map((node, i) => row(node, first + i, (node.depth - skipped) * squeeze)));
}

function describe(node) {
  const clauses = new Map(), path = [];
  for (let step = node; step.parent; step = step.parent) path.push(step);
  for (const step of path.reverse()) clauses.set(step.parent.feature, step.clause);
  const line = (word, text) => element("div", "", [element("b", "", [word.padEnd(5)]), text]);
  const tests = clauses.size ? [...clauses.values()] : ["true"];
  byId("rule").replaceChildren(...tests.map((test, i) => line(i ? "and" : "if", test)), line("then", node.prediction));
  byId("name").textContent = `${node.children.length ? "Node" : "Leaf"} ${node.id}`;
  const facts = [node.rows, `depth ${node.depth}`];
  if (node.position !== null) facts.push(node.spread);
  if (node.children.length) facts.push(`splits on ${node.feature}`);
  byId("size").textContent = facts.join(" · ");
  const shares = [...node.shares].sort((a, b) => b[1] - a[1]).map(([label, share]) => {
    const [text, colour] = data.legend[label];
    return element("div", "share", [span("", text), bar([[colour, share]]), span("", `${(100 * share).toFixed(1)}%`)]);
  });
  byId("classes").replaceChildren(...(shares.length ? [element("h3", "", ["Classes"]), ...shares] : []));
}

// Select a node, unfold the way to it and bring it into view.
function choose(node) {
  chosen = node;
  for (let above = node.parent; above; above = above.parent) above.open = true;
  listed = inReadingOrder((each) => each.open);
  byId("rows").style.height = `${listed.length * ROW_HEIGHT}px`;
  const top = listed.indexOf(node) * ROW_HEIGHT;
  const beyond = Math.max(view.scrollTop - top, top + ROW_HEIGHT - view.scrollTop - view.clientHeight);
  if (beyond > ROW_HEIGHT) view.scrollTop = top - view.clientHeight / 3;
  else if (beyond > 0) view.scrollTop += top < view.scrollTop ? -beyond : beyond;
  view.setAttribute("aria-activedescendant", `node-${node.id}`);
  describe(node);
  draw();
}

function showMatch(step) {
  const found = [...matches], at = found.indexOf(chosen);
  if (!found.length) return;
  const next = at < 0 || step === 0 ? 0 : (at + step + found.length) % found.length;
  byId("found").value = `${(next + 1).toLocaleString("en")} of ${counted(found.length, "split", "splits")}`;
  choose(found[next]);
}

const features = new Set(nodes.map((node) => node.feature).filter((name) => name !== null));
byId("search").oninput = ({ target: { value } }) => {
  const wanted = features.has(value)
    ? (name) => name === value
    : (name) => value && name?.toLowerCase().includes(value.toLowerCase());
  matches = new Set(inReadingOrder(() => true).filter((node) => wanted(node.feature)));
  byId("previous").disabled = byId("next").disabled = !matches.size;
  byId("found").value = value ? "no splits" : "";
  showMatch(0);
  draw();
};
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") showMatch(event.shiftKey ? -1 : 1);
};
byId("next").onclick = () => showMatch(1);
byId("previous").onclick = () => showMatch(-1);
byId("unfold").onclick = () => {
  for (const node of nodes) node.open = true;
  choose(chosen);
};
byId("fold").onclick = () => {
  for (const node of nodes) node.open = !node.parent;
  choose(nodes[0]);
};
view.onkeydown = (event) => {
  const at = listed.indexOf(chosen), inner = chosen.children.length > 0;
  const targets = {
    ArrowDown: listed[at + 1], ArrowUp: listed[at - 1], Home: listed[0], End: listed.at(-1),
    ArrowRight: chosen.children[0], ArrowLeft: chosen.parent,
  };
  if (!(event.key in targets)) return;
  event.preventDefault();
  const toggles = inner && event.key === (chosen.open ? "ArrowLeft" : "ArrowRight");
  if (toggles) chosen.open = !chosen.open;
  choose(toggles ? chosen : targets[event.key] ?? chosen);
};
view.onscroll = window.onresize = draw;

for (const name of features) byId("features").append(new Option(name, name));
for (const [text, colour] of data.legend.slice(0, MOST_LEGEND_ENTRIES)) byId("legend").append(span("", swatch(colour), text));
if (data.legend.length > MOST_LEGEND_ENTRIES) byId("legend").append(`${data.legend.length - MOST_LEGEND_ENTRIES} more`);

for (const column of ["prediction", "spread", "rows"]) {
  const longest = nodes.reduce((most, node) => Math.max(most, node[column].length), 0);
  view.style.setProperty(`--${column}`, Math.min(longest, 18));
}

// Start with the root open, and as many whole depths below it as make a screenful.
const tooDeep = nodes[FIRST_ROWS]?.depth ?? Infinity;
for (const node of nodes) node.open = !node.parent || node.depth + 1 < tooDeep;
choose(nodes[0]);
