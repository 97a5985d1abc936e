"""One self-contained page for exploring a tree. The page, its style and its script are in `page/`."""

import json
from html import escape
from importlib.resources import files
from string import Template

from pltree.export.pictures.cards import MOST_SHARES, OR_MISSING, Card, make_deck, size_text
from pltree.export.pictures.clauses import clauses
from pltree.export.pictures.colours import ramp_colour
from pltree.export.pictures.lettering import percent, printable
from pltree.model.nodes import NodeTable

# Each script may use what those before it define.
_SCRIPTS = ("nodes.js", "outline.js", "details.js", "leaves.js", "search.js", "page.js")


def to_html(model: NodeTable, *, positive: object = None) -> str:
    deck = make_deck(model, positive=positive)
    nodes = [_fields(card, *texts) for card, texts in zip(deck.cards, clauses(model), strict=True)]
    data = {
        "classes": deck.classes,
        "listsEveryClass": len(deck.classes) <= MOST_SHARES,
        "positive": deck.positive,
        "measure": deck.measure,
        "ticks": [(position, text, ramp_colour(position)) for position, text in deck.ticks],
        "unit": deck.unit,
        "sharesOf": deck.shares_of,
        "dividesRows": model.info.unmatched == "blend",
        "fields": list(nodes[0]),
        "nodes": [list(node.values()) for node in nodes],
    }
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=escape(deck.target),
        facts=escape(deck.facts),
        style=_asset("page.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=text.replace("<", "\\u003c"),  # So that no label can end the script element.
    )


def _fields(card: Card, clause: str, exact: str) -> dict[str, object]:
    """A rule is the last clause on each feature along the path, so a node need carry only its own."""
    return {
        "parentId": card.parent_id,
        "condition": card.condition,
        "labels": list(map(printable, card.labels)),
        "clause": clause,
        "exactClause": "" if exact == clause else exact,
        "sawMissing": int(card.condition.endswith(OR_MISSING)),
        "feature": card.feature,
        "prediction": card.prediction,
        "value": card.value,
        "figure": card.figure,
        "colour": card.colour,
        "size": card.size,
        "sizeText": size_text(card.size),
        "ofAll": percent(card.share_of_all),
        "deviation": card.deviation,
        "shares": [(index, float(f"{share:.6g}"), percent(share)) for index, share in card.shares],
        "leaves": card.leaves,
    }


def _asset(name: str) -> str:
    return (files("pltree.export.pictures") / "page" / name).read_text(encoding="utf-8")
