"""The tree as an SVG picture that grows from the top down.

A node is the label of its branch, its card, and the name of the feature that it tests, one under the other.
Styles are attributes, as a style sheet would leak into the notebook or page that holds the picture.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import accumulate

from pltree.export.pictures.branches import branch_lines
from pltree.export.pictures.cards import Card, Deck, make_deck
from pltree.export.pictures.colours import GREY, INK, MUTED, WHITE, blend
from pltree.export.pictures.layout import Place, arrange
from pltree.export.pictures.legend import legend
from pltree.export.pictures.lettering import clip, width, wrap
from pltree.model.conditions import counted
from pltree.model.nodes import NodeTable

_MARGIN, _PADDING, _INDENT = 24, 8, 12
_CARD_HEIGHT, _LINE, _DROP = 60, 15, 17  # An edge drops this far to its turn, and as far again after it.
_FONT, _HEADLINE = 13, 16
_BOLD = 1.2  # DejaVu, the usual stand-in for Helvetica on Linux, is this much wider in bold.
_BRANCH_ROOM, _NAME_ROOM, _HEADLINE_ROOM = 150, 190, 200
_NOTEBOOK_DEPTH, _NOTEBOOK_TIPS = 4, 12


@dataclass(frozen=True)
class _Node:
    card: Card
    branch: list[str]
    lines: list[str]
    name: list[str]
    folded: list[str]  # A line on the leaves that are not drawn, if there are any.
    card_width: int

    @property
    def width(self) -> float:
        outside = [width(line, _FONT) for line in self.branch + self.folded]
        return max([self.card_width, *outside, *(width(line, _FONT * _BOLD) for line in self.name)])

    @property
    def label_height(self) -> float:
        return _LINE * len(self.branch) + 8

    @property
    def bottom(self) -> float:
        """From the top of the card."""
        return _CARD_HEIGHT + (_LINE * len(self.name + self.folded) + 8 if self.name else 0)


def to_svg(model: NodeTable, *, max_depth: int | None = None, positive: object = None) -> str:
    """A complete SVG document. A node whose children lie below `max_depth` counts its hidden leaves."""
    deck = make_deck(model, max_depth, positive)
    children: dict[int, list[int]] = {card.node_id: [] for card in deck.cards if card.size or not card.depth}
    for node in list(children)[1:]:
        children[deck.cards[node].parent_id or 0].append(node)
    nodes = dict(_with_text(deck, children))
    widths = {node: each.width for node, each in nodes.items()}
    places = arrange(children, widths, _INDENT)
    left = min(at.x - widths[node] / 2 if at.spine is None else at.spine for node, at in places.items())
    right = max(at.x + widths[node] / 2 for node, at in places.items())

    facts = [deck.facts]
    if any(each.folded for each in nodes.values()):
        facts.append(f"drawn to depth {max_depth}")
    left_out = (card for card in deck.cards if card.node_id not in nodes and card.parent_id in nodes)
    if empty := sum(card.leaves for card in left_out):
        facts.append(f"{counted(empty, 'empty leaf', 'empty leaves')} left out")
    header, room, header_height = _header(deck, " · ".join(facts), right - left)
    tops, bottom = _tiers(nodes, places, header_height + 20)
    whole_width, height = round(room + 2 * _MARGIN), round(bottom + _MARGIN)
    shift = (whole_width - left - right) / 2

    edges, groups = [], []
    for node, each in nodes.items():
        at = places[node]
        for child in children[node]:
            route = _route(each, at, nodes[child], places[child], tops)
            edges.append(f'<path d="{route}" stroke-width="{1.2 + 7 * nodes[child].card.share_of_all:.1f}"/>')
        groups.append(
            f'<g data-node="{node}" transform="translate({at.x + shift:.1f} {tops[at.tier][1]})" '
            f'text-anchor="middle">{"".join(_drawn(deck, each))}</g>'
        )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{whole_width}" height="{height}" '
            f'viewBox="0 0 {whole_width} {height}" style="max-width:100%;height:auto" role="img" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="{_FONT}" fill="{INK}">',
            f"<title>{escape(f'Decision tree for {deck.target}')}</title>",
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
        tips = ((top["depth"] == depth) | (top["is_leaf"] & (top["depth"] < depth))).sum()
        return tips <= (64 if depth == 1 else _NOTEBOOK_TIPS)  # The root's branches hang in columns.

    return to_svg(model, max_depth=max(filter(fits, range(_NOTEBOOK_DEPTH + 1))))


def _with_text(deck: Deck, children: dict[int, list[int]]) -> Iterator[tuple[int, _Node]]:
    """Each node with its lines of text. The cards are equally wide, but for those with a long headline."""
    lines = {node: deck.lines(deck.cards[node]) for node in children}
    usual = max(64, *(width(line, 12) for own in lines.values() for line in own[1:]))
    for node, (headline, *rest) in lines.items():
        card, headline = deck.cards[node], clip(headline, _HEADLINE, _HEADLINE_ROOM)
        above, is_folded = card.parent_id, card.feature is not None and not children[node]
        drawn = _Node(
            card,
            branch=[] if above is None else branch_lines(card, deck.cards[above], _FONT, _BRANCH_ROOM),
            lines=[headline, *rest],
            name=[] if card.feature is None else wrap(card.feature, _FONT, _NAME_ROOM, 3),
            folded=["+ " + counted(card.leaves, "leaf", "leaves")] * is_folded,
            card_width=round(max(usual, width(headline, _HEADLINE * _BOLD))) + 2 * _PADDING,
        )
        yield node, drawn


def _header(deck: Deck, facts: str, tree_width: float) -> tuple[list[str], float, float]:
    """Its elements, the width that it and the tree need, and where it ends."""
    title = clip(deck.target, 20, 480)
    room = max(tree_width, width(title, 20 * _BOLD) + 12 + width(facts, _FONT), 400)
    key, key_width, key_height = legend(deck, room)
    elements = [
        f'<text x="{_MARGIN}" y="38"><tspan font-size="20" font-weight="bold">{escape(title)}</tspan>'
        f'<tspan dx="12" fill="{MUTED}">{escape(facts)}</tspan></text>',
        f'<g aria-label="Legend" transform="translate({_MARGIN} 52)">{"".join(key)}</g>',
    ]
    return elements, max(room, key_width), 52 + key_height


def _tiers(
    nodes: dict[int, _Node], places: dict[int, Place], start: float
) -> tuple[list[tuple[float, float]], float]:
    """For each tier, the y at which the edges into it turn and that of its cards. Then the lowest y."""
    tiers: dict[int, list[_Node]] = defaultdict(list)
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


def _route(parent: _Node, start: Place, child: _Node, end: Place, tops: list[tuple[float, float]]) -> str:
    """Down, across and down to the child's label, or in a column to the side of its card."""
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
    return f"{across}V{top + _CARD_HEIGHT // 2 - 6}q0 6 6 6H{end.x - child.card_width / 2:.1f}"


