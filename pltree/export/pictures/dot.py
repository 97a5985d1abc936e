"""The tree in Graphviz's DOT language."""

import re
import textwrap
from html import escape

from pltree.export.pictures.branches import branch_lines
from pltree.export.pictures.colours import GREY, INK, WHITE, mix, ramp_colour
from pltree.export.pictures.lettering import clip
from pltree.export.pictures.summary import NodeSummary, TreeSummary, summarise
from pltree.model.conditions import counted
from pltree.model.nodes import NodeTable

_PREAMBLE = """digraph tree {
  graph [rankdir=LR, ordering=out, nodesep=0.2];
  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];
  edge [fontname="Helvetica", fontsize=10, color="#8a94a3", arrowsize=0.6];"""


def to_dot(model: NodeTable, *, max_depth: int | None = None, positive: object = None) -> str:
    """DOT source, in which a node's name is its `node_id`."""
    tree = summarise(model, max_depth, positive)
    lines = [_PREAMBLE, *([_legend(tree)] if tree.measure else [])]
    for node in tree.nodes:
        lines.append(_node(tree, node, folded=node.feature is not None and node.depth == max_depth))
        if node.parent_id is not None:
            branch = branch_lines(node, tree.nodes[node.parent_id], size=10, room=220)
            lines.append(f"  {node.parent_id} -> {node.node_id} [label={_label(*branch)}];")
    return "\n".join([*lines, "}\n"])


def _legend(tree: TreeSummary) -> str:
    # Graphviz reads escapes such as \\N even in a table.
    facts, measure = (
        escape(clip(text, 10, 400)).replace("\\", "\\\\") for text in (tree.facts, tree.measure)
    )
    cells = "".join(
        f'<td bgcolor="{ramp_colour(position)}">{escape(text)}</td>' for position, text in tree.ticks
    )
    table = f'<table border="0" cellpadding="4"><tr><td>{measure}</td>{cells}<td>{facts}</td></tr></table>'
    return f'  graph [labelloc=t, labeljust=l, fontname="Helvetica", fontsize=11, label=<{table}>];'


def _node(tree: TreeSummary, node: NodeSummary, *, folded: bool) -> str:
    text = tree.lines(node)
    if not node.size:
        fill, border = WHITE, GREY
    elif tree.measure:
        fill, border = node.colour, mix(node.colour, INK, 0.25)
    else:
        fill, border = mix(node.colour, WHITE, 0.75 if node.feature is None else 1), node.colour
    if node.feature is not None:
        text += ["", node.feature]
    if folded:
        text.append("+ " + counted(node.leaves, "leaf", "leaves"))
    return f'  {node.node_id} [label={_label(*text)}, color="{border}", fillcolor="{fill}"];'


def _label(*texts: str) -> str:
    lines = [
        line for text in texts for line in textwrap.wrap(text, 48, max_lines=8, placeholder=" …") or [""]
    ]
    # Graphviz reads entities such as &lt; even in a plain label.
    escaped = (re.sub(r"&(?=#?\w*;)", "&amp;", re.sub(r'["\\]', r"\\\g<0>", line)) for line in lines)
    return '"' + "\\n".join(escaped) + '"'
