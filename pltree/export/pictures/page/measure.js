// The rate or mean that the outline, the panel and the table all show, and the legend that explains it.
const MOST_LEGEND_ENTRIES = 200;
let measure;

// `of` gives the value and its text, for a node or for its `inNewData`. `cell` is how a node shows it.
function measureOf(index) {
  if (index === data.positive) {
    const of = (counts) => [counts.value, counts.figure];
    return data.measure
      ? { name: data.measure, of, cell: chip, isColoured: true }
      : { name: ownClassName, of, cell: (node) => node.figure };
  }
  const of = (counts) => counts.shares.find((share) => share[0] === index)?.slice(1) ?? [0, "0%"];
  return { name: `${rateName} of ${data.classes[index][0]}`, of, cell: (node) => of(node)[1] };
}

function readMeasure() {
  const picked = byId("rate-of").value;
  measure = measureOf(picked === "" ? data.positive : Number(picked));
  // The scale holds only for the class that the page was written for.
  byId("legend").hidden = Boolean(data.measure) && !measure.isColoured;
}

const valueCell = (node) => (node.size ? [measure.cell(node)] : []);
const newValueText = ({ inNewData }) => (inNewData.size ? measure.of(inNewData)[1] : "–");

if (!isRegression && data.listsEveryClass) {
  if (data.positive === null) byId("rate-of").append(new Option("the predicted class", ""));
  data.classes.forEach(([text], index) => byId("rate-of").append(new Option(text, index)));
  byId("rate-of").value = data.classOfInterest ?? "";
} else {
  byId("rate-option").hidden = true;
}
byId("rate-option").firstChild.data = `${rateName} of `;

if (data.measure) {
  const ticks = data.ticks.map(([text, background]) => element("span", "chip", [text], { background }));
  byId("legend").append(span("", data.measure), span("scale", ...ticks));
} else {
  for (const [text, colour] of data.classes.slice(0, MOST_LEGEND_ENTRIES)) byId("legend").append(span("", swatch(colour), text));
  if (data.classes.length > MOST_LEGEND_ENTRIES) byId("legend").append(`${data.classes.length - MOST_LEGEND_ENTRIES} more`);
}
readMeasure();