def _drawn(deck: Deck, node: _Node) -> Iterator[str]:
    """A node's elements, about the middle of the top of its card."""
    card, wide = node.card, node.card_width
    tip = [
        f"node {card.node_id}",
        card.condition,
        *deck.lines(card),
        card.deviation and f"sd {card.deviation}",
    ]
    tip.append("" if card.feature is None else f"splits on {card.feature}")
    yield f"<title>{escape(chr(10).join(filter(None, tip)))}</title>"
    for i, line in enumerate(node.branch, start=1 - len(node.branch)):
        yield _text(line, -7 + i * _LINE)
    if deck.measure:
        fill, stroke = card.colour, blend(card.colour, INK, 0.25)
    else:
        fill, stroke = (WHITE, GREY) if card.feature else (blend(card.colour, WHITE, 0.84), card.colour)
    box = f'x="{-wide / 2}" width="{wide}" height="{_CARD_HEIGHT}" rx="7"'
    yield f'<rect {box} fill="{fill}" stroke="{stroke}"/>'
    yield _text(node.lines[0], 21, f' font-size="{_HEADLINE}" font-weight="bold"')
    for i, line in enumerate(node.lines[1:], start=2 - len(node.lines)):
        yield _text(line, 52 + 14 * i, ' font-size="12"')
    if not deck.measure:
        yield from _bar(deck, card, wide - 2 * _PADDING)
    for below, line in enumerate(node.name + node.folded, start=1):
        style = ' font-weight="bold"' if below <= len(node.name) else f' fill="{MUTED}"'
        yield _text(line, _CARD_HEIGHT + 2 + below * _LINE, style)


def _bar(deck: Deck, card: Card, length: float) -> Iterator[str]:
    yield f'<path d="M{-length / 2} 32h{length}" stroke="#dfe3e9" stroke-width="7"/>'
    starts = accumulate((share for _, share in card.shares), initial=-0.5)
    for (index, share), start in zip(card.shares, starts, strict=False):
        colour = deck.classes[index][1]
        yield f'<path d="M{start * length:.1f} 32h{share * length:.1f}" stroke="{colour}" stroke-width="7"/>'


def _text(line: str, y: float, style: str = "") -> str:
    return f'<text y="{y}"{style}>{escape(line)}</text>'
