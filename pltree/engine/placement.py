"""Where the rows of the open nodes are kept, and which nodes are grown together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.dataset.load import Training
from pltree.engine.refine import runs_within
from pltree.engine.tally import per_node, places
from pltree.runtime.distributed import in_memory
from pltree.runtime.shards import Columns, Shard, keep_rows, rows_at_nodes

_WORTH_COPYING = 0.7  # Rows that have reached a leaf are dropped once the rest are no more than this share.
_WORTH_REWRITING = 0.5
_GROUPS = 4
_GROUPS_ON_CLUSTER = 32
_SMALL_ON_CLUSTER = 4_000  # Rows a node. Below this, sending the counts costs as much as sending the rows.


def open_rows(nodes: pl.DataFrame) -> int:
    return int(nodes["n_rows"].filter(nodes["is_open"]).sum())


def settle(training: Training, nodes: pl.DataFrame, levels_left: int | None) -> Training:
    """Bring the open nodes' rows into memory if they fit, and drop the others when that repays a copy."""
    n_rows = open_rows(nodes)
    if levels_left == 1 or (training.resident and training.n_rows - n_rows < training.budget.few_idle):
        return training
    is_open = per_node(nodes.height, nodes["node"], nodes["is_open"].cast(pl.UInt8), 0)
    size = n_rows * training.encoding.bytes_per_row
    fits = training.rows.is_local and size * (1 + _WORTH_COPYING) <= training.spare_bytes
    if fits and (not training.resident or n_rows <= _WORTH_COPYING * training.n_rows):
        return gathered(training, list(training.rows.collect(partial(_open_rows_of, is_open))))
    if not training.resident and n_rows <= _WORTH_REWRITING * training.n_rows:
        return replace(training, rows=training.rows.map(partial(_without_leaves, is_open)), n_rows=n_rows)
    return training


def gathered(training: Training, pieces: list[Columns]) -> Training:
    n_rows = sum(len(piece["node"]) for piece in pieces)
    size = n_rows * training.encoding.bytes_per_row
    return replace(
        training, rows=in_memory(pieces, training.budget), resident=True, n_rows=n_rows, copied_bytes=size
    )


def _open_rows_of(is_open: pl.Series, shard: Shard) -> Columns:
    columns = shard.read()
    return keep_rows(columns, is_open[columns["node"]] > 0)


def _without_leaves(is_open: pl.Series, shard: Shard) -> Shard:
    return shard.with_rows(_open_rows_of(is_open, shard))


def groups_to_finish_apart(
    training: Training, nodes: pl.DataFrame, cells: int, levels_left: int | None
) -> list[pl.Series]:
    """Groups of open nodes with about equal numbers of rows, or none if all can go on together."""
    node, sizes = nodes["node"].filter(nodes["is_open"]), nodes["n_rows"].filter(nodes["is_open"])
    n_rows, budget, encoding = int(sizes.sum()), training.budget, training.encoding
    # A cell's key must also fit in 64 bits.
    keys = (
        nodes.height * len(encoding.columns) * 2 * max(c.count for c in encoding.columns) * encoding.n_classes
    )
    is_too_much = cells > budget.cells or keys >= 2**64
    if training.rows.is_local:
        limit = _local_group_rows(training, n_rows) if is_too_much else None
    else:
        fitting = budget.row_bytes // encoding.bytes_per_row
        is_deep = n_rows < _SMALL_ON_CLUSTER * len(node) and (levels_left is None or levels_left > 2)
        can_move = bool((sizes <= fitting).all())
        limit = (
            max(1, min(fitting // 2, n_rows // _GROUPS_ON_CLUSTER))
            if can_move and (is_deep or is_too_much)
            else None
        )
    if limit is None or len(node) < 2:
        return []
    runs = runs_within(sizes, limit)
    return [node.slice(*run) for run in runs] if len(runs) > 1 else [node[:-1], node[-1:]]


def _local_group_rows(training: Training, n_rows: int) -> int:
    """Few groups, since each costs a pass. But one that fits in memory need not be written out again."""
    share = -(-n_rows // _GROUPS)
    fitting = training.spare_bytes // (2 * training.encoding.bytes_per_row)
    return min(share, fitting) if not training.resident and n_rows <= _GROUPS**2 * fitting else share


def _renumbering(n_nodes: int, group: pl.Series) -> pl.Series:
    return per_node(n_nodes, group, places(len(group)), len(group))


def only(training: Training, n_nodes: int, group: pl.Series) -> Training:
    """The same rows with the group's nodes numbered from 0, and all other rows as if at leaves."""
    rows = training.rows.map(partial(_renumber, _renumbering(n_nodes, group)))
    return replace(
        training, rows=rows, spare_bytes=training.spare_bytes - training.copied_bytes, copied_bytes=0
    )


def _renumber(number: pl.Series, shard: Shard) -> Shard:
    return shard.with_columns({"node": number[shard.read(["node"])["node"]]})


def taker(n_nodes: int, group: pl.Series) -> Callable[[Shard], Columns]:
    return partial(rows_at_nodes, renumbered=_renumbering(n_nodes, group), nowhere=len(group))
