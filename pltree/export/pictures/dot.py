"""The tree in Graphviz's DOT language."""

import re
import textwrap
from html import escape

from pltree.export.pictures.branches import branch_lines
from pltree.export.pictures.cards import Card, Deck, make_deck
from pltree.export.pictures.colours import GREY, INK, WHITE, blend, ramp_colour
from pltree.export.pictures.lettering import clip
from pltree.model.conditions import counted
from pltree.model.nodes import NodeTable

_PREAMBLE = """digraph tree {
  graph [rankdir=LR, ordering=out, nodesep=0.2];
  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];
  edge [fontname="Helvetica", fontsize=10, color="#8a94a3", arrowsize=0.6];"""


def to_dot(model: NodeTable, *, max_depth: int | None = None, positive: object = None) -> str:
    """DOT source, in which a node's name is its `node_id`."""
    deck = make_deck(model, max_depth, positive)
    lines = [_PREAMBLE, *([_legend(deck)] if deck.measure else [])]
    for card in deck.cards:
        lines.append(_node(deck, card, folded=card.feature is not None and card.depth == max_depth))
        if card.parent_id is not None:
            branch = branch_lines(card, deck.cards[card.parent_id], size=10, room=220)
            lines.append(f"  {card.parent_id} -> {card.node_id} [label={_label(*branch)}];")
    return "\n".join([*lines, "}\n"])


def _legend(deck: Deck) -> str:
    # Graphviz reads escapes such as \\N even in a table.
    facts, measure = (
        escape(clip(text, 10, 400)).replace("\\", "\\\\") for text in (deck.facts, deck.measure)
    )
    cells = "".join(
        f'<td bgcolor="{ramp_colour(position)}">{escape(text)}{" overall" * (position == 0.5)}</td>'
        for position, text in deck.ticks
    )
    table = f'<table border="0" cellpadding="4"><tr><td>{measure}</td>{cells}<td>{facts}</td></tr></table>'
    return f'  graph [labelloc=t, labeljust=l, fontname="Helvetica", fontsize=11, label=<{table}>];'


def _node(deck: Deck, card: Card, *, folded: bool) -> str:
    text = deck.lines(card)
    if not card.size:
        fill, border = WHITE, GREY
    elif deck.measure:
        fill, border = card.colour, blend(card.colour, INK, 0.25)
    else:
        fill, border = blend(card.colour, WHITE, 0.75 if card.feature is None else 1), card.colour
    if card.feature is not None:
        text += ["", card.feature]
    if folded:
        text.append("+ " + counted(card.leaves, "leaf", "leaves"))
    return f'  {card.node_id} [label={_label(*text)}, color="{border}", fillcolor="{fill}"];'


def _label(*texts: str) -> str:
    lines = [
        line for text in texts for line in textwrap.wrap(text, 48, max_lines=8, placeholder=" …") or [""]
    ]
    # Graphviz reads entities such as &lt; even in a plain label.
    escaped = (re.sub(r"&(?=#?\w*;)", "&amp;", re.sub(r'["\\]', r"\\\g<0>", line)) for line in lines)
    return '"' + "\\n".join(escaped) + '"'
