"""One update, for all nodes together.

1. The batch goes down the present tests, and is added to the counts of the nodes that it passes.
2. Those nodes' counts give their verdicts. Where a verdict has changed, all below the node is dropped.
3. Rows are now stranded at tests with no branch for them. They get new children, which the engine grows.

ID5R keeps its rows, so the old ones are stranded too and regrowing gives what transposing would. ID4 has only
the batch.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.algorithms.incremental.batch import Batch
from pltree.algorithms.incremental.counting import CodeTable, Keys, add_up, count, descend
from pltree.algorithms.incremental.state import NODES, State, Vocabulary, merge_repeats
from pltree.dataset.load import Training
from pltree.engine.grow import Rule, grow
from pltree.engine.multiway import best_features, score_features
from pltree.engine.tally import per_node, places
from pltree.runtime.budget import plan_budget
from pltree.runtime.distributed import in_memory

_MOST_CHUNKS = 32


@dataclass(frozen=True)
class Method:
    """How a learner updates. `score` and `least` must be those by which `rule` chooses."""

    rule: Rule
    score: str
    least: float
    keeps_rows: bool


def update(batch: Batch, method: Method) -> State:
    state, vocabulary = batch.state, batch.state.vocabulary
    arrived = descend(batch.rows, state.nodes, vocabulary)

    keys = Keys.of(state.nodes.height, vocabulary)
    added = count(arrived, state.nodes, vocabulary, keys)
    is_passed = _marked(state.nodes.height, added["key"] // keys.per_node)
    is_outdated = is_passed[state.cells["node"]]
    passed_cells = keys.unpack(add_up([keys.pack(state.cells.filter(is_outdated)), added]))
    cells = pl.concat([state.cells.filter(~is_outdated), passed_cells], rechunk=True)

    nodes = _with_verdicts(state.nodes, is_passed, passed_cells, method)
    rows = pl.concat([state.rows, arrived])
    state = _cut_back(replace(state, nodes=nodes, cells=cells, rows=rows), state.nodes["feature"])
    state = _regrow(state, method.rule)
    return _tidied(state) if method.keeps_rows else replace(state, rows=state.rows.clear())


def _marked(n_nodes: int, nodes: pl.Series) -> pl.Series:
    return pl.zeros(n_nodes, pl.UInt8, eager=True).scatter(nodes.cast(pl.UInt32), 1) > 0


def _with_verdicts(
    nodes: pl.DataFrame, is_passed: pl.Series, cells: pl.DataFrame, method: Method
) -> pl.DataFrame:
    """`cells` are those of the nodes that were passed. The others' counts, and so verdicts, are as before."""
    some_label = per_node(nodes.height, cells["node"], cells["label"], None)
    is_open = _marked(nodes.height, cells["node"].filter(cells["label"] != some_label[cells["node"]]))
    if method.rule.max_depth is not None:
        is_open &= nodes["depth"] < min(method.rule.max_depth, nodes.height)
    scores = score_features(cells.filter(is_open[cells["node"]]).lazy(), pl.col("w"))
    tests = best_features(scores, method.score, method.least).collect(engine="in-memory")
    return nodes.with_columns(
        per_node(nodes.height - 1, tests["node"], tests[name], None)
        .zip_with(is_passed, nodes[name])
        .alias(name)
        for name in ("feature", "gain")
    )


def _cut_back(state: State, tested_before: pl.Series) -> State:
    """Drop all that lies below a test that has changed, and bring its rows up to that node."""
    nodes, node = state.nodes, places(state.nodes.height)
    is_changed = nodes["feature"].ne_missing(tested_before) & tested_before.is_not_null()
    if not is_changed.any():
        return state
    is_dropped = is_changed[nodes["parent"]].fill_null(False)
    while not (wider := is_dropped | is_dropped[nodes["parent"]].fill_null(False)).equals(is_dropped):
        is_dropped = wider
    home = nodes["parent"].zip_with(is_dropped, node)
    while is_dropped[home].any():
        home = home[home]
    number = ((~is_dropped).cum_sum() - 1)[home]

    cells = state.cells.filter(~is_dropped[state.cells["node"]])
    return replace(
        state,
        nodes=nodes.with_columns(parent=number[nodes["parent"]]).filter(~is_dropped),
        cells=cells.with_columns(node=number[cells["node"]]),
        rows=state.rows.with_columns(node=number[state.rows["node"]]),
    )


