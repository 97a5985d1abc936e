"""The lists of nominal features. A category's rows are adjacent there, so counting them needs no hash."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.accelerations.ordered_categories import OrderedCategories
from pltree.engine.accelerations.sorted_lists.gains import VarianceGains
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, key_sizes
from pltree.engine.objectives.base import squared_error_removed
from pltree.engine.scale import Scale
from pltree.runtime.fixed_point import ONE
from pltree.runtime.kernels import Columns, cast_unchecked, repeated
from pltree.runtime.keys import unpack
from pltree.runtime.runs import Runs


def count_categories(
    block: Block, open_nodes: OpenNodes, sums: Columns, scale: Scale, encoding: Encoding
) -> pl.DataFrame:
    """COUNTS, from lists that are in order of category and class. `sums` are those of each row."""
    runs, sizes = open_nodes.runs(block.n_lists), key_sizes(encoding, True)
    counts = Runs.of_equal(runs.ids, block.ranks)
    run = runs.ids[counts.starts]
    code, *label = unpack(block.ranks[counts.starts], sizes)
    keys = {
        "node": open_nodes.nodes[run % open_nodes.count],
        "feature": block.features[block.list_of(run, open_nodes.count)],
        "value": code.cast(encoding.value_dtype).set(code == sizes[0] - 1, None),
        "label": label[0] if label else code * 0,
        "n": counts.sizes.cast(pl.Int64),
    }
    totals = {name: counts.sum(column[block.entries]) for name, column in sums.items()}
    return scale.with_weight(pl.DataFrame(keys | totals))


def order_categories(
    block: Block, gains: VarianceGains, least_rows: pl.Series | None, penalty: float, encoding: Encoding
) -> OrderedCategories:
    """From lists that are in order of category alone."""
    runs = gains.open_nodes.runs(block.n_lists)
    categories = Runs.of_equal(runs.ids, block.ranks)
    code, n = cast_unchecked(block.ranks[categories.starts], pl.UInt32), categories.sizes.cast(pl.Int64)
    if gains.scale.is_weighted:
        w = categories.sum(gains.weights(block))
    else:
        assert gains.w is not None
        w = n * gains.w[block.entries[categories.starts]]
    sums = {
        "run": runs.ids[categories.starts],
        "code": code.set(code == key_sizes(encoding, False)[0] - 1, 0) if block.has_missing else code,
        "n": n,
        "w": w,
        "s": categories.sum(gains.s[block.entries]),
    }
    return OrderedCategories.of(
        sums, squared_error_removed, repeated(ONE, runs.count, pl.Float64), least_rows, penalty
    )
