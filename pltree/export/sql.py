"""The tree as one SQL CASE expression.

A subtree in the ELSE of a CASE needs no CASE of its own. Putting the most deeply nested subtree there makes
nesting grow with the logarithm of the leaves and not with the depth, which matters as parsers have limits.
"""

from typing import Literal

import polars as pl

from pltree.errors import LimitError, OptionError, SchemaError, import_extra, warn
from pltree.export.answers import blended, class_share
from pltree.export.regions import Region, forks, narrow, paths
from pltree.nodes.columns import used_features
from pltree.nodes.model import Model
from pltree.nodes.shares import class_list, class_names

Output = Literal["prediction", "proba", "leaf_id"]
Arms = list[tuple[Region, int | None]]  # Where each region leads: a child, or None for the node itself.

SQLITE_MAX_NESTING = 12  # Until version 3.46 its parser had a stack of 100 entries.


def to_sql(
    model: Model, dialect: str = "duckdb", *, output: Output = "prediction", label: object = None
) -> str:
    import_extra("sqlglot", "sql")
    from pltree.export.sql_terms import Terms

    terms = Terms(dialect)
    values = _values(model, output, label)
    _check_names(model, terms.name)
    cases, nesting = _cases(model)
    if terms.name == "sqlite" and nesting > SQLITE_MAX_NESTING:
        raise LimitError(
            f"This tree needs {nesting} nested CASE expressions, and SQLite may refuse more than "
            f"{SQLITE_MAX_NESTING}. Prune it, or fit with max_depth={SQLITE_MAX_NESTING}."
        )
    answers = (values.to_physical() if values.dtype.is_temporal() else values).to_list()
    if output != "leaf_id":
        for node in _blending_nodes(model, cases):
            answers[node] = None

    def answer(node: int) -> str:
        return terms.value(answers[node], values.dtype)

    def lines(node: int, lead: str, indent: str) -> list[str]:
        if node not in cases:
            return [f"{lead}{answer(node)}"]
        written, inner = [f"{lead}CASE"], indent + "  "
        while node in cases:
            *arms, (_, last) = cases[node]
            for region, child in arms:
                when = f"{inner}WHEN {terms.test(region)} THEN "
                written += [when + answer(node)] if child is None else lines(child, when, inner)
            assert last is not None
            node = last
        return [*written, f"{inner}ELSE {answer(node)}", f"{indent}END"]

    return terms.typed("\n".join(lines(0, "", "")), values.dtype)


def _values(model: Model, output: Output, label: object) -> pl.Series:
    """What each node answers."""
    if output not in ("prediction", "proba", "leaf_id"):
        raise OptionError(f"output must be 'prediction', 'proba' or 'leaf_id', not {output!r}.")
    if output == "proba":
        return class_share(model, _class_id(model, label))
    if label is not None:
        raise OptionError("label names the class whose probability is wanted, so it needs output='proba'.")
    if output == "leaf_id":
        return model.nodes["node_id"]
    predictions = model.nodes["prediction"]
    return predictions.cast(pl.Float32) if model.info.target_dtype == pl.Float32 else predictions


def _class_id(model: Model, label: object) -> int:
    """The class that `label` is, or is the text of."""
    classes = class_list(model)
    for class_id, spellings in enumerate(zip(classes, class_names(model), strict=True)):
        if label in spellings:
            return class_id
    listed = ", ".join(map(repr, classes.head(12))) + (", ..." if len(classes) > 12 else "")
    raise OptionError(f"output='proba' needs one of the classes as label, not {label!r}. They are {listed}.")


def _check_names(model: Model, dialect: str) -> None:
    seen: dict[bytes, str] = {}
    for feature in used_features(model) if dialect in ("duckdb", "sqlite") else ():
        twin = seen.setdefault(feature.name.encode().lower(), feature.name)  # They fold ASCII only.
        if twin != feature.name:
            raise SchemaError(
                f"{dialect} cannot tell the features {twin!r} and {feature.name!r} apart, as it ignores "
                "case. Rename one and fit again."
            )


def _cases(model: Model) -> tuple[dict[int, Arms], int]:
    """The arms of each inner node, with the one for ELSE last, and how deeply the whole is nested."""
    splits = forks(model)
    stops = {n for n, path in paths(splits) if n in splits and not narrow(path, splits[n].rest).is_empty}
    cases: dict[int, Arms] = {}
    nesting = [0] * model.nodes.height
    for node, fork in reversed(splits.items()):
        # On a tie ELSE goes to the branch that takes missing values, whose test is the longest.
        last = max(fork.branches, key=lambda child: (nesting[child], fork.branches[child].missing, child))
        arms: Arms = [(region, child) for child, region in fork.branches.items() if child != last]
        if node in stops:
            arms.append((fork.rest, None))
        below = [1 if child is None else nesting[child] + 1 for _, child in arms]
        nesting[node] = max([nesting[last], *below])
        cases[node] = [*arms, (fork.branches[last], last)]
    return cases, nesting[0]


def _blending_nodes(model: Model, cases: dict[int, Arms]) -> list[int]:
    nodes = [node for node in blended(model).arg_true() if any(child is None for _, child in cases[node])]
    if nodes:
        names = ", ".join(map(repr, model.nodes["feature"][nodes].unique(maintain_order=True)))
        warn(
            f"C4.5 blends several subtrees for a row with a missing or unseen value in {names}. A CASE "
            "expression follows one branch, so the SQL gives NULL where such a row needs the blend. "
            "Score those rows with predict(), or fit CART, whose SQL covers them."
        )
    return nodes
