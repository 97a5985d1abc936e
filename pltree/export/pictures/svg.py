"""The tree as an SVG picture that grows from the top down.

A node is the label of its branch, its box, and the name of the feature that it tests, one under the other.
Styles are attributes, as a style sheet would leak into the notebook or page that holds the picture.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import accumulate

from pltree.export.pictures.branches import branch_lines
from pltree.export.pictures.colours import GREY, INK, MUTED, WHITE, mix
from pltree.export.pictures.layout import Place, arrange
from pltree.export.pictures.legend import legend
from pltree.export.pictures.lettering import clip, width, wrap
from pltree.export.pictures.summary import NodeSummary, TreeSummary, summarise
from pltree.model.conditions import counted
from pltree.model.nodes import NodeTable

_MARGIN, _PADDING, _INDENT = 24, 8, 12
_BOX_HEIGHT, _LINE, _DROP = 60, 15, 17  # An edge drops this far to its turn, and as far again after it.
_FONT, _HEADLINE = 13, 16
_BOLD = 1.2  # DejaVu, the usual stand-in for Helvetica on Linux, is this much wider in bold.
_BRANCH_ROOM, _NAME_ROOM, _HEADLINE_ROOM = 150, 190, 200
_NOTEBOOK_DEPTH, _NOTEBOOK_ENDS = 4, 12


@dataclass(frozen=True)
class _DrawnNode:
    """A node as it is drawn: its lines of text, from the top down, and the room that they take."""

    summary: NodeSummary
    branch: list[str]
    lines: list[str]
    name: list[str]  # The name of the feature that the node tests.
    folded: list[str]  # A line on the leaves that are not drawn, if there are any.
    box_width: int

    @property
    def width(self) -> float:
        outside = [width(line, _FONT) for line in self.branch + self.folded]
        return max([self.box_width, *outside, *(width(line, _FONT * _BOLD) for line in self.name)])

    @property
    def label_height(self) -> float:
        return _LINE * len(self.branch) + 8

    @property
    def bottom(self) -> float:
        """How far below the top of its box the node's text ends."""
        return _BOX_HEIGHT + (_LINE * len(self.name + self.folded) + 8 if self.name else 0)


def to_svg(model: NodeTable, *, max_depth: int | None = None, positive: object = None) -> str:
    """A complete SVG document. A node whose children lie below `max_depth` counts its hidden leaves."""
    tree = summarise(model, max_depth, positive)
    children: dict[int, list[int]] = {each.node_id: [] for each in tree.nodes if each.size or not each.depth}
    for node in list(children)[1:]:
        children[tree.nodes[node].parent_id or 0].append(node)
    nodes = dict(_drawn_nodes(tree, children))
    widths = {node: each.width for node, each in nodes.items()}
    places = arrange(children, widths, _INDENT)
    left = min(at.x - widths[node] / 2 if at.spine is None else at.spine for node, at in places.items())
    right = max(at.x + widths[node] / 2 for node, at in places.items())

    facts = [tree.facts]
    if any(each.folded for each in nodes.values()):
        facts.append(f"drawn to depth {max_depth}")
    left_out = (each for each in tree.nodes if each.node_id not in nodes and each.parent_id in nodes)
    if empty := sum(each.leaves for each in left_out):
        facts.append(f"{counted(empty, 'empty leaf', 'empty leaves')} left out")
    header, room, header_height = _header(tree, " · ".join(facts), right - left)
    tops, bottom = _tiers(nodes, places, header_height + 20)
    whole_width, height = round(room + 2 * _MARGIN), round(bottom + _MARGIN)
    shift = (whole_width - left - right) / 2

    edges, groups = [], []
    for node, each in nodes.items():
        at = places[node]
        for child in children[node]:
            route = _edge_path(each, at, nodes[child], places[child], tops)
            thickness = 1.2 + 7 * nodes[child].summary.share_of_all
            edges.append(f'<path d="{route}" stroke-width="{thickness:.1f}"/>')
        groups.append(
            f'<g data-node="{node}" transform="translate({at.x + shift:.1f} {tops[at.tier][1]})" '
            f'text-anchor="middle">{"".join(_node_elements(tree, each))}</g>'
        )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{whole_width}" height="{height}" '
            f'viewBox="0 0 {whole_width} {height}" style="max-width:100%;height:auto" role="img" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="{_FONT}" fill="{INK}">',
            f"<title>{escape(f'Decision tree for {tree.target}')}</title>",
            f'<rect width="{whole_width}" height="{height}" fill="{WHITE}"/>',
            *header,
            f'<g transform="translate({shift:.1f} 0)" fill="none" stroke="{GREY}">',
            *edges,
            "</g>",
            *groups,
            "</svg>\n",
        ]
    )


