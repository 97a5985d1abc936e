"""A `Splitter` is a kind of split: the part of the plan in which one algorithm differs from another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, wraps
from typing import ClassVar, Concatenate, ParamSpec, TypeVar

import polars as pl

from pltree.engine.admissible import NO_CUT, CutRule
from pltree.engine.feature_sampling import FeatureSampler
from pltree.engine.objectives.base import Objective
from pltree.engine.steps import Nodes, Steps
from pltree.runtime.kernels import cast_unchecked, frame_of, scattered, stable_order
from pltree.runtime.runs import Runs, batches

SPLITS = pl.Schema(
    {
        "node": pl.UInt32,  # The node that splits. There is one row for each, in order.
        "feature": pl.UInt32,  # The feature that it tests.
        "gain": pl.Float64,  # The learner's own score.
        "n_branches": pl.UInt32,  # How many children it gets.
        "value": pl.Int64,  # For a cut, these three are as in CUTS. Otherwise they are null.
        "next_value": pl.Int64,
        "missing_branch": pl.UInt32,
    }
)
CATEGORIES = pl.Schema(
    {
        "node": pl.UInt32,  # A node that splits by category.
        "code": pl.UInt32,  # One of its categories, or 0 for the missing values.
        "branch": pl.UInt32,  # The branch that the category takes.
    }
)
SHARES = pl.Schema(
    {
        "node": pl.UInt32,  # A node that divides its rows with missing values among its branches.
        "branch": pl.UInt32,  # One of those branches.
        "share": pl.Float64,  # The fraction of each such row that it gets.
    }
)

# Gives the candidates of nominal features for NODES, which may say what is known of their best cuts.
ByCategory = Callable[[pl.DataFrame], Iterable[pl.DataFrame]]

PLAN_ROWS = 120_000  # Counts scored by one plan: few enough for the cache, and enough to repay the planning.


@dataclass(frozen=True)
class Splits:
    """The splits of one depth. Columns of `tests` beyond SPLITS go into the node table."""

    tests: pl.DataFrame
    categories: pl.DataFrame = field(default_factory=CATEGORIES.to_frame().clone)
    shares: pl.DataFrame | None = None  # SHARES
    # If given, the shares are counted afresh from the rows, with each class's weight times its factor here.
    class_factors: pl.Series | None = None


@dataclass(frozen=True)
class Splitter(ABC):
    objective: Objective
    is_nominal: pl.Series  # For each feature, whether it is split by category and never cut.
    # A splitter has a sampler if each node may use only a few features.
    sampler: FeatureSampler | None = field(default=None, kw_only=True)
    built: dict[Hashable, Steps] = field(default_factory=dict, init=False, repr=False)  # See `built_once`.

    candidate_columns: ClassVar[pl.Schema] = pl.Schema()  # The columns that only some candidates have.
    reads_state: ClassVar[tuple[str, ...]] = ()  # Columns of the nodes' state that it needs beside NODES.

    @property
    def cut_rule(self) -> CutRule | None:
        """None if every feature is split by category."""
        return None

    @cached_property
    def gap_by_feature(self) -> pl.Series | None:
        """The cut rule's `gaps` as a column, which is null for a feature that has none."""
        if self.cut_rule is None or self.cut_rule.gaps is None:
            return None
        gaps = self.cut_rule.gaps.collect(engine="in-memory")
        return scattered(len(self.is_nominal), gaps["feature"], gaps["gap"], None)

    @property
    def tolerance(self) -> pl.Expr:
        """How far two gains may differ and still tie. It may read the node's `impurity`."""
        return pl.lit(0.0)

    @abstractmethod
    def by_category(self, counts: pl.LazyFrame, nodes: Nodes, *, shortlist: bool) -> pl.LazyFrame:
        """The candidates of nominal features: `node`, `feature`, `gain` and the list `categories` of codes.

        The counts of one feature at one node are adjacent, as are those of one category.
        """

    @abstractmethod
    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        """At most one candidate for each node, in order of node, with its `n_branches`."""

    def less_penalty(
        self, gain: pl.Series, n_categories: pl.Series, n_rows: pl.Series, of_node: Callable[[str], pl.Series]
    ) -> pl.Series:
        """What `by_category` would leave of a subset's gain. `of_node` reads a column of NODES."""
        return gain

    def least_gain(self, n_cuts: pl.Expr) -> pl.Expr:
        """If its cuts are `by_feature`: the gain below which a feature with at least so many cuts is ignored.

        It may read a node's `impurity` and `node_weight`.
        """
        raise NotImplementedError

    def features_in_doubt(self, at_best: pl.LazyFrame, at_worst: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        """If its cuts are `by_feature`: each `node` and `feature` whose `n_cuts` may matter to `best`.

        It is given the same candidates twice: with the fewest cuts that each can have, and with the most.
        """
        raise NotImplementedError

    def no_candidates(self, value_dtype: pl.DataType) -> pl.DataFrame:
        """An empty frame with every column that `best` reads, since a depth may lack a kind of candidate."""
        cut = {"value": value_dtype, "next_value": value_dtype, "missing_branch": pl.UInt32()}
        if self.cut_rule is not None and self.cut_rule.with_range:
            cut |= {"lowest": value_dtype, "highest": value_dtype}
        return _empty_frame(tuple({"gain": pl.Float64(), **cut, **self.candidate_columns}.items()))

    def splits(self, best: pl.DataFrame) -> Splits:
        """What `best` chose, ready for routing. By default each category has a branch of its own."""
        owner, code, place = listed_categories(best)
        categories = frame_of({"node": best["node"][owner], "code": code, "branch": place})
        return Splits(best[SPLITS.names()], categories)

    def category_plans(self, counts: pl.DataFrame, nodes: pl.DataFrame) -> Iterable[pl.LazyFrame]:
        """`by_category` as several plans, each small enough to run beside the others."""
        return (self.by_category(some.lazy(), nodes, shortlist=True) for some in in_plan_sizes(counts))


AnySplitter = TypeVar("AnySplitter", bound=Splitter)
Options = ParamSpec("Options")


def built_once(
    build: Callable[Concatenate[AnySplitter, Options], Steps],
) -> Callable[Concatenate[AnySplitter, Options], Steps]:
    """Keep the steps that a function builds for a splitter, for as long as that splitter is in use."""

    @wraps(build)
    def kept(splitter: AnySplitter, /, *arguments: Options.args, **options: Options.kwargs) -> Steps:
        key = build.__qualname__, *arguments, *options.items()
        if key not in splitter.built:
            splitter.built[key] = build(splitter, *arguments, **options)
        return splitter.built[key]

    return kept


@cache
def _empty_frame(columns: tuple[tuple[str, pl.DataType], ...]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict(columns))


def best_by_node(n_nodes: int, node: pl.Series, gain: pl.Series) -> pl.Series:
    """The greatest gain of each node, or NO_CUT."""
    order = stable_order(node)
    nodes = Runs.of_equal(node := node[order])
    return scattered(n_nodes, node[nodes.starts], nodes.max(gain[order]), NO_CUT)


def listed_categories(best: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
    """For each code in the lists `categories`: the row that lists it, the code, and its place in the list."""
    lists = best["categories"]
    if lists.null_count() == len(lists):
        nothing = pl.Series(dtype=pl.UInt32)
        return nothing, nothing, nothing
    array = lists.rechunk().to_arrow()
    runs = Runs.of_sizes(pl.Series(array.value_lengths()).set(pl.Series(array.is_null()), 0))
    return runs.ids, cast_unchecked(pl.Series(array.flatten()), pl.UInt32), runs.ranks


def in_plan_sizes(counts: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices of about PLAN_ROWS that keep the counts of one feature at one node together."""
    if counts.height <= PLAN_ROWS:
        return [counts] if counts.height else []
    tables = Runs.of_equal(counts["node"], counts["feature"])
    edges = [tables.offsets[batch.start] for batch in batches(tables.sizes, PLAN_ROWS)]
    return [counts[start:stop] for start, stop in zip(edges, [*edges[1:], counts.height], strict=True)]
