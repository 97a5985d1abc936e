"""The legend of an SVG picture."""

from html import escape

from pltree.export.pictures.colours import GREY, INK, MUTED, ramp_colour
from pltree.export.pictures.lettering import clip, width
from pltree.export.pictures.summary import TreeSummary

_MOST_CLASSES, _STEPS_BETWEEN_TICKS = 60, 6


def legend(tree: TreeSummary, room: float) -> tuple[list[str], float, float]:
    """The legend's SVG elements, drawn from the origin to the right and down, and its width and height."""
    return _scale(tree) if tree.measure else _classes(tree.classes, room)


def _classes(entries: list[tuple[str, str]], room: float) -> tuple[list[str], float, float]:
    if len(entries) > _MOST_CLASSES:
        entries = [*entries[:_MOST_CLASSES], (f"{len(entries) - _MOST_CLASSES:,} more", GREY)]
    elements, x, y = [], 0.0, 0
    for label, colour in entries:
        text = clip(label, 13, 260)
        needed = width(text, 13) + 32
        if x and x + needed > room:
            x, y = 0, y + 20
        elements.append(
            f'<rect x="{x:.0f}" y="{y}" width="12" height="12" rx="3" fill="{colour}"/>'
            f'<text x="{x + 17:.0f}" y="{y + 11}" font-size="13">{escape(text)}</text>'
        )
        x += needed
    return elements, room, y + 14


def _scale(tree: TreeSummary) -> tuple[list[str], float, float]:
    """The scale as small rectangles. An SVG gradient needs an id, which could clash with the page's own."""
    measure = clip(tree.measure, 13, 320)
    elements = [f'<text y="11" font-size="13">{escape(measure)}</text>']
    if not tree.ticks:
        return elements, width(measure, 13), 14
    texts = [text for _, text in tree.ticks]
    apart = max(width(text, 11) for text in texts) + 4
    start, step = width(measure, 13) + 6 + width(texts[0], 11) / 2, apart / _STEPS_BETWEEN_TICKS
    (first, _), (last, _), steps = tree.ticks[0], tree.ticks[-1], _STEPS_BETWEEN_TICKS * (len(texts) - 1)
    for i in range(steps):
        colour = ramp_colour(first + (last - first) * (i + 0.5) / steps)
        x = start + i * step
        elements.append(f'<rect x="{x:.1f}" width="{step + 0.5:.1f}" height="12" fill="{colour}"/>')
    for i, text in enumerate(texts):
        x = start + i * apart
        elements.append(
            f'<path d="M{x:.1f} 0v16" stroke="{INK}" stroke-opacity="0.45"/>'
            f'<text x="{x:.1f}" y="28" font-size="11" text-anchor="middle" fill="{MUTED}">'
            f"{escape(text)}</text>"
        )
    return elements, start + (len(texts) - 0.5) * apart, 30