def notebook_svg(model: NodeTable) -> str:
    """As much of the top of the tree as stays legible in a notebook's cell."""
    top = model.nodes.filter((model.nodes["depth"] <= _NOTEBOOK_DEPTH) & (model.nodes["weight"] > 0))

    def fits(depth: int) -> bool:
        ends = ((top["depth"] == depth) | (top["is_leaf"] & (top["depth"] < depth))).sum()
        return ends <= (64 if depth == 1 else _NOTEBOOK_ENDS)  # The root's branches hang in columns.

    return to_svg(model, max_depth=max(filter(fits, range(_NOTEBOOK_DEPTH + 1))))


def _drawn_nodes(tree: TreeSummary, children: dict[int, list[int]]) -> Iterator[tuple[int, _DrawnNode]]:
    """Each node with its lines of text. The boxes are equally wide, but for those with a long headline."""
    lines = {node: tree.lines(tree.nodes[node]) for node in children}
    usual = max(64, *(width(line, 12) for own in lines.values() for line in own[1:]))
    for node, (headline, *rest) in lines.items():
        summary, headline = tree.nodes[node], clip(headline, _HEADLINE, _HEADLINE_ROOM)
        above, is_folded = summary.parent_id, summary.feature is not None and not children[node]
        drawn = _DrawnNode(
            summary,
            branch=[] if above is None else branch_lines(summary, tree.nodes[above], _FONT, _BRANCH_ROOM),
            lines=[headline, *rest],
            name=[] if summary.feature is None else wrap(summary.feature, _FONT, _NAME_ROOM, 3),
            folded=["+ " + counted(summary.leaves, "leaf", "leaves")] * is_folded,
            box_width=round(max(usual, width(headline, _HEADLINE * _BOLD))) + 2 * _PADDING,
        )
        yield node, drawn


def _header(tree: TreeSummary, facts: str, tree_width: float) -> tuple[list[str], float, float]:
    """The elements of the title and legend, the width that they and the tree need, and their lowest y."""
    title = clip(tree.target, 20, 480)
    room = max(tree_width, width(title, 20 * _BOLD) + 12 + width(facts, _FONT), 400)
    key, key_width, key_height = legend(tree, room)
    elements = [
        f'<text x="{_MARGIN}" y="38"><tspan font-size="20" font-weight="bold">{escape(title)}</tspan>'
        f'<tspan dx="12" fill="{MUTED}">{escape(facts)}</tspan></text>',
        f'<g aria-label="Legend" transform="translate({_MARGIN} 52)">{"".join(key)}</g>',
    ]
    return elements, max(room, key_width), 52 + key_height


def _tiers(
    nodes: dict[int, _DrawnNode], places: dict[int, Place], start: float
) -> tuple[list[tuple[float, float]], float]:
    """For each tier, the y at which its edges turn and the y of its boxes; and the picture's lowest y."""
    tiers: dict[int, list[_DrawnNode]] = defaultdict(list)
    for node, each in nodes.items():
        tiers[places[node].tier].append(each)
    tops: list[tuple[float, float]] = [(start, start)]
    y = start + nodes[0].bottom
    for tier in range(1, len(tiers)):
        # A tier that only continues columns of leaves has no edges turning above it, so needs less room.
        drop = _DROP if any(each.name and not each.folded for each in tiers[tier - 1]) else 7
        top = y + 2 * drop + max(each.label_height for each in tiers[tier])
        tops.append((y + drop, top))
        y = top + max(each.bottom for each in tiers[tier])
    return tops, y


