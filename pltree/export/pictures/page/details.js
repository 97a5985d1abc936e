// The panel on the chosen node: its figures, its rule and the path to it.
// The path runs on to the deepest node last visited, so that going up does not lose the way back down.
let trail = [root];
const SIGN_MILLISECONDS = 4000;
let signTimer;

const clauseShown = (step) => (byId("exact").checked && step.exactClause) || step.clause;

// Each fact has a name and a value, and some have a second value for the new data.
function factsOf(node) {
  const facts = [[sizeName, node.sizeText], [ofAllName, node.ofAll], [measure.name, node.size ? measure.of(node)[1] : "–"]];
  if (newData) {
    const { sizeText, ofAll } = node.inNewData;
    [newData.unit === data.unit ? sizeText : `${sizeText} (${newData.unit})`, ofAll, newValueText(node)]
      .forEach((text, i) => facts[i].push(text));
    facts.unshift(["", element("b", "", ["Training"]), element("b", "", ["New data"])]);
  }
  if (node.deviation) facts.push(["Standard deviation", node.deviation]);
  if (!isRegression) facts.push(["Predicts", node.prediction]);
  facts.push(["Depth", `${node.depth}`]);
  if (node.children.length) facts.push(["Splits on", node.feature], ["Leaves below", node.leaves.toLocaleString("en")]);
  return facts;
}

function describeChosen() {
  byId("name").textContent = nameOf(chosen);
  byId("facts").replaceChildren(...factsOf(chosen).flatMap(([name, ...values]) =>
    [element("dt", "", [name]), ...values.map((value) => element("dd", values.length > 1 ? "paired" : "", [value]))]));

  const line = (word, text) => element("div", "", [element("b", "", [word.padEnd(5)]), text]);
  const tests = ruleOf(chosen, clauseShown).map((test, i) => line(i ? "and" : "if", test));
  byId("rule").replaceChildren(...tests, line("then", chosen.prediction));
  byId("exact-option").hidden = !lastSteps(chosen).some((step) => step.exactClause);
  byId("missing-note").hidden = `${ruleOf(chosen, (step) => step.clause)}` === `${segmentOf(chosen)}`;
  byId("copied").value = "";

  const shares = [...chosen.shares].sort((a, b) => b[1] - a[1]).map((share) =>
    element("div", "share", [span("", data.classes[share[0]][0]), bar([share]), span("", share[2])]));
  const heading = element("h3", "", [data.sharesOf ? `Classes, as % of this node's ${data.sharesOf}` : "Probabilities"]);
  byId("classes").replaceChildren(...(shares.length ? [heading, ...shares] : []));

  // The links are kept while the trail is, so that one which has the focus keeps it.
  if (!trail.includes(chosen) || !byId("path").children.length) {
    trail = pathTo(chosen);
    byId("path").replaceChildren(...trail.map((step) => element("li", "", [linkTo(step, step.condition || "all rows")])));
  }
  trail.forEach((step, i) => { byId("path").children[i].ariaCurrent = step === chosen ? "location" : null; });
  const end = trail.at(-1);
  Object.assign(byId("back"), { hidden: end === chosen, href: `#node=${end.id}`, textContent: `Back to ${nameOf(end).toLowerCase()}` });
}

// In a small window the panel does not scroll by itself, but with the whole page.
function showTopOfPanel() {
  const panel = byId("panel");
  panel.scrollTop = 0;
  if (panel.getBoundingClientRect().top < 0) panel.scrollIntoView();
}

async function copy(text, what) {
  clearTimeout(signTimer);
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page that is served over plain HTTP, or framed in a notebook, may copy only in the older way.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    if (!copied) {
      byId("copied").value = `The browser refused. Copy it from here: ${text}`;
      return;
    }
  }
  byId("copied").value = `${what} copied`;
  signTimer = setTimeout(() => { byId("copied").value = ""; }, SIGN_MILLISECONDS);
}
const copyRule = () => copy(ruleOf(chosen, clauseShown).join(" and "), "Rule");

byId("copy-rule").onclick = copyRule;
byId("copy-link").onclick = () => copy(`${location.href.split("#")[0]}#node=${chosen.id}`, "Link");
byId("back").onclick = () => view.focus();
byId("exact").onchange = describeChosen;
byId("parts-note").hidden = !data.dividesRows;
