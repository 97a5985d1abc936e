"use strict";
// The tree, and what every part of the page needs. Nothing recurses, so no depth is too great.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const isRegression = !data.classes.length;
const [numberName] = data.measure.split(" "); // In regression it is "Mean", or "Step" in a boosted tree.
const sizeName = data.unit === "rows" ? "Rows" : "Weight";
// Shrinkage and class weights make the shares something other than the rates of the rows.
const rateName = data.sharesOf ? "Rate" : "Probability";
const ownClassName = data.sharesOf ? "% in that class" : "Probability";
const ofAllName = `% of all ${data.unit}`;
const { newData } = data;
const newSizeName = `${newData?.unit === "weight" ? "Weight" : "Rows"} in new data`;
const newValueName = `${isRegression ? "Mean" : "Rate"} in new data`;

function withFields(table, id, into) {
  table.fields.forEach((field, i) => { into[field] = table.nodes[id][i]; });
  return into;
}

const nodes = [];
for (const id of data.nodes.keys()) {
  const node = withFields(data, id, { id, children: [], open: false, inNewData: newData && withFields(newData, id, {}) });
  node.parent = nodes[node.parentId];
  node.depth = node.parent ? node.parent.depth + 1 : 0;
  node.parent?.children.push(node);
  nodes.push(node);
}
const root = nodes[0];
let chosen = root;

const isEmpty = (node) => !node.size && !node.inNewData?.size;
const isShown = (node) => !isEmpty(node) || byId("empty").checked;
const nameOf = (node) => `${node.children.length ? "Node" : "Leaf"} ${node.id}`;
const counted = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

function inReadingOrder(descends) {
  const order = [], pending = [root];
  while (pending.length) {
    const node = pending.pop();
    if (isShown(node)) order.push(node);
    if (descends(node)) for (let i = node.children.length - 1; i >= 0; i--) pending.push(node.children[i]);
  }
  return order;
}

function pathTo(node) {
  const path = [];
  for (let step = node; step; step = step.parent) path.push(step);
  return path.reverse();
}

// A node's clause holds all that is known of its feature, so a rule needs only the last on each.
const lastSteps = (node) => [...new Map(pathTo(node).slice(1).map((step) => [step.parent.feature, step])).values()];

function ruleOf(node, clauseOf) {
  const clauses = lastSteps(node).map(clauseOf);
  return clauses.length ? clauses.map((text) => (text.endsWith(" or missing") ? `(${text})` : text)) : ["true"];
}

// Like the branches, this says "or missing" only where training rows were.
const segmentOf = (node) => ruleOf(node, (step) => (step.sawMissing ? step.clause : step.clause.replace(/ or missing$/, "")));

// A name is found whatever its case, and whether spaces, underscores or hyphens part its words.
const searchForm = (name) => name.normalize().toLowerCase().replace(/[\s_-]+/g, " ").trim() || name.trim();

// `find` lists what has a wanted name. A whole name finds only itself, so that "male" does not find "female".
function findByName(text, find) {
  const wanted = searchForm(text), whole = find((name) => searchForm(name) === wanted);
  return whole.length ? whole : find((name) => searchForm(name).includes(wanted));
}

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
const chip = (node) => element("span", "chip", [node.figure], { background: node.colour });
const verdict = (node) => (data.measure ? [node.prediction] : [swatch(node.colour), node.prediction]);
const bar = (shares) =>
  span("bar", ...shares.map(([index, share]) =>
    element("span", "", [], { background: data.classes[index][1], width: `${100 * share}%` })));

function linkTo(node, ...children) {
  const link = element("a", "", children);
  link.href = `#node=${node.id}`;
  return link;
}
