"""The lists of nominal features. A category's rows are adjacent there, so counting them needs no hash."""

from dataclasses import dataclass

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.accelerations.sorted_lists.gains import VarianceGains, variance_factor
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, key_sizes
from pltree.engine.fixed_point import Scale
from pltree.runtime.kernels import Columns, cast_unchecked, stable_order
from pltree.runtime.keys import unpack
from pltree.runtime.runs import Runs

_MEAN_STEPS = 1e10  # Means that differ by less than one of these are equal, as in the plan.


def count_categories(
    block: Block, open_nodes: OpenNodes, sums: Columns, scale: Scale, encoding: Encoding
) -> pl.DataFrame:
    """COUNTS, from lists that are in order of category and class. `sums` are those of each row."""
    runs, sizes = open_nodes.runs(block.n_lists), key_sizes(encoding, True)
    counts = Runs.of_equal(runs.ids, block.ranks)
    which, node = unpack(runs.ids[counts.starts], [block.n_lists, open_nodes.count])
    code, *label = unpack(block.ranks[counts.starts], sizes)
    keys = {
        "node": open_nodes.nodes[node],
        "feature": block.features[which],
        "value": code.cast(encoding.value_dtype).set(code == sizes[0] - 1, None),
        "label": label[0] if label else code * 0,
        "n": counts.sizes.cast(pl.Int64),
    }
    totals = {name: counts.sum(column[block.entries]) for name, column in sums.items()}
    return scale.with_weight(pl.DataFrame(keys | totals))


@dataclass(frozen=True)
class OrderedCategories:
    """Each run's categories in order of their mean target, which can then be cut as values are.

    For the variance, the best cut of that order is the best of all subsets (Breiman and others, 1984).
    """

    runs: Runs  # Over the categories.
    codes: pl.Series
    gain: pl.Series  # Of the cut after each category, or -1 if it is not admissible.

    @classmethod
    def of(cls, block: Block, gains: VarianceGains, least_rows: pl.Series | None) -> "OrderedCategories":
        """From lists that are in order of category. `least_rows` is by run, and None if it is 1."""
        by_row = gains.open_nodes.runs(block.n_lists)
        categories = Runs.of_equal(by_row.ids, block.ranks)
        run = by_row.ids[categories.starts]
        runs, n = Runs.of_equal(run), categories.sizes.cast(pl.Int64)
        s = categories.sum(gains.s[block.entries])
        assert gains.w is not None
        is_weighted = gains.scale.is_weighted
        w = (
            categories.sum(gains.weights(block))
            if is_weighted
            else n * gains.w[block.entries[categories.starts]]
        )

        order = stable_order(_key_of_mean(run, s.cast(pl.Float64) / w.cast(pl.Float64)))
        left_sum = runs.sum_so_far(s[order]).cast(pl.Float64)
        left_w, right_w = runs.split_sums(w[order])
        is_admissible = right_w > 0
        if least_rows is not None:
            least = runs.spread(least_rows)
            left_n, right_n = runs.split_sums(n[order])
            is_admissible = (left_n >= least) & (right_n >= least)
        gain = left_sum * left_sum * variance_factor(left_w.cast(pl.Float64), right_w.cast(pl.Float64))
        return cls(runs, block.ranks[categories.starts[order]], gain.set(~is_admissible, -1.0))

    def candidates(self, at: pl.Series, encoding: Encoding) -> Columns:
        """The columns that describe the cuts after these positions."""
        chosen = self.runs.select(self.runs.ids[at])
        codes = cast_unchecked(chosen.of(self.codes), pl.UInt32)
        codes = codes.set(codes == key_sizes(encoding, False)[0] - 1, 0)
        return {"categories": chosen.runs.lists(codes), "n_left": at - chosen.sources + 1}


def _key_of_mean(run: pl.Series, mean: pl.Series) -> pl.Series:
    """One integer that sorts by run and then by mean. A mean of any size is first squeezed between -1 and 1.

    >>> _key_of_mean(pl.Series([1, 0, 0]), pl.Series([-5.0, 1e9, 2.0])).arg_sort().to_list()
    [2, 1, 0]
    """
    size = mean.zip_with(mean > 0, 0.0 - mean)
    steps = cast_unchecked((mean / (size + 1.0) + 1.0) * _MEAN_STEPS + 0.5, pl.Int64)
    return cast_unchecked(run, pl.Int64) * 2**35 + steps
