"""The tests of all the members as flat tables, and the loop that takes every row down them."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from onnx import helper

from pltree.export.onnx.graph import BOOL, INT64, Graph, Value
from pltree.export.onnx.inputs import Inputs
from pltree.export.plain import Plain

_AT_A_LEAF: Any = (0, [], [None], None, None)  # A test that no row passes.


class Tests:
    """The tests of all the members, in which node i of member m is node `starts[m] + i`.

    Where no branch takes a row, a node leads to itself. A test by label has no cuts, so it leads to its one
    child in `children`, which is for unseen labels, unless `by_label` lists the node with the label's code.
    """

    def __init__(self, graph: Graph, inputs: Inputs, members: Sequence[Plain]) -> None:
        self.starts = list(accumulate((len(member["tests"]) for member in members), initial=0))
        n_nodes, self._n_codes = self.starts[-1], max(map(len, inputs.codes)) + 1
        column, if_missing, is_nominal = [0] * n_nodes, list(range(n_nodes)), [0] * n_nodes
        first_child: list[int] = []
        children: list[int] = []
        cuts: list[list[float]] = []  # The first cut of every node, then the second, and so on.
        self._by_label: dict[int, int] = {}
        for start, member in zip(self.starts, members, strict=False):
            for node, test in enumerate(member["tests"], start):
                j, keys, own, missing, unseen = test or _AT_A_LEAF
                column[node], is_nominal[node] = j, keys is None
                if missing is not None:
                    if_missing[node] = start + missing
                if keys is None:
                    codes = inputs.codes[j]
                    self._by_label |= {node * self._n_codes + codes[k]: start + own[k] for k in own}
                    keys, own = [], [unseen]
                first_child.append(len(children))
                children += [node if child is None else start + child for child in own]
                cuts += [[math.inf] * n_nodes for _ in range(len(keys) - len(cuts))]
                for table, key in zip(cuts, keys, strict=False):
                    table[node] = inputs.cuts[j][key]
        self._column, self._if_missing = graph.integers(column), graph.integers(if_missing)
        self._first_child, self._children = graph.integers(first_child), graph.integers(children)
        self._cuts = list(map(graph.doubles, cuts))
        self._is_nominal = graph.cast(graph.integers(is_nominal), BOOL) if self._by_label else ""

    def step(self, graph: Graph, matrix: Value, node: Value) -> Value:
        """Move each row one branch down. `node` has a row for each row of `matrix`, and any columns."""
        op = graph.op
        value = op("GatherElements", matrix, graph.take(self._column, node), axis=1)
        branch, is_missing = graph.take(self._first_child, node), op("IsNaN", value)
        for cuts in self._cuts:
            branch = op("Add", branch, graph.cast(op("Greater", value, graph.take(cuts, node)), INT64))
        child = graph.take(self._children, branch)
        if self._by_label:
            has_label = op("And", graph.take(self._is_nominal, node), op("Not", is_missing))
            code = graph.cast(op("Where", has_label, value, 0.0), INT64)
            listed = graph.look_up(
                op("Add", op("Mul", node, self._n_codes), code), self._by_label, default=-1
            )
            child = op("Where", op("Less", listed, 0), child, listed)
        return op("Where", is_missing, graph.take(self._if_missing, node), child)

    def descend(self, graph: Graph, matrix: Value, roots: Sequence[int]) -> Value:
        """The node at which each row ends, with a column for each root. The loop runs until no row moves."""
        body = graph.inner()
        number, goes_on, node = body.new_name(), body.new_name(), body.new_name()
        below = self.step(body, matrix, node)
        distance = body.op("ReduceSum", body.op("Sub", below, node), keepdims=0)  # Children have higher ids.
        moved, declare = body.op("Greater", distance, 0), helper.make_tensor_value_info
        taken = [declare(number, INT64, []), declare(goes_on, BOOL, []), declare(node, INT64, [None, None])]
        given = [declare(moved, BOOL, []), declare(below, INT64, [None, None])]
        loop = helper.make_graph(body.nodes, "step", taken, given, body.constants)
        at_roots = for_each_row(graph, matrix, graph.integers(roots))
        return graph.op("Loop", "", graph.cast(graph.op("Identity", 1), BOOL), at_roots, body=loop)


def for_each_row(graph: Graph, matrix: Value, values: Value) -> Value:
    """A list of values, repeated as the rows of a matrix of the same height."""
    shape = graph.op("Concat", graph.op("Shape", matrix, end=1), graph.op("Shape", values), axis=0)
    return graph.op("Expand", values, shape)
