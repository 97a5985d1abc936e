"""One update, for all nodes together.

1. The batch goes down the present tests, and is added to the counts of the nodes that it passes.
2. Each of those nodes chooses its best test again. Where the test changes, the subtree below is dropped.
3. Rows are now stranded at tests with no branch for them. They get new children, which the engine grows.

ID5R keeps its rows, so the old ones are stranded too and regrowing gives what transposing would. ID4 has only
the batch.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.dataset.dataset import Dataset, Shard
from pltree.edit.collapse import surviving_nodes
from pltree.engine.grow import GrowthRule, Stopping, grow
from pltree.engine.rows import NodeRows, Rows
from pltree.learners.id3 import MultiwaySplitter
from pltree.learners.incremental.counting import add_up, count, descend, matrix_of
from pltree.learners.incremental.state import NODES, State, Vocabulary, merge_repeats
from pltree.runtime.budget import plan_budget
from pltree.runtime.distributed import Local
from pltree.runtime.kernels import flags, follow_to_ends, positions, scattered, stable_order
from pltree.runtime.keys import pack
from pltree.runtime.runs import Runs
from pltree.runtime.store import Store

_MOST_CHUNKS = 32


@dataclass(frozen=True)
class UpdateRule:
    """What an update needs from its learner: how to choose tests, when to stop, and whether rows are kept."""

    splitter: MultiwaySplitter
    max_depth: int | None
    keeps_rows: bool


def update(state: State, batch: pl.DataFrame, rule: UpdateRule) -> State:
    """Learn from the `batch`, whose rows are in the state's codes and all at the root."""
    vocabulary = state.vocabulary
    arrived = descend(batch, state.nodes, vocabulary)

    added = count(arrived, state.nodes, vocabulary)
    is_passed = flags(state.nodes.height, added["node"])
    is_outdated = is_passed[state.counts["node"]]
    passed_counts = add_up(pl.concat([state.counts.filter(is_outdated), added]))
    counts = pl.concat([state.counts.filter(~is_outdated), passed_counts], rechunk=True)

    nodes = _choose_tests(state.nodes, is_passed, passed_counts, rule)
    rows = pl.concat([state.rows, arrived])
    state = _cut_back(replace(state, nodes=nodes, counts=counts, rows=rows), state.nodes["feature"])
    state = _regrow(state, rule)
    return _compact_rows(state) if rule.keeps_rows else replace(state, rows=state.rows.clear())


def _choose_tests(
    nodes: pl.DataFrame, is_passed: pl.Series, counts: pl.DataFrame, rule: UpdateRule
) -> pl.DataFrame:
    """Choose the best test at each node that the batch passed, from `counts`. Other nodes keep theirs."""
    some_label = scattered(nodes.height, counts["node"], counts["label"], None)
    is_open = flags(nodes.height, counts["node"].filter(counts["label"] != some_label[counts["node"]]))
    if rule.max_depth is not None:
        is_open &= nodes["depth"] < min(rule.max_depth, nodes.height)
    weight, code = pl.col("w"), pl.col("code")
    shares = (
        counts.filter(is_open[counts["node"]])
        .lazy()
        .with_columns(value=pl.when(code > 0).then(code), share=weight / weight.sum().over("node", "feature"))
    )
    tests = rule.splitter.best(rule.splitter.scores(shares), nodes).collect(engine="in-memory")
    return nodes.with_columns(
        scattered(nodes.height, tests["node"], tests[name], None).zip_with(is_passed, nodes[name]).alias(name)
        for name in ("feature", "gain")
    )