def _edge_path(
    parent: _DrawnNode, start: Place, child: _DrawnNode, end: Place, tops: list[tuple[float, float]]
) -> str:
    """An edge runs down, across and down to the child's label, or in a column to the side of its box."""
    turn, top = tops[start.tier + 1][0], tops[end.tier][1]
    x = end.x if end.spine is None else end.spine
    bend = max(-8, min(8, (x - start.x) / 2))
    across = (
        f"M{start.x:.1f} {tops[start.tier][1] + parent.bottom}V{turn - abs(bend):.1f}"
        f"Q{start.x:.1f} {turn} {start.x + bend:.1f} {turn}H{x - bend:.1f}"
        f"Q{x:.1f} {turn} {x:.1f} {turn + abs(bend):.1f}"
    )
    if end.spine is None:
        return f"{across}V{top - child.label_height}"
    return f"{across}V{top + _BOX_HEIGHT // 2 - 6}q0 6 6 6H{end.x - child.box_width / 2:.1f}"


def _node_elements(tree: TreeSummary, node: _DrawnNode) -> Iterator[str]:
    """A node's SVG elements, with the origin at the middle of the top of its box."""
    summary, wide = node.summary, node.box_width
    tooltip = [f"node {summary.node_id}", summary.condition, *tree.lines(summary)]
    tooltip.append(summary.deviation and f"sd {summary.deviation}")
    tooltip.append("" if summary.feature is None else f"splits on {summary.feature}")
    yield f"<title>{escape(chr(10).join(filter(None, tooltip)))}</title>"
    for i, line in enumerate(node.branch, start=1 - len(node.branch)):
        yield _text(line, -7 + i * _LINE)
    if tree.measure:
        fill, stroke = summary.colour, mix(summary.colour, INK, 0.25)
    elif summary.feature:
        fill, stroke = WHITE, GREY
    else:
        fill, stroke = mix(summary.colour, WHITE, 0.84), summary.colour
    box = f'x="{-wide / 2}" width="{wide}" height="{_BOX_HEIGHT}" rx="7"'
    yield f'<rect {box} fill="{fill}" stroke="{stroke}"/>'
    yield _text(node.lines[0], 21, f' font-size="{_HEADLINE}" font-weight="bold"')
    for i, line in enumerate(node.lines[1:], start=2 - len(node.lines)):
        yield _text(line, 52 + 14 * i, ' font-size="12"')
    if not tree.measure:
        yield from _class_bar(tree, summary, wide - 2 * _PADDING)
    for below, line in enumerate(node.name + node.folded, start=1):
        style = ' font-weight="bold"' if below <= len(node.name) else f' fill="{MUTED}"'
        yield _text(line, _BOX_HEIGHT + 2 + below * _LINE, style)


def _class_bar(tree: TreeSummary, summary: NodeSummary, length: float) -> Iterator[str]:
    """A bar that is divided among the classes by their shares."""
    yield f'<path d="M{-length / 2} 32h{length}" stroke="#dfe3e9" stroke-width="7"/>'
    starts = accumulate((share for _, share in summary.shares), initial=-0.5)
    for (index, share), start in zip(summary.shares, starts, strict=False):
        colour = tree.classes[index][1]
        yield f'<path d="M{start * length:.1f} 32h{share * length:.1f}" stroke="{colour}" stroke-width="7"/>'


def _text(line: str, y: float, style: str = "") -> str:
    return f'<text y="{y}"{style}>{escape(line)}</text>'
