"""A tree as indented text, one line for each node."""

from collections.abc import Iterator

import polars as pl

from pltree.export.answers import confidence, is_weighted
from pltree.export.cards import counted
from pltree.nodes.bounds import show_label, show_number
from pltree.nodes.columns import labels
from pltree.nodes.model import Model

DEEPEST_INDENT = 40  # Below this depth a line gives its depth as a number.


def headline(model: Model) -> str:
    leaves, rows = model.nodes["is_leaf"].sum(), model.nodes["n_rows"][0]
    return (
        f"{model.info.learner} tree for {model.info.target!r}: "
        f"{leaves:,} {'leaf' if leaves == 1 else 'leaves'}, "
        f"depth {model.nodes['depth'][-1]:,}, {rows:,} {'row' if rows == 1 else 'rows'}"
    )


def to_text(model: Model, *, max_depth: int | None = None) -> str:
    """Each node's id, branch, rows and prediction, depth first. A star marks a leaf."""
    nodes = model.nodes if max_depth is None else model.nodes.filter(pl.col("depth") <= max_depth)
    children: list[list[int]] = [[] for _ in range(len(nodes))]
    for child, parent in enumerate(nodes["parent_id"].to_list()[1:], start=1):
        children[parent].append(child)
    facts = nodes.select("depth", "condition", "n_rows", "is_leaf").rows()
    answers = _answers(model, nodes)

    detail = "standard deviation" if model.info.classes is None else "share"
    lines = [
        headline(model),
        *_remarks(model),
        f"node) branch  rows  prediction ({detail}); * marks a leaf",
        "",
    ]
    pending = [0]
    while pending:
        node = pending.pop()
        depth, condition, rows, is_leaf = facts[node]
        indent = "  " * min(depth, DEEPEST_INDENT) + (f"[{depth}] " if depth > DEEPEST_INDENT else "")
        mark = " *" if is_leaf else "" if children[node] else " ..."
        lines.append(f"{indent}{node}) {_one_line(condition or 'root')}  n={rows:,}  {answers[node]}{mark}")
        pending += reversed(children[node])
    return "\n".join(lines)


def _remarks(model: Model) -> Iterator[str]:
    """What a reader must know in order not to take the answers for the plain rates or means of the rows."""
    info, answers = model.info, "means" if model.info.classes is None else "shares"
    if (validation := info.validation) is not None:
        task = "regression" if info.classes is None else "classification"
        score = "squared error" if info.classes is None else "Brier score"
        held_out = counted(validation.n_rows, "held-out row", "held-out rows")
        yield (
            f"Chose {task}, this size and shrinkage of strength {info.strength:g}. Validated {score} "
            f"{validation.loss:.4g} (standard error {validation.standard_error:.2g}; one leaf "
            f"{validation.loss_of_root:.4g}) on {held_out}."
        )
    elif info.strength:
        yield f"The {answers} are shrunk towards those of the nodes above, with strength {info.strength:g}."
    if is_weighted(model):
        cause = " by class_weight" if info.options.get("class_weight") is not None else ""
        yield f"The {answers} are weighted{cause}, so they are not the plain {answers} of the rows."


def _answers(model: Model, nodes: pl.DataFrame) -> list[str]:
    """Of the model's first `nodes`."""
    if model.info.classes is None:
        moments = nodes.select("prediction", pl.col("impurity").clip(0).sqrt()).rows()
        return [f"{show_number(mean)} (sd {spread:.3g})" for mean, spread in moments]
    dtype = nodes["prediction"].dtype
    share = pl.when(pl.col("weight") > 0).then(confidence(model).head(nodes.height))
    shown = nodes.select(labels(pl.col("prediction"), dtype, dtype), share.alias("share"))
    return [
        f"{show_label(label)} ({'empty' if share is None else format(share, '.1%')})"
        for label, share in shown.rows()
    ]


def _one_line(text: str) -> str:
    """A column's name may hold line breaks or terminal escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
