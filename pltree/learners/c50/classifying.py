"""The rows of a dataset sent through a finished skeleton, as they would be through its node table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import code_name
from pltree.learners.c45.routes import Recoding
from pltree.learners.c45.skeleton import Skeleton
from pltree.model.likeliest import BLENDED_TIE, Costs, Decision
from pltree.model.routing.blend import Blend, OfShares, with_changes
from pltree.model.routing.flat import fractions_of
from pltree.model.routing.walk import Walk, code_matrix
from pltree.runtime.kernels import joined, positions, repeated, true_positions
from pltree.runtime.store import Store

_ROWS_AT_ONCE = 200_000

_weight = pl.col("weight")


@dataclass(frozen=True)
class SkeletonClassifier:
    recoding: Recoding
    features: list[int]  # The features that the walk reads.
    walk: Walk
    is_leaf: pl.Series
    blend: Blend
    answer: OfShares
    by_node: pl.Series  # The answer for a row that ends at each node.

    @classmethod
    def of(
        cls,
        tree: Skeleton,
        dataset: Dataset,
        costs: Costs | None,
        answer: Callable[[Decision, pl.DataFrame], pl.Series],
    ) -> "SkeletonClassifier":
        """`answer` makes the answers of some rows from a long table of their shares."""
        grown, recoding = tree.to_grown(), Recoding.of(tree.tests, dataset.encoding)
        flat, features = grown.flat(recoding.cut, recoding.n_codes, None)
        nodes, counts = grown.nodes, grown.classes.select("node", "weight", class_id="label")
        # An empty leaf has the classes of its siblings together.
        of_parents = counts.group_by("class_id", parent=nodes["parent"][counts["node"]]).agg(_weight.sum())
        empty = (
            nodes.with_row_index("node")
            .filter(_weight == 0)
            .select("node", "parent")
            .join(of_parents, on="parent")
        )
        shares = pl.concat([counts, empty[counts.columns]]).select(
            "node", "class_id", share=_weight / _weight.sum().over("node")
        )
        blend = Blend(
            fractions_of(nodes["parent"], nodes["weight"]),
            shares,
            len(tree.root),
            Decision(BLENDED_TIE, 0, costs),
        )
        del grown, nodes, counts, of_parents
        of_shares = partial(answer, blend.decision)
        by_node = of_shares(shares.rename({"node": "row"}))
        return cls(recoding, features, Walk(flat), flat.tests["column"].is_null(), blend, of_shares, by_node)

    def answers(self, codes: Store, rows: pl.Series, hidden: int | None = None) -> pl.Series:
        """Answer for some rows of the `recoding`'s codes. The `hidden` feature counts as missing in all."""
        found = [self.by_node.clear()]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows.slice(start, _ROWS_AT_ONCE)
            zeros = repeated(0, len(some), pl.UInt8)
            columns = [zeros if each == hidden else codes[code_name(each)][some] for each in self.features]
            matrix = code_matrix(columns, len(some))
            end = self.walk.descend(matrix, positions(len(some)), zeros.cast(pl.UInt32))
            found.append(self.by_node[end])
            if len(divided := true_positions(~self.is_leaf[end])):
                blended = self.blend.answers(self.walk, matrix, divided, end[divided], self.answer)
                found[-1] = with_changes(found[-1], divided, blended)
        return joined(found)
