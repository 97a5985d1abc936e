"""The label of a branch in a picture, which stands under the name of its feature."""

from pltree.export.pictures.lettering import clip, printable, wrap
from pltree.export.pictures.summary import OR_MISSING, NodeSummary
from pltree.model.conditions import show_label

_MOST_LINES, _MOST_LABELS = 4, 12


def branch_lines(node: NodeSummary, parent: NodeSummary, size: float, room: float) -> list[str]:
    """The label of the branch into `node`, as lines of font `size` that are at most `room` pixels wide.

    However much is left out, the label says how many categories that is, and where missing values go.
    """
    name, test = parent.feature, node.condition
    is_listed = bool(node.labels) and test.startswith((f"{name} = ", f"{name} in {{"))
    test = test.removesuffix(OR_MISSING)
    if is_listed:
        lines = _category_lines(node.labels, size, room)
    elif test.startswith(f"{name} "):
        test = test.removeprefix(f"{name} ").removeprefix("is ")
        lines = wrap("≤" + test[2:] if test.startswith("<=") else test, size, room, _MOST_LINES)
    else:
        lower, _, upper = test.partition(f" < {name} <= ")
        lines = wrap(f"> {lower}, ≤ {upper}", size, room, _MOST_LINES)
    return lines + [OR_MISSING.strip()] * node.condition.endswith(OR_MISSING)


def _category_lines(labels: list[str], size: float, room: float) -> list[str]:
    shown = [printable(show_label(label)) for label in labels[:_MOST_LABELS]]
    if len(labels) > 1:
        shown = [clip(label, size, 1.6 * room) for label in shown]
    while True:
        hidden = len(labels) - len(shown)
        lines = wrap(", ".join(shown), size, room, _MOST_LINES - bool(hidden))
        if len(shown) == 1 or lines == wrap(", ".join(shown), size, room, _MOST_LINES + 1):
            return lines + [f"and {hidden:,} more"] * bool(hidden)
        shown.pop()
