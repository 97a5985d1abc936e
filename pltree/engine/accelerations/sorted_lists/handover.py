"""Which open nodes are small enough to be handed over to sorted lists, and finished in memory."""

import polars as pl

from pltree.engine.accelerations.sorted_lists.lists import n_sweeps
from pltree.engine.rows import Rows
from pltree.engine.search import Search
from pltree.engine.splitter import Splitter
from pltree.runtime.kernels import true_positions
from pltree.runtime.runs import batches

_BYTES_PER_LIST = 10  # For each row: its position and its rank, and the copies made by a partition.
_BYTES_PER_ROW = 260  # Its state, what is worked out for its position, and the nodes that it gives rise to.
_BYTES_PER_THREAD = 90  # For each row: the running sums and gains of the list that a thread is scoring.
_GROUP_ROWS = 1_000_000  # In a larger group of nodes, columns no longer fit the processor's cache.
_GROUPS_PER_WORKER = 2

# What counting costs at one depth, measured in the values that lists search in the same time.
_COST_OF_A_COUNT, _COST_OF_A_COUNT_IN_A_SHARD = 26, 14
_COST_OF_A_DEPTH = 10_000_000  # Its fixed cost, beyond that of lists.
_WITH_SUMS, _WITH_CLASSES = 1.5, 0.5  # Sums slow down counting, and many classes slow down lists.
_WITH_DRAWN = 0.3  # A forest counts only its drawn features, while its lists must read and rank them all.
_DEPTHS_TO_REPAY = 4  # With fewer depths left, lists have too little time to repay their sorting.


def choose_groups(rows: Rows, nodes: pl.DataFrame, search: Search, max_depth: int | None) -> list[pl.Series]:
    """Groups of open nodes, each of which is to be finished in memory. There may be none."""
    # Boosting's trees are too shallow to repay the sorting of lists.
    if search.splitter.objective.has_root_scale or not rows.accelerates("sorted_lists"):
        return []
    capacity, open_nodes = rows_that_fit(rows), true_positions(nodes["is_open"])
    n_rows = nodes["n_rows"][open_nodes]
    total = int(n_rows.sum())
    if not total:
        return []
    if rows.is_in_matrix:
        # Rows that are divided among branches multiply, and may outgrow the room that they began with.
        is_too_many = total > capacity and len(open_nodes) > 1
        return [open_nodes[batch] for batch in batches(n_rows, capacity // 2)] if is_too_many else []
    is_small = n_rows <= capacity
    suits_lists = rows.dataset.n_rows <= capacity and _compares_plain_counts(rows, search.splitter)
    if rows.dataset.n_rows > rows.dataset.budget.few_rows and not suits_lists:
        depths_left = None if max_depth is None else max_depth - nodes["depth"][0]
        is_small &= n_rows <= _most_rows(rows, search, n_rows, depths_left)
    small, n_rows = open_nodes.filter(is_small), n_rows.filter(is_small)
    group_rows = min(capacity, _GROUP_ROWS)
    # Each group has a fixed cost, so a few nodes wait for more.
    if 2 * n_rows.sum() < min(total, group_rows):
        return []
    if not rows.parts.is_local:
        group_rows = min(group_rows, total // (rows.parts.threads * _GROUPS_PER_WORKER) + 1)
    return [small[batch] for batch in batches(n_rows, group_rows)]


def rows_that_fit(rows: Rows) -> int:
    """How many rows fit the budget."""
    encoding, budget = rows.dataset.encoding, rows.dataset.budget
    n_lists = sum(map(n_sweeps, encoding.features))
    matrix = len(encoding.features) * (16 if encoding.value_dtype == pl.Int128 else 8)
    scoring = budget.threads * _BYTES_PER_THREAD * (2 if rows.is_weighted else 1)  # Weights double the sums.
    per_row = matrix + n_lists * _BYTES_PER_LIST + _BYTES_PER_ROW + scoring
    return min(budget.list_bytes // per_row, 2**31 // n_lists)


def _compares_plain_counts(rows: Rows, splitter: Splitter) -> bool:
    """Bins rule out less where every feature's best cut is wanted, and then beat lists only with weights."""
    rule, features = splitter.cut_rule, rows.dataset.encoding.features
    has_quantiles = any(codes.kind == "quantile" for codes in features)
    return rule is not None and rule.by_feature and has_quantiles and not rows.is_weighted


def _most_rows(rows: Rows, search: Search, n_rows: pl.Series, depths_left: int | None) -> float:
    """The size of node below which lists are quicker, to judge by the counts that the last depth had."""
    objective, n_shards = search.splitter.objective, len(rows.dataset.shards.items)
    n_nodes, n_features = len(n_rows), len(search.splitter.is_nominal)
    mean_rows = int(n_rows.sum()) / n_nodes
    # Before any depth has been counted, a feature is taken to have a count for each bin that a node can fill.
    n_counts = search.counts_per_node or min(mean_rows, rows.dataset.budget.bins) * n_features
    by_counts = n_counts * (_COST_OF_A_COUNT + _COST_OF_A_COUNT_IN_A_SHARD * n_shards)
    fixed = _COST_OF_A_DEPTH / n_nodes
    if depths_left is not None:
        # The counts multiply from depth to depth, so they repay a sort much sooner than the fixed cost does.
        by_counts *= min(1, depths_left / _DEPTHS_TO_REPAY)
        fixed *= (depths_left / (depths_left + 2 * _DEPTHS_TO_REPAY)) ** 2
    values = by_counts + fixed
    values *= _WITH_SUMS if objective.is_numeric or rows.is_weighted else 1
    values *= 1 if objective.is_variance else _WITH_CLASSES
    values *= 1 if search.splitter.sampler is None else _WITH_DRAWN
    return values / n_features
