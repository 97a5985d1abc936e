"""A model as text: a line for each node of a tree, each rule of a set, or each member of an ensemble."""

from collections.abc import Iterator

import polars as pl

from pltree.dataset.columns import labels
from pltree.export.answers import down_to, is_weighted, with_training_rates
from pltree.export.rules import list_rules
from pltree.model.base import Model
from pltree.model.conditions import counted, show_label, show_number
from pltree.model.ensembles import Combination
from pltree.model.nodes import NodeTable
from pltree.model.rules import RuleTable
from pltree.model.training import has_spread

DEEPEST_INDENT = 40  # Below this depth a line gives its depth as a number.

_RARE = 0.05  # A class with less of the weight than this is seldom a leaf's prediction.


def headline(model: Model) -> str:
    return f"{model.info.learner} {model.kind} for {model.info.target!r}: {model.size}"


def ensemble_text(model: Combination) -> str:
    lines = [headline(model), model.explanation]
    if model.oob_score is not None:
        score = "R2" if model.info.classes is None else "accuracy"
        lines.append(f"Out-of-bag {score} {model.oob_score:.4f}.")
    if (losses := model.validation_losses) is not None:
        kept = model.n_rounds
        lines.append(
            f"Early stopping kept {kept:,} of {len(losses) - 1:,} rounds. Held-out loss {losses[kept]:.4g}."
        )
    return "\n".join([*lines, "", *(f"{index}) {member.size}" for index, member in enumerate(model.members))])


def rules_text(model: RuleTable) -> str:
    names = list(map(show_label, model.info.class_names))
    lines = [headline(model), "rule) conditions -> class (cover, errors, confidence, lift)", ""]
    rules = list_rules(model).with_columns(prediction=model.info.class_ids(model.rules["prediction"]))
    for rule, text, class_id, _, cover, errors, sure, lift in rules.rows():
        counts = ", ".join(f"{weight:,.1f}".removesuffix(".0") for weight in (cover, errors))
        lines.append(
            f"{rule}) {_escape_unprintable(text)} -> {names[class_id]} ({counts}, {sure:.1%}, {lift:.1f})"
        )
    return "\n".join([*lines, f"If no rule fires -> {names[model.default]}"])


def tree_text(model: NodeTable, max_depth: int | None = None, positive: object = None) -> str:
    """Each node's id, branch, rows and prediction, depth first. A star marks a leaf.

    Each node also shows its rate of the class `positive`, which by default is the rare one of two, if any is.
    """
    nodes = down_to(model.nodes, max_depth)
    children: list[list[int]] = [[] for _ in range(len(nodes))]
    for child, parent in enumerate(nodes["parent_id"].to_list()[1:], start=1):
        children[parent].append(child)
    facts = nodes.select("depth", "condition", "is_leaf").rows()
    unit, amounts = model.node_sizes()
    sizes = [f"n={n:,}" if unit == "rows" else f"w={show_number(n)}" for n in amounts.head(len(nodes))]
    (heading, answers), and_rate = _answers(model, nodes), ""
    class_id = _rare_class(model) if positive is None else model.info.class_position(positive, "positive")
    if class_id is not None:
        rates = with_training_rates(model).class_share(class_id)
        answers = [f"{answer}  {rate * 100:.3g}%" for answer, rate in zip(answers, rates, strict=False)]
        and_rate = f"  rate of {show_label(model.info.class_names[class_id])}"

    lines = [
        headline(model),
        *_remarks(model),
        f"node) branch  {unit}  {heading}{and_rate}; * marks a leaf",
        "",
    ]
    pending = [0]
    while pending:
        node = pending.pop()
        depth, condition, is_leaf = facts[node]
        indent = "  " * min(depth, DEEPEST_INDENT) + (f"[{depth}] " if depth > DEEPEST_INDENT else "")
        branch = _escape_unprintable(condition or "root")
        mark = " *" if is_leaf else "" if children[node] else " ..."
        lines.append(f"{indent}{node}) {branch}  {sizes[node]}  {answers[node]}{mark}")
        pending += reversed(children[node])
    return "\n".join(lines)


def _rare_class(model: NodeTable) -> int | None:
    info = model.info
    if info.classes is None or len(info.classes) != 2 or info.traits.class_weight is not None:
        return None
    of_second = model.class_share(1)[0]
    return int(of_second < 0.5) if 0 < min(of_second, 1 - of_second) < _RARE else None


def _remarks(model: NodeTable) -> Iterator[str]:
    """What a reader must know in order not to take the answers for the plain rates or means of the rows."""
    info, answers = model.info, "means" if model.info.classes is None else "shares"
    if (validation := info.validation) is not None:
        task = "regression" if info.classes is None else "classification"
        score = "squared error" if info.classes is None else "Brier score"
        held_out = counted(validation.n_rows, "held-out row", "held-out rows")
        yield (
            f"Chose {task}, this size and shrinkage of strength {info.strength:g}. Validated {score} "
            f"{validation.loss:.4g} (standard error {validation.standard_error:.2g}; one leaf "
            f"{'for each group ' * bool(info.by)}{validation.loss_of_root:.4g}) on {held_out}."
        )
    elif info.strength:
        yield f"The {answers} are shrunk towards those of the nodes above, with strength {info.strength:g}."
    elif info.is_smoothed:
        yield "The shares are smoothed towards those of the root."
    if info.costs is not None:
        yield "Each prediction is the class of least expected cost."
    if info.traits.is_boosted:
        yield "Each prediction is what this tree adds to a score of its ensemble."
    elif is_weighted(model):
        cause = " by class_weight" if info.traits.class_weight is not None else ""
        yield f"The {answers} are weighted{cause}, so they are not the plain {answers} of the rows."


def _answers(model: NodeTable, nodes: pl.DataFrame) -> tuple[str, list[str]]:
    """A heading, and the prediction of each of `nodes` as text. They are the first rows of the table."""
    if model.info.classes is None:
        means = list(map(show_number, nodes["prediction"]))
        if not has_spread(model):
            return "prediction", means
        if model.info.impurity == "poisson":
            name, mark, spreads = "half the mean deviance", "", nodes["impurity"]
        else:
            name, mark, spreads = "standard deviation", "sd ", nodes["impurity"].clip(0).sqrt()
        return f"prediction ({name})", [
            f"{mean} ({mark}{x:.3g})" for mean, x in zip(means, spreads, strict=True)
        ]
    dtype = nodes["prediction"].dtype
    share = pl.when(pl.col("weight") > 0).then(model.confidence().head(nodes.height))
    shown = nodes.select(labels(pl.col("prediction"), dtype, dtype), share.alias("share"))
    return "prediction (share)", [
        f"{show_label(label)} ({'empty' if share is None else format(share, '.1%')})"
        for label, share in shown.rows()
    ]


def _escape_unprintable(text: str) -> str:
    """Control characters are spelled out, since a column's name may hold line breaks or terminal escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
