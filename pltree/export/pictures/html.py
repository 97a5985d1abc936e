"""One self-contained page for exploring a tree. The page, its style and its script are in `page/`."""

import json
from html import escape
from importlib.resources import files
from string import Template

from pltree.export.pictures.clauses import clauses
from pltree.export.pictures.colours import ramp_colour
from pltree.export.pictures.lettering import percent, printable
from pltree.export.pictures.new_data import Scores, on_new_data
from pltree.export.pictures.summary import (
    MOST_SHARES,
    OR_MISSING,
    NodeFigures,
    NodeSummary,
    size_text,
    summarise,
)
from pltree.io.source import Source
from pltree.model.nodes import NodeTable

# Each script may use what those before it define.
_SCRIPTS = ("nodes.js", "measure.js", "outline.js", "details.js", "leaves.js", "search.js", "page.js")
# The endings of the conditions of branches that training rows with a missing value may have taken.
_TAKES_MISSING = (OR_MISSING, " is missing", " is anything")


def to_html(
    model: NodeTable, source: Source | None = None, *, positive: object = None, weight: str | None = None
) -> str:
    """The page, which with a `source` also has the scores and the nodes' figures on that data."""
    tree = summarise(model, positive=positive)
    nodes = [_fields(node, *texts) for node, texts in zip(tree.nodes, clauses(model), strict=True)]
    data = {
        "classes": tree.classes,
        "listsEveryClass": len(tree.classes) <= MOST_SHARES,
        "positive": tree.positive,
        "classOfInterest": tree.class_of_interest,
        "measure": tree.measure,
        "ticks": [(text, ramp_colour(position)) for position, text in tree.ticks],
        "unit": tree.unit,
        "sharesOf": tree.shares_of,
        "dividesRows": model.blends,
        **_as_table(nodes),
    }
    scores: Scores = []
    if source is not None:
        scores, unit, figures = on_new_data(model, tree, source, weight)
        data["newData"] = {"unit": unit, **_as_table(list(map(_figures, figures)))}
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=escape(tree.target),
        facts=escape(tree.facts),
        scores=_scores_markup(scores),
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
        "sawMissing": int(node.condition.endswith(_TAKES_MISSING)),
        "feature": node.feature,
        "prediction": node.prediction,
        "colour": node.colour,
        "deviation": node.deviation,
        "leaves": node.leaves,
        **_figures(node),
    }


def _figures(node: NodeFigures) -> dict[str, object]:
    """The fields that a node has both for the training rows and for new data."""
    return {
        "value": node.value,
        "figure": node.figure,
        "size": node.size,
        "sizeText": size_text(node.size),
        "ofAll": percent(node.share_of_all),
        "shares": [(index, float(f"{share:.6g}"), percent(share)) for index, share in node.shares],
    }


def _as_table(nodes: list[dict[str, object]]) -> dict[str, object]:
    """The names of the fields are written once, since a large tree would repeat them for megabytes."""
    return {"fields": list(nodes[0]), "nodes": [list(node.values()) for node in nodes]}


def _scores_markup(scores: Scores) -> str:
    lines = []
    for heading, named in scores:
        listed = "".join(
            f" <span>{escape(name)} <b>{escape(text)}</b></span>" for name, text in named.items()
        )
        lines.append(f"<p><span>{escape(heading)}:</span>{listed}</p>")
    return "".join(lines)


def _asset(name: str) -> str:
    return (files("pltree.export.pictures") / "page" / name).read_text(encoding="utf-8")