def _regrow(state: State, rule: Rule) -> State:
    """Give the rows that are stranded at a test a child for each of their values, and grow those children."""
    nodes, vocabulary = state.nodes, state.vocabulary
    is_stranded = nodes["feature"].is_not_null()[state.rows["node"]]
    if not is_stranded.any():
        return state
    rows = state.rows.filter(is_stranded).rechunk()
    code = CodeTable(rows, vocabulary).of(nodes["feature"][rows["node"]], places(rows.height))
    branches = pl.DataFrame({"parent": rows["node"], "code": code, "depth": nodes["depth"][rows["node"]] + 1})

    # The engine grows many roots at once if they have the same number of levels left.
    starts = branches["depth"] * (rule.max_depth is not None)
    pieces, free = [nodes], nodes.height
    for start in starts.unique().sort():
        pieces.append(
            _subtrees(
                rows.filter(starts == start), branches.filter(starts == start), vocabulary, rule, start, free
            )
        )
        free += pieces[-1].height
    grown = pl.concat(pieces, rechunk=True)

    rows, keys = descend(rows, grown, vocabulary), Keys.of(grown.height, vocabulary)
    cells = keys.unpack(count(rows, grown, vocabulary, keys, first=nodes.height))
    leaves = state.rows["node"].clone().scatter(is_stranded.arg_true(), rows["node"])
    return replace(
        state, nodes=grown, cells=pl.concat([state.cells, cells]), rows=state.rows.with_columns(node=leaves)
    )


def _subtrees(
    rows: pl.DataFrame, branches: pl.DataFrame, vocabulary: Vocabulary, rule: Rule, depth: int, first: int
) -> pl.DataFrame:
    """The nodes, numbered from `first`, that the engine grows below the rows' branches."""
    root = (branches["parent"].cast(pl.UInt64) * vocabulary.n_codes + branches["code"]).rank("dense") - 1
    roots = branches.with_columns(root=root).unique("root").sort("root").drop("root")
    budget, columns = plan_budget(None, rows.width), rows.with_columns(node=root).drop("n")
    shards = in_memory([piece.to_dict() for piece in columns.iter_slices(budget.shard_rows)], budget)
    training = Training(shards, vocabulary.encoding(rows), budget, True, rows.height, budget.row_bytes)
    grown = grow(training, rule, roots=roots.height, depth=depth)

    below = grown.nodes.slice(roots.height).join(
        grown.levels, left_on=["parent", "branch"], right_on=["node", "branch"], maintain_order="left"
    )
    origin = pl.concat([places(roots.height), below["parent"]])
    while (origin >= roots.height).any():
        origin = origin[origin]
    columns_of_nodes = {
        "parent": pl.concat([roots["parent"], below["parent"] + first]),
        "code": pl.concat([roots["code"], below["code"]]),
        "depth": roots["depth"][origin] + grown.nodes["depth"] - depth,
        **{
            name: per_node(len(origin) - 1, grown.tests["node"], grown.tests[name], None)
            for name in ("feature", "gain")
        },
    }
    return pl.DataFrame(columns_of_nodes, schema=NODES)


def _tidied(state: State) -> State:
    """Merge repeated rows each time their number has doubled, so that the cost for each row is constant."""
    if not state.distinct_rows:  # A batch has no repeats of its own.
        return replace(state, distinct_rows=state.rows.height)
    if state.rows.height >= 2 * state.distinct_rows:
        rows = merge_repeats(state.rows)
        return replace(state, rows=rows, distinct_rows=rows.height)
    return state if state.rows.n_chunks() < _MOST_CHUNKS else replace(state, rows=state.rows.rechunk())
