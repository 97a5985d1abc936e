"""One fold's held-out rows, summed by where they end in its tree, and their loss under every subtree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from pltree.model.batches import Batch
from pltree.model.counting import count_at_nodes
from pltree.model.nodes import NodeTable
from pltree.runtime.kernels import frame_of, positions
from pltree.runtime.keys import sum_by_keys
from pltree.runtime.runs import Runs
from pltree.tuning.blended import blended_changes
from pltree.tuning.metrics import COEFFICIENTS, MOMENTS, TERMS, Metric
from pltree.tuning.steps import over_spans

ENDS = pl.Schema(
    {
        "end_node": pl.Int64,  # The node at which some rows end.
        "class_id": pl.Int64,  # Their class. It is one past the last if the tree lacks it, or has no classes.
        "n_rows": pl.Int64,  # How many they are. The sums of their MOMENTS follow.
    }
    | dict.fromkeys(MOMENTS, pl.Float64)
)

_VISITS_AT_ONCE = 300_000


@dataclass(frozen=True)
class HeldOut:
    model: NodeTable
    ends: pl.DataFrame  # ENDS
    unit: float  # A numeric target is measured in this, so that its fourth power is neither 0 nor infinite.
    blended: Callable[[], Iterable[Batch]] = list  # Reads again the rows that go down several branches.

    @classmethod
    def of(cls, model: NodeTable, batches: Callable[[], Iterable[Batch]], unit: float) -> "HeldOut":
        """The rows are read once, and again for each curve only if the tree blends some of them."""
        counted = count_at_nodes(model, batches(), _Moments(model, unit), divides=False).ending
        ends = counted.rename({"node": "end_node"}).cast(ENDS) if counted.height else ENDS.to_frame()
        is_whole = model.nodes["is_leaf"] | (not model.blends)

        def blended_rows() -> Iterator[Batch]:
            divided = (batch.only(~is_whole[model.ends(batch.rows)]) for batch in batches())
            return (batch for batch in divided if batch.outcomes.height)

        kept = is_whole[ends["end_node"]]
        return cls(model, ends.filter(kept), unit, list if kept.all() else blended_rows)

    def visits(self) -> Iterator[pl.DataFrame]:
        """ENDS again for each `node` on the way there, with their position `at` among the ends."""
        parent, at, node = self.model.nodes["parent_id"], positions(self.ends.height), self.ends["end_node"]
        waiting: list[pl.DataFrame] = []
        while len(at):
            waiting.append(frame_of({"at": at, "node": node}))
            at, node = at.filter(node > 0), parent[node.filter(node > 0)]
            if at.is_empty() or sum(map(len, waiting)) > _VISITS_AT_ONCE:
                visits, waiting = pl.concat(waiting, rechunk=True), []
                yield visits.hstack(self.ends[visits["at"]])

    def changes(
        self, spans: pl.DataFrame, metric: Metric, baseline: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """By how much the TERMS change at each `step`. Each row's loss at step `baseline` is taken off."""
        own = None
        if baseline is not None and self.ends.height:
            answers = pl.col("first").le(baseline) & pl.col("end").gt(baseline)
            own = pl.concat(each.filter(answers) for each in self._losses(spans, metric)).sort("at")
        for losses in self._losses(spans, metric):
            less = [] if own is None else [losses[name] - own[name][losses["at"]] for name in COEFFICIENTS]
            terms = losses.with_columns(less).select("first", "end", **TERMS)
            yield over_spans(terms, list(TERMS)).group_by("step").sum()
        for batch in self.blended():
            yield from blended_changes(self.model, spans, batch, metric, baseline)

    def _losses(self, spans: pl.DataFrame, metric: Metric) -> Iterator[pl.DataFrame]:
        """The `visits`, with the steps for which each node answers, and the COEFFICIENTS of that answer."""
        nodes, node = self.model.nodes, pl.col("node")
        # Rows that end at an inner node get its answer before it is cut too.
        first = pl.when(node == pl.col("end_node")).then(0).otherwise(pl.lit(spans["first"]).gather(node))
        answering = (
            visits.lazy().with_columns(first=first, end=pl.lit(spans["end"]).gather(node))
            for visits in self.visits()
        )
        if self.model.info.classes is None:
            origin = pl.lit(nodes["mean"]).gather("end_node")
            answer = pl.lit(nodes["prediction"]).gather(node)
            plans = (each.with_columns(**metric.of_number(origin, answer, self.unit)) for each in answering)
        else:
            shares = self.model.class_shares().cast({"class_id": pl.Int64})
            squares = Runs.of_equal(shares["node"]).sum(shares["share"] * shares["share"])
            is_wrong = pl.lit(self.model.info.class_ids(nodes["prediction"])).gather(node) != pl.col(
                "class_id"
            )
            loss = metric.of_class(is_wrong, pl.col("share").fill_null(0.0), pl.lit(squares).gather(node))
            plans = (
                each.join(shares.lazy(), on=["node", "class_id"], how="left").with_columns(**loss)
                for each in answering
            )
        return (each.collect(engine="in-memory") for each in plans)


@dataclass(frozen=True)
class _Moments:
    """The `Sums` that make ENDS."""

    model: NodeTable
    unit: float

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        model, classes = self.model, self.model.info.classes
        if classes is None:
            actual, mean = pl.col("actual"), pl.lit(model.nodes["mean"][rows["node"]])
            loss = Metric.of(model, None).between(actual, mean, self.unit)
            rows = rows.with_columns(class_id=0, e=(actual - mean) / self.unit, f=loss)
        else:
            rows = rows.with_columns(
                class_id=model.info.class_ids(rows["actual"]).fill_null(len(classes)), e=0.0, f=0.0
            )
        return rows.select("node", "class_id", n_rows=pl.lit(1, pl.Int64), **MOMENTS)

    def pooled(self, sums: pl.DataFrame) -> pl.DataFrame:
        return sum_by_keys(sums, "n_rows", *MOMENTS)
