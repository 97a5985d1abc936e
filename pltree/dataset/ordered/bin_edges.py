"""Where the bins of `max_bins` end: at quantiles, round the commonest values, and across wide gaps."""

import polars as pl

from pltree.dataset.ordered.edges import Edges, fill_gaps
from pltree.runtime.kernels import joined, true_positions
from pltree.runtime.runs import Runs

_ONE_IN = 8  # At most one bin in this many is kept for a common value, and as many for gaps.
_NEIGHBOURS, _WIDE = 10, 4  # A gap is wide if it is over four times the span of the ten values beside it.


def bin_edges(sample: pl.Series, unseen: pl.Series, share: float, max_bins: int) -> Edges:
    """Choose edges from a sorted `sample` of a `share` of the rows, and values `unseen` in that sample."""
    runs = Runs.of_equal(sample)
    values, counts = sample[runs.starts], runs.sizes.cast(pl.Float64)
    if len(unseen):
        values, counts = joined([values, unseen]), counts.extend_constant(share, len(unseen))
        order = values.arg_sort()
        values, counts = values[order], counts[order]
    if len(values) <= max_bins:
        return Edges(fill_gaps(values, max_bins), may_be_complete=True)

    # A cut is given by the position of the last value below it.
    most = (max_bins + _ONE_IN // 2) // _ONE_IN
    common = _largest(counts, float(counts.sum()) / max_bins, most)
    gaps = _largest(_widths_of_gaps(values), _WIDE, most)
    cuts = {*gaps, *common, *(place - 1 for place in common)} - {-1, len(values) - 1}
    ends = _even_ends(counts.scatter(common, 0.0), max_bins - len(cuts))
    # A far-off value's bin starts halfway across its gap, and so not with the tail that the sample missed.
    values = values.clone().scatter(gaps, _halfway(values[gaps], values[gaps + 1]))
    return Edges(values[sorted({*cuts, *ends, len(values) - 1})], may_be_complete=False)


def _largest(scores: pl.Series, least: float, count: int) -> pl.Series:
    """The positions of up to `count` scores above `least`. Of equal ones, the first are taken."""
    above = true_positions(scores > least)
    return above[(-scores[above]).rank("ordinal").arg_sort()].head(count)


def _widths_of_gaps(values: pl.Series) -> pl.Series:
    """Divide the gap after each value by the span of its neighbours, on the side where they lie closer."""
    x = pl.lit(values).cast(pl.Float64)
    spans = x - x.shift(_NEIGHBOURS), x.shift(-1 - _NEIGHBOURS) - x.shift(-1)
    return pl.select(((x.shift(-1) - x) / pl.min_horizontal(spans)).fill_nan(0.0).fill_null(0.0)).to_series()


def _even_ends(counts: pl.Series, n_bins: int) -> pl.Series:
    """Cut the values into bins of about equal rows. A value with more than a bin's rows counts as one bin."""
    rows_in_a_bin, n_heavy = counts.sum() / n_bins, 0
    while n_heavy < (n_over := int((is_heavy := counts > rows_in_a_bin).sum())) < n_bins:
        n_heavy, rows_in_a_bin = n_over, counts.filter(~is_heavy).sum() / (n_bins - n_over)
    bins = (counts.clip(None, rows_in_a_bin).cum_sum() / rows_in_a_bin - 1e-9).ceil().clip(1, n_bins)
    return Runs.of_equal(bins).ends - 1


def _halfway(below: pl.Series, above: pl.Series) -> pl.Series:
    middle = below / 2 + above / 2 if below.dtype.is_float() else below // 2 + above // 2
    return middle.zip_with((middle > below) & (middle < above), below)
