"""The lists of nominal features. A category's rows are adjacent there, so counting them needs no hash."""

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.accelerations.sorted_lists.lists import Block, OpenNodes, key_sizes
from pltree.engine.scale import Scale
from pltree.runtime.kernels import Columns, frame_of, take_rows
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
    totals = counts.sums(take_rows(sums, block.entries))
    return scale.with_weight(frame_of(keys | totals))
