"""The tree as one SQL CASE expression.

A subtree in the ELSE of a CASE needs no CASE of its own. Putting the most deeply nested subtree there makes
nesting grow with the logarithm of the leaves and not with the depth, which matters as parsers have limits.

A CASE follows one branch, so it gives NULL for a row that C4.5 divides. `blends.py` then answers.
"""

import polars as pl

from pltree.errors import LimitError
from pltree.export.answers import blended
from pltree.export.regions import Region, narrow, paths, split_regions
from pltree.export.sql.blends import BlendSql
from pltree.export.sql.terms import Terms
from pltree.model.nodes import NodeTable

Arms = list[tuple[Region, int | None]]  # Where each region leads: a child, or None for the node itself.


def tree_sql(model: NodeTable, terms: Terms, class_id: int | None) -> str:
    """The prediction, or the probability of the class `class_id`."""
    cases = Cases(model, terms)
    values = model.nodes["prediction"] if class_id is None else model.class_share(class_id)
    if class_id is None and model.info.target_dtype == pl.Float32:
        values = values.cast(pl.Float32)
    sql = cases.sql(values)
    if not cases.blending:
        return sql
    blend = BlendSql(model, terms)
    answer = blend.label(terms.classes(model.info)) if class_id is None else blend.probability(class_id)
    return terms.or_else(sql, answer)


class Cases:
    """The CASE expressions of one tree, which can be written with any answers."""

    def __init__(self, model: NodeTable, terms: Terms) -> None:
        self.model, self._terms = model, terms
        self._cases, nesting = _cases(model)
        if (most := terms.dialect.max_nesting) is not None and nesting > most:
            raise LimitError(
                f"This tree needs {nesting} nested CASE expressions, and {terms.dialect.name} may refuse "
                f"more than {most}. Prune it, or fit with max_depth={most}."
            )
        may_blend = blended(model).arg_true()
        self.blending = [node for node in may_blend if any(child is None for _, child in self._cases[node])]

    def sql(self, values: pl.Series, *, blends: bool = True) -> str:
        """The CASE that gives each row its node's value, or with `blends`, NULL if the row is divided."""
        answers = (values.to_physical() if values.dtype.is_temporal() else values).to_list()
        for node in self.blending if blends else ():
            answers[node] = None

        def answer(node: int) -> str:
            return self._terms.value(answers[node], values.dtype)

        def lines(node: int, lead: str, indent: str) -> list[str]:
            if node not in self._cases:
                return [f"{lead}{answer(node)}"]
            written, inner = [f"{lead}CASE"], indent + "  "
            while node in self._cases:
                *arms, (_, last) = self._cases[node]
                for region, child in arms:
                    when = f"{inner}WHEN {self._terms.test(region)} THEN "
                    written += [when + answer(node)] if child is None else lines(child, when, inner)
                assert last is not None
                node = last
            return [*written, f"{inner}ELSE {answer(node)}", f"{indent}END"]

        return "\n".join(lines(0, "", ""))


def _cases(model: NodeTable) -> tuple[dict[int, Arms], int]:
    """The arms of each inner node, with the one for ELSE last, and how deeply the whole is nested."""
    splits = split_regions(model)
    stops = {n for n, path in paths(splits) if n in splits and not narrow(path, splits[n].rest).is_empty}
    cases: dict[int, Arms] = {}
    nesting = [0] * model.nodes.height
    for node, split in reversed(splits.items()):
        # On a tie ELSE goes to the branch that takes missing values, whose test is the longest.
        last = max(split.branches, key=lambda child: (nesting[child], split.branches[child].missing, child))
        arms: Arms = [(region, child) for child, region in split.branches.items() if child != last]
        if node in stops:
            arms.append((split.rest, None))
        below = [1 if child is None else nesting[child] + 1 for _, child in arms]
        nesting[node] = max([nesting[last], *below])
        cases[node] = [*arms, (split.branches[last], last)]
    return cases, nesting[0]
