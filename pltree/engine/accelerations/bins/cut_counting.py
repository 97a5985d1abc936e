"""The number of a feature's admissible cuts at a node, for which C4.5 and C5.0 charge its best cut.

That number takes a sort of all the node's values, which costs more than finding the cut did. So the splitter
first judges each feature with the fewest and with the most cuts that it can have, and only the features that
may decide the node's split are counted.
"""

from functools import partial

import polars as pl

from pltree.dataset.ordinals import floats_of_ordinals
from pltree.engine import plan
from pltree.engine.admissible import is_gap_wide_enough
from pltree.engine.rows import NodeRows, Rows
from pltree.engine.splitter import Splitter
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import frame_of, or_else, successors
from pltree.runtime.runs import Runs, batches

# A cut has these in place of `n_cuts` until its feature's cuts have been counted.
UNCOUNTED = pl.Schema(
    {
        "fewest_cuts": pl.Int64(),  # How many admissible cuts were seen in the bins that were opened.
        "first": pl.Int64(),  # The least value that leaves enough weight on the left of a cut after it.
        "last": pl.Int64(),  # The largest that leaves enough on the right of a cut before it.
        # A large node's values are sorted a *piece* at a time. This has each one's upper `end`, and its rows.
        "pieces": pl.List(pl.Struct({"end": pl.Int64, "n": pl.Int64})),
    }
)

_VALUES_PER_COUNT = 2  # A value and its copies, while it is sorted, take half the room of a count.
_TABLE = "node", "feature"

_n, _n_cuts = pl.col("n"), pl.col("n_cuts")


def piece_ends(counts: pl.DataFrame, budget: Budget) -> pl.LazyFrame:
    """The `pieces` of each feature at each node, from BINNED counts."""
    piece = _n.cum_sum().over(_TABLE).max().over(*_TABLE, "code") // _piece_rows(budget)
    tables = Runs.of_equal(counts["node"], counts["feature"])
    is_large = (tables.sum(counts["n"]) >= _piece_rows(budget)).any()
    return (
        counts.lazy()
        .drop_nulls("value")
        .group_by(*_TABLE, piece=piece if is_large else pl.col("node") * 0, maintain_order=True)
        .agg(_n.sum(), end=pl.max("value"))
        .group_by(_TABLE)
        .agg(pieces=pl.struct("end", "n"))
    )


def with_counted_cuts(
    candidates: pl.DataFrame, rows: Rows, splitter: Splitter, nodes: pl.DataFrame, n_rows: pl.Series
) -> pl.DataFrame:
    """Give all of a depth's UNCOUNTED candidates their `n_cuts`: the true one wherever it can matter."""
    fewest, most = pl.col("fewest_cuts"), pl.col("most_cuts")
    candidates = candidates.with_columns(
        most_cuts=pl.when(fewest.is_not_null()).then(n_rows[candidates["node"]])
    )
    is_first = pl.struct(_TABLE).is_first_distinct()

    def assuming(n_cuts: pl.Expr) -> pl.LazyFrame:
        return candidates.lazy().with_columns(n_cuts=_n_cuts.fill_null(n_cuts * is_first))

    while True:
        in_doubt = splitter.features_in_doubt(assuming(fewest), assuming(most), nodes)
        uncounted = candidates.lazy().filter(is_first & (fewest < most))
        wanted = plan.collect(uncounted.join(in_doubt, on=_TABLE, how="semi"))
        if wanted.is_empty():
            return plan.collect(assuming(fewest).drop(*UNCOUNTED, "most_cuts"))
        counted = candidates.select(_TABLE).join(
            _count_cuts(wanted, rows, splitter), on=_TABLE, how="left", maintain_order="left"
        )
        candidates = candidates.with_columns(
            counted["n_cuts"].fill_null(candidates[name]).alias(name) for name in ("fewest_cuts", "most_cuts")
        )


def _piece_rows(budget: Budget) -> int:
    return budget.counts * _VALUES_PER_COUNT


def _count_cuts(wanted: pl.DataFrame, rows: Rows, splitter: Splitter) -> pl.DataFrame:
    end, is_last = pl.col("end"), pl.col("end").shift(-1).over(_TABLE).is_null()
    gaps = splitter.gap_by_feature
    pieces = (
        wanted.select(*_TABLE, "first", "last", "pieces")
        .sort("feature", "node")
        .explode("pieces")
        .unnest("pieces")
        .with_columns(
            first=pl.max_horizontal("first", end.shift().over(_TABLE) + 1),
            last=pl.when(is_last).then("last").otherwise(pl.min_horizontal("last", end)),
            gap=pl.lit(None, pl.Float64) if gaps is None else pl.lit(gaps).gather(pl.col("feature")),
        )
    )
    most = _piece_rows(rows.dataset.budget)
    groups = [own[some] for own in pieces.partition_by("feature") for some in batches(own["n"], most)]
    jobs = (
        (partial(_values_in, some, some["n"].sum() > 2 * most), partial(_cuts_in, some)) for some in groups
    )
    found = pl.concat(rows.regroup(jobs)).drop_nulls("least")
    same_table = (found["node"] == successors(found["node"])) & (
        found["feature"] == successors(found["feature"])
    )
    to_next = same_table & _is_cut(found["most"], successors(found["least"]), found["gap"])
    return found.with_columns(_n_cuts + to_next).group_by(_TABLE).agg(_n_cuts.sum())


def _values_in(pieces: pl.DataFrame, is_heavy: bool, rows: NodeRows) -> pl.Series:
    """One shard's values in some pieces of one feature, as a list for each piece.

    A piece far over its size holds a common value, whose copies are dropped here so that they need not fit.
    """
    chosen = rows.runs.select(pieces["node"])
    values = rows.table.values(pieces["feature"][0], chosen.of(rows.columns["row"]))
    first, last = (chosen.runs.spread(pieces[name]) for name in ("first", "last"))
    is_inside = or_else((values >= first) & (values <= last), False)
    runs = Runs.of_sizes(chosen.runs.count_true(is_inside))
    lists = runs.lists(values.filter(is_inside))
    return lists.list.unique() if is_heavy else lists


def _cuts_in(pieces: pl.DataFrame, by_shard: list[pl.Series]) -> pl.DataFrame:
    """Each piece's `n_cuts`, with its `least` and `most` value, which decide the cuts between pieces."""
    lists = pl.select(pl.concat_list(by_shard).list.sort()).to_series()
    by_shard.clear()
    runs, values = Runs.of_sizes(lists.list.len()), lists.explode(empty_as_null=False)
    gap = pieces["gap"].head(1)
    is_cut = _is_cut(values, successors(values), gap).scatter(runs.ends.filter(runs.sizes > 0) - 1, False)
    found = {
        "least": lists.list.first(),
        "most": lists.list.last(),
        "n_cuts": runs.count_true(is_cut).cast(pl.Int64),
    }
    return frame_of(pieces[*_TABLE, "gap"].to_dict() | found)


def _is_cut(below: pl.Series, above: pl.Series, gap: pl.Series) -> pl.Series:
    if gap.null_count() == len(gap):
        return below < above
    return (below < above) & is_gap_wide_enough(floats_of_ordinals(below), floats_of_ordinals(above), gap)
