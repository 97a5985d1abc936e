"""The bins of least entropy, by dynamic programming over every *segment*: a stretch of neighbouring values.

The best k bins that end with some segment are that segment and the best k - 1 that end just before it. Where
the rate must rise, only earlier segments of a lower rate will do. Sorted by end and rate, those are the first
few of their end, so a running minimum has the best of them.
"""

import polars as pl

from pltree.measures import entropy_cost, x_log_x

_WORTH_A_BIN = 1e-10  # Of the cost of one bin for all. A smaller saving may be only rounding.

_start, _end, _rate, _total = pl.col("start"), pl.col("end"), pl.col("rate"), pl.col("total")


def best_bins(
    positives: pl.Series, weights: pl.Series, max_bins: int, least_weight: float, direction: int
) -> tuple[float, list[int]]:
    """The cost of the best bins of some values in order, and the position after the last value of each bin.

    The rate of positives must rise from bin to bin if `direction` is 1, and fall if it is -1.

    >>> positives, weights = pl.Series([1.0, 1, 9, 2]), pl.Series([10.0] * 4)
    >>> [best_bins(positives, weights, 3, 0.0, direction)[1] for direction in (0, 1)]
    [[2, 3, 4], [2, 4]]
    """
    n_values = len(weights)
    segments = _segments(positives, weights, least_weight, direction)
    segments = segments.with_columns(total=pl.when(_start == 0).then("cost"))
    layers, is_whole = [segments], _end == n_values
    best = whole = segments.filter(is_whole, start=0)["cost"][0]
    n_bins = 1
    while len(layers) < min(max_bins, n_values):
        before = _total.cum_min().forward_fill().over(_end).gather("last_before")
        layers.append(layers[-1].with_columns(total=pl.col("cost") + before))
        least = layers[-1].select(_total.filter(is_whole).min()).item()
        if least is not None and least < best - whole * _WORTH_A_BIN:
            best, n_bins = least, len(layers)

    ends, may_precede = [], is_whole
    for layer in reversed(layers[:n_bins]):
        chosen = (
            layer.with_row_index()
            .filter(may_precede)
            .drop_nulls("total")
            .sort("total", "start")
            .row(0, named=True)
        )
        ends.append(chosen["end"])
        may_precede = (_end == chosen["start"]) & (pl.col("index") <= (chosen["last_before"] or 0))
    return best, ends[::-1]


def cost_of(positives: pl.Series, weights: pl.Series) -> pl.Series:
    return entropy_cost(weights, x_log_x(positives) + x_log_x(weights - positives))


def _segments(positives: pl.Series, weights: pl.Series, least_weight: float, direction: int) -> pl.DataFrame:
    """The segments that are heavy enough, by `end` and `rate`, and the last that may precede each."""
    edges = pl.int_range(len(weights) + 1, eager=True)
    pairs = edges.to_frame("start").join(edges.to_frame("end"), how="cross").filter(_start < _end)

    def sums(amounts: pl.Series) -> pl.Series:
        before = pl.concat([amounts.head(1) * 0, amounts.cum_sum()], rechunk=True)
        return before[pairs["end"]] - before[pairs["start"]]

    own, weight = sums(positives), sums(weights)
    # Equal rates neither rise nor fall, so they are made to share a rank whatever their last digits.
    rank = (own / weight * direction).round_sig_figs(12).rank("dense").cast(pl.Int64)
    segments = (
        pairs.with_columns(cost=cost_of(own, weight), rate=rank)
        .filter((weight >= least_weight) | (pairs["end"] - pairs["start"] == len(weights)))
        .sort(_end, _rate, _start)
    )
    n_ranks = pairs.height + 2
    below = _start * n_ranks + (_rate if direction else n_ranks - 1)
    last = (_end * n_ranks + _rate).search_sorted(below, "left").cast(pl.Int64) - 1
    return segments.with_columns(last=last).with_columns(
        last_before=pl.when(pl.col("last") >= 0, _end.gather("last") == _start).then("last")
    )
