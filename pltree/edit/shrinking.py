"""Shrinking a fitted tree's answers, for `tree.shrink`. The formula is in `model/shrinkage.py`."""

from pltree.errors import OptionError, is_number
from pltree.model.nodes import NodeTable
from pltree.model.shrinkage import with_shrunk_answers


def shrink(tree: NodeTable, strength: float) -> NodeTable:
    """The tree with its answers drawn towards those above them, in place of any earlier shrinkage."""
    if not (is_number(strength) and 0 <= strength < 1e300):
        raise OptionError(
            f"strength is a number of rows, and must be finite and 0 or more, not {strength!r:.40}."
        )
    if tree.info.traits.is_boosted:
        raise OptionError("A boosted tree's answers are steps, and cannot be shrunk. Raise the learner's l2.")
    tree = tree.with_info(
        strength=float(strength), validation=None, is_smoothed=False, has_edited_answers=False
    )
    return with_shrunk_answers(tree)
