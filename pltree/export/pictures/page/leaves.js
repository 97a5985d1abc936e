// The table of leaves, which sorts and filters. It grows by a page at a time, so size does not slow it.
// With a bound on the rate or mean, it lists the largest groups that keep to the bound, which may be inner nodes.
const PAGE_OF_LEAVES = 100;
const leaves = nodes.filter((node) => !node.children.length);
let sortedBy = "size", descending = true, mostLeaves = PAGE_OF_LEAVES;

// Its class, and the features and categories of its rule, which may name them only by those that it lacks.
const namesOf = (node) => (node.names ??=
  [node.prediction, ...lastSteps(node).flatMap((step) => [step.parent.feature, ...step.labels])]);

// A comparison with the NaN of an empty box is false, so that box drops nothing.
const boundIn = (id) => byId(id).valueAsNumber;
const boundsValue = () => !Number.isNaN(boundIn("least-value")) || !Number.isNaN(boundIn("most-value"));
const listsGroups = () => boundsValue() && !byId("leaves-only").checked;

// The number that a node's figure reads as. One such as ">99.9%" is no number, so the exact value stands in.
function figureShown(node) {
  const [value, text] = measure.of(node), shown = Number(text.replace(/[,%]/g, ""));
  return Number.isNaN(shown) ? value * (isRegression ? 1 : 100) : shown;
}

// The heading, the sort key and the content of each column, by its class.
function leafColumns() {
  const valueOf = (counts) => (counts.size ? measure.of(counts)[0] : -Infinity);
  const clauses = (node) =>
    segmentOf(node).flatMap((text, i) => (i ? [" ", span("clause", element("b", "", ["and "]), text)] : [span("clause", text)]));
  const below = (node) => (node.children.length ? [span("below", counted(node.leaves, "leaf", "leaves"))] : []);
  return {
    id: [listsGroups() ? "Node" : "Leaf", (node) => node.id, (node) => [linkTo(node, `${node.id}`), ...below(node)]],
    ...(!isRegression && { verdict: ["Predicts", (node) => node.prediction, verdict] }),
    value: [measure.name, valueOf, valueCell],
    ...(newData && { "new-value": [newValueName, (node) => valueOf(node.inNewData), (node) => [newValueText(node)]] }),
    size: [sizeName, (node) => node.size, (node) => [node.sizeText]],
    ...(newData
      ? { "new-size": [newSizeName, (node) => node.inNewData.size, (node) => [node.inNewData.sizeText]] }
      : { "of-all": [ofAllName, null, (node) => [node.ofAll]] }),
    segment: ["Conditions", null, clauses],
  };
}

// The nodes that pass the filters. None lies below another, so their sizes add up.
function keptNodes() {
  const text = byId("filter").value.trim(), candidates = listsGroups() ? nodes : leaves, isBounded = boundsValue();
  const [leastSize, least, most] = ["least-size", "least-value", "most-value"].map(boundIn);
  const isWithin = (node) => node.size > 0 && !(figureShown(node) < least || figureShown(node) > most);
  const named = text ? findByName(text, (isWanted) => candidates.filter((node) => namesOf(node).some(isWanted))) : candidates;
  const passing = new Set(named.filter((node) => !(node.size < leastSize) && (!isBounded || isWithin(node))));
  return inReadingOrder((node) => !passing.has(node)).filter((node) => passing.has(node));
}

function drawLeaves() {
  const columns = leafColumns(), key = columns[sortedBy][1], kept = keptNodes();
  const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
  kept.sort((a, b) => (descending ? -1 : 1) * order(key(a), key(b)) || b.size - a.size || a.id - b.id);
  for (const heading of byId("table").tHead.rows[0].cells) {
    (heading.querySelector("button") ?? heading).textContent = columns[heading.className][0];
    heading.ariaSort = heading.className === sortedBy ? (descending ? "descending" : "ascending") : null;
  }
  byId("table").tBodies[0].replaceChildren(...kept.slice(0, mostLeaves).map((node) => {
    const cells = Object.entries(columns).map(([name, [, , content]]) => element("td", name, content(node)));
    const row = element("tr", isEmpty(node) ? "empty" : "", cells);
    row.dataset.node = node.id;
    row.onclick = (event) => event.target.closest("a") || !getSelection().isCollapsed || visit(`#node=${node.id}`);
    return row;
  }));

  const size = kept.reduce((sum, node) => sum + node.size, 0);
  const share = (size / root.size).toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 });
  const total = counted(leaves.filter(isShown).length, "leaf", "leaves");
  const cut = kept.length > mostLeaves ? ` The first ${mostLeaves.toLocaleString("en")} are listed.` : "";
  const count = listsGroups() ? counted(kept.length, "group", "groups") : `${kept.length.toLocaleString("en")} of ${total}`;
  const groups = listsGroups() ? " A group is a node that passes the filters when none above it does." : "";
  byId("kept").value = `${count}, with ${share} of all ${data.unit}.${groups}${cut}`;
  byId("leaves-option").hidden = !boundsValue();
  byId("more").hidden = !cut;
}

function drawLeavesAfresh() {
  mostLeaves = PAGE_OF_LEAVES;
  drawLeaves();
  byId("sheet").scrollTop = 0;
}

for (const [name, [, key]] of Object.entries(leafColumns())) {
  const heading = element("th", name, key ? [element("button", "")] : []);
  heading.scope = "col";
  if (key) {
    heading.onclick = () => {
      descending = sortedBy === name ? !descending : /size|value/.test(name);
      sortedBy = name;
      drawLeavesAfresh();
    };
  }
  byId("table").tHead.rows[0].append(heading);
}
byId("table").style.setProperty("--figures", Object.keys(leafColumns()).length - 1);
byId("least-size-name").textContent = `${sizeName} at least`;
byId("least-value-name").textContent = isRegression ? `${numberName} at least` : `${rateName} at least (%)`;
byId("most-value-name").textContent = isRegression ? `${numberName} at most` : `${rateName} at most (%)`;
byId("leaves-view").oninput = drawLeavesAfresh;
byId("more").textContent = `Show ${PAGE_OF_LEAVES} more`;
byId("more").onclick = () => {
  mostLeaves += PAGE_OF_LEAVES;
  drawLeaves();
  byId("table").tBodies[0].rows[mostLeaves - PAGE_OF_LEAVES].querySelector("a").focus();
};