def _cut_back(state: State, tested_before: pl.Series) -> State:
    """Drop all that lies below a test that has changed, and bring its rows up to that node."""
    nodes, node = state.nodes, positions(state.nodes.height)
    is_changed = nodes["feature"].ne_missing(tested_before) & tested_before.is_not_null()
    if not is_changed.any():
        return state
    is_dropped = ~pl.Series(surviving_nodes(nodes["parent"], is_changed.to_list()))
    home = follow_to_ends(nodes["parent"].zip_with(is_dropped, node))
    number = ((~is_dropped).cum_sum() - 1)[home]

    counts = state.counts.filter(~is_dropped[state.counts["node"]])
    return replace(
        state,
        nodes=nodes.with_columns(parent=number[nodes["parent"]]).filter(~is_dropped),
        counts=counts.with_columns(node=number[counts["node"]]),
        rows=state.rows.with_columns(node=number[state.rows["node"]]),
    )


def _regrow(state: State, rule: UpdateRule) -> State:
    """Give the rows that are stranded at a test a child for each of their values, and grow those children."""
    nodes, vocabulary = state.nodes, state.vocabulary
    is_stranded = nodes["feature"].is_not_null()[state.rows["node"]]
    if not is_stranded.any():
        return state
    rows = state.rows.filter(is_stranded).rechunk()
    code = matrix_of(rows, vocabulary).at(nodes["feature"][rows["node"]], positions(rows.height))
    grown = pl.concat(
        [nodes, _grow_subtrees(rows, code.cast(pl.UInt32), nodes, vocabulary, rule)], rechunk=True
    )

    rows = descend(rows, grown, vocabulary)
    counts = count(rows, grown, vocabulary, first=nodes.height)
    leaves = state.rows["node"].clone().scatter(is_stranded.arg_true(), rows["node"])
    return replace(
        state,
        nodes=grown,
        counts=pl.concat([state.counts, counts]),
        rows=state.rows.with_columns(node=leaves),
    )


def _grow_subtrees(
    rows: pl.DataFrame, code: pl.Series, nodes: pl.DataFrame, vocabulary: Vocabulary, rule: UpdateRule
) -> pl.DataFrame:
    """Grow a subtree for each `node` and `code` of the rows. The new nodes are numbered after `nodes`."""
    branch = pack([rows["node"], code], [nodes.height, vocabulary.n_codes])
    order = stable_order(branch)
    roots = Runs.of_equal(branch[order])
    parent, code = rows["node"][order[roots.starts]], code[order[roots.starts]]

    shard = Shard(Store.of(rows.to_dict()), vocabulary.encoding, 0, rows.height)
    # The rows are always weighted, since one may stand for many.
    dataset = Dataset(Local([shard], 1), shard.encoding, plan_budget(None, rows.width), rows.height, True)
    at_roots = NodeRows(shard, {"row": order, "y": rows["y"][order], "w": rows["w"][order]}, roots)
    growth = GrowthRule(rule.splitter, Stopping(rule.max_depth))
    grown = grow(Rows.here(dataset, at_roots), growth, depths=nodes["depth"][parent] + 1)

    below = grown.nodes.slice(roots.count).join(
        grown.categories, left_on=["parent", "branch"], right_on=["node", "branch"], maintain_order="left"
    )
    tests, count = grown.tests, grown.nodes.height
    columns = {
        "parent": pl.concat([parent, below["parent"] + nodes.height]),
        "code": pl.concat([code, below["code"]]),
        "depth": grown.nodes["depth"],
        **{name: scattered(count, tests["node"], tests[name], None) for name in ("feature", "gain")},
    }
    return pl.DataFrame(columns, schema=NODES)


def _compact_rows(state: State) -> State:
    """Merge repeated rows each time their number has doubled, so that the cost for each row is constant."""
    if not state.distinct_rows:  # A batch has no repeats of its own.
        return replace(state, distinct_rows=state.rows.height)
    if state.rows.height >= 2 * state.distinct_rows:
        rows = merge_repeats(state.rows)
        return replace(state, rows=rows, distinct_rows=rows.height)
    return state if state.rows.n_chunks() < _MOST_CHUNKS else replace(state, rows=state.rows.rechunk())
