"""One self-contained page for exploring a tree. The page, its style and its script are in `page/`."""

import json
from html import escape
from importlib.resources import files
from string import Template

from pltree.export.pictures.clauses import clauses
from pltree.export.pictures.colours import ramp_colour
from pltree.export.pictures.lettering import percent, printable
from pltree.export.pictures.summary import MOST_SHARES, OR_MISSING, NodeSummary, size_text, summarise
from pltree.model.nodes import NodeTable

# Each script may use what those before it define.
_SCRIPTS = ("nodes.js", "outline.js", "details.js", "leaves.js", "search.js", "page.js")


def to_html(model: NodeTable, *, positive: object = None) -> str:
    tree = summarise(model, positive=positive)
    nodes = [_fields(node, *texts) for node, texts in zip(tree.nodes, clauses(model), strict=True)]
    data = {
        "classes": tree.classes,
        "listsEveryClass": len(tree.classes) <= MOST_SHARES,
        "positive": tree.positive,
        "measure": tree.measure,
        "ticks": [(position, text, ramp_colour(position)) for position, text in tree.ticks],
        "unit": tree.unit,
        "sharesOf": tree.shares_of,
        "dividesRows": model.blends,
        "fields": list(nodes[0]),
        "nodes": [list(node.values()) for node in nodes],
    }
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=escape(tree.target),
        facts=escape(tree.facts),
        style=_asset("page.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=text.replace("<", "\\u003c"),  # So that no label can end the script element.
    )


def _fields(node: NodeSummary, clause: str, exact: str) -> dict[str, object]:
    """What the page's script knows of a node.

    A rule is the last clause on each feature along the path, so a node need carry only its own clause.
    """
    return {
        "parentId": node.parent_id,
        "condition": node.condition,
        "labels": list(map(printable, node.labels)),
        "clause": clause,
        "exactClause": "" if exact == clause else exact,
        "sawMissing": int(node.condition.endswith(OR_MISSING)),
        "feature": node.feature,
        "prediction": node.prediction,
        "value": node.value,
        "figure": node.figure,
        "colour": node.colour,
        "size": node.size,
        "sizeText": size_text(node.size),
        "ofAll": percent(node.share_of_all),
        "deviation": node.deviation,
        "shares": [(index, float(f"{share:.6g}"), percent(share)) for index, share in node.shares],
        "leaves": node.leaves,
    }


def _asset(name: str) -> str:
    return (files("pltree.export.pictures") / "page" / name).read_text(encoding="utf-8")
