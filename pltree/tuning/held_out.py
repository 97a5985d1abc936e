"""One fold's held-out rows, summed by where they end in its tree, and their loss under every subtree.

A pruned subtree answers a row with one of the nodes on the row's path. So each *end*, a row of ENDS, is
paired with every node above it. Such a *visit* has the loss of that node's answer, and counts during the
steps for which that node is a leaf. Rows that C4.5 divides have several paths, and are left to `blended.py`.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from pltree.errors import LimitError
from pltree.model import shrinkage
from pltree.model.batches import Batch
from pltree.model.counting import count_at_nodes
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import frame_of, positions, true_positions
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store
from pltree.tuning.blended import blended_changes
from pltree.tuning.metrics import COEFFICIENTS, LOSS_SUMS, MOMENTS, MOMENTS_OF_CLASSES, Metric
from pltree.tuning.steps import as_changes

ENDS = pl.Schema(
    {
        "end_node": pl.UInt32,  # The node at which some rows end.
        "class_id": pl.UInt32,  # Their class. It is one past the last if the tree lacks it, or has none.
        "n_rows": pl.Int64,  # How many they are. The sums of their MOMENTS follow.
    }
    | dict.fromkeys(MOMENTS, pl.Float64)
)

_VISITS_AT_ONCE = 60_000
_BYTES_PER_END = 400  # The most that an end takes while it is pooled with others, beside its tree.


@dataclass(frozen=True)
class HeldOut:
    model: NodeTable  # It may lack its lists of classes, for which `shares` stands in.
    ends: pl.DataFrame  # ENDS
    # The `long_shares` of the tree's `class_counts` if it is to be shrunk, and otherwise of its `proba`.
    shares: Store
    unit: float  # A numeric target is measured in this, so that its fourth power is neither 0 nor infinite.
    divided_rows: Callable[[], Iterable[Batch]]  # It reads again the rows that go down several branches.
    # How much the model's answers are to be shrunk, for any metric but the error. Shrinking gives every node
    # a share of every class, so those are not kept, but made a few classes at a time as they are needed.
    strength: float = 0.0

    @classmethod
    def of(
        cls, model: NodeTable, shares: Store, batches: Callable[[], Iterable[Batch]], unit: float, room: float
    ) -> "HeldOut":
        """Sum a fold's rows, in `room` bytes. A curve reads them again only if the tree divides some."""
        counted = count_at_nodes(model, batches(), _MomentSums(model, unit, room), divides=False).ending
        ends = counted.rename({"node": "end_node"}) if counted.height else ENDS.to_frame()
        is_whole = model.nodes["is_leaf"] | (not model.blends)

        def divided_rows() -> Iterator[Batch]:
            divided = (batch.only(~is_whole[model.ends(batch.rows)]) for batch in batches())
            return (batch for batch in divided if batch.outcomes.height)

        kept = is_whole[ends["end_node"]]
        # The MOMENTS that classes lack are zero, and a literal column takes no memory.
        ends = ends.filter(kept).with_columns(pl.lit(0.0).alias(name) for name in MOMENTS if name not in ends)
        return cls(model, ends, shares, unit, list if kept.all() else divided_rows)

    def _visits(self, at: pl.Series) -> Iterator[pl.DataFrame]:
        """Some ends' visits, in batches: an end's columns, its position `at`, and a `node` on its path."""
        parent, node = self.model.nodes["parent_id"].cast(pl.UInt32), self.ends["end_node"][at]
        waiting: list[pl.DataFrame] = []
        while len(at):
            waiting.append(frame_of({"at": at, "node": node}))
            at, node = at.filter(node > 0), parent[node.filter(node > 0)]
            if at.is_empty() or sum(map(len, waiting)) > _VISITS_AT_ONCE:
                visits, waiting = pl.concat(waiting, rechunk=True), []
                yield visits.hstack(self.ends[visits["at"]])

    def loss_changes(
        self, spans: pl.DataFrame, metric: Metric, baseline: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """Tables of how much the LOSS_SUMS change at each `step`, given the tree's `leaf_spans`.

        With a `baseline`, each row's loss at that step is first subtracted from all its losses.
        """
        at_baseline = None  # For each end, the one visit that answers at that step.
        if baseline is not None and self.ends.height:
            is_answering = pl.col("first").le(baseline) & pl.col("end").gt(baseline)
            at_baseline = pl.concat(
                visits.filter(is_answering)["at", *COEFFICIENTS]
                for visits in self._coefficients(spans, metric)
            ).sort("at")
        for visits in self._coefficients(spans, metric):
            if at_baseline is not None:  # A loss is linear in its coefficients, so those can be subtracted.
                visits = visits.with_columns(
                    visits[name] - at_baseline[name][visits["at"]] for name in COEFFICIENTS
                )
            sums = visits.select("first", "end", **LOSS_SUMS)
            yield as_changes(sums, list(LOSS_SUMS)).group_by("step").sum()
        for batch in self.divided_rows():
            yield from blended_changes(self.model, spans, batch, metric, baseline)

    def _coefficients(self, spans: pl.DataFrame, metric: Metric) -> Iterator[pl.DataFrame]:
        """The visits, with the steps from `first` to `end` at which each counts, and its COEFFICIENTS."""
        nodes, node = self.model.nodes, pl.col("node")
        # Rows that end at an inner node get its answer before it is cut too.
        first = pl.when(node == pl.col("end_node")).then(0).otherwise(pl.lit(spans["first"]).gather(node))
        steps = {"first": first, "end": pl.lit(spans["end"]).gather(node)}
        if self.model.info.classes is None:
            mean = pl.lit(nodes["mean"]).gather("end_node")
            answers = (
                shrinkage.shrunk_means(self.model, self.strength) if self.strength else nodes["prediction"]
            )
            loss = metric.number_coefficients(mean, pl.lit(answers).gather(node), self.unit)
            yield from (
                each.with_columns(**steps, **loss) for each in self._visits(positions(self.ends.height))
            )
            return
        squares = pl.zeros(nodes.height, eager=True)
        for _, shares in self._shares():
            squares += Runs.of_ids(shares["node"], nodes.height).sum(shares["share"] * shares["share"])
        is_wrong = pl.lit(self.model.class_ids()).gather(node) != pl.col("class_id")
        loss = metric.class_coefficients(
            is_wrong, pl.col("share").fill_null(0.0), pl.lit(squares).gather(node)
        )
        # A class that the tree lacks goes with the last, though it finds no share there.
        class_id = self.ends["class_id"].clip(upper_bound=len(self.model.info.classes) - 1)
        for classes, shares in self._shares():
            for visits in self._visits(true_positions(class_id.is_between(classes[0], classes[-1]))):
                plan = visits.lazy().join(shares.lazy(), on=["node", "class_id"], how="left")
                yield plan.with_columns(**steps, **loss).collect(engine="in-memory")

    def _shares(self) -> Iterable[tuple[range, pl.DataFrame]]:
        """Ranges of classes, each with its `class_shares`."""
        shares = frame_of(self.shares.read())
        if self.strength:
            return shrinkage.shrunk_shares(self.model, shares, self.strength)
        return [(range(len(self.model.info.class_list)), shares)]


@dataclass(frozen=True)
class _MomentSums:
    """The `Sums` with which `count_at_nodes` makes ENDS. `metrics.py` says what e and f are."""

    model: NodeTable
    unit: float
    room: float  # In bytes.

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        model, classes = self.model, self.model.info.classes
        if classes is None:
            actual, mean = pl.col("actual"), pl.lit(model.nodes["mean"][rows["node"]])
            loss = Metric.of(model, None).loss_of_number(actual, mean, self.unit)
            rows = rows.with_columns(e=(actual - mean) / self.unit, f=loss)
            class_id, moments = pl.lit(0), MOMENTS
        else:
            class_id = pl.lit(model.info.class_ids(rows["actual"])).fill_null(len(classes))
            moments = {name: MOMENTS[name] for name in MOMENTS_OF_CLASSES}
        keys = {"node": pl.col("node").cast(pl.UInt32), "class_id": class_id.cast(pl.UInt32)}
        return rows.select(**keys, n_rows=pl.lit(1, pl.Int64), **moments)

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        if (size := sums.height * _BYTES_PER_END) > self.room:
            raise LimitError(
                "The validation rows fall in too many pairs of a leaf and a class to be summed. Use fewer of "
                "them, set max_leaf_nodes, or raise memory_limit= (--memory-limit) by at least "
                f"{math.ceil((size - self.room) / 1e6):,} MB."
            )
        return sum_by_keys(sums, *sums.drop("node", "class_id").columns)
