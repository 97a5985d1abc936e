"""What one tree or rule set answers, from the nodes at which its rows end. It follows `standalone.py`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pltree.export.onnx.graph import DOUBLE, Graph, Value
from pltree.export.onnx.inputs import Inputs
from pltree.export.onnx.trees import STOPS_EVERY_ROW, Root, end_nodes, sum_over_trees
from pltree.export.plain import Plain


class Answer(NamedTuple):
    label: Value  # One column: the position of the predicted class.
    shares: Value  # A column for each class.
    vote: Value  # One column: what the label counts for in an ensemble.


@dataclass(frozen=True)
class Members:
    graph: Graph
    inputs: Inputs
    n_classes: int

    def answer(self, member: Plain) -> Answer:
        return self._of_rules(member) if "by_class" in member else self._of_tree(member)

    def by_class(self, listed: Sequence[Iterable[tuple[int, float]]]) -> Value:
        """A table with a row for each list of classes and amounts, and a column for each class."""
        self.graph.check_room(len(listed) * self.n_classes)
        table = [0.0] * (len(listed) * self.n_classes)
        for row, entries in enumerate(listed):
            for k, amount in entries:
                table[row * self.n_classes + k] = amount
        return self.graph.doubles(table, len(listed), self.n_classes)

    def is_class(self, label: Value) -> Value:
        """A boolean column for each class, which is true for the rows whose `label` is that class."""
        return self.graph.op("Equal", label, self.graph.integers(range(self.n_classes)))

    def likeliest(self, shares: Value, decision: Plain) -> Value:
        """One column with the position of the class that a `Decision` with no costs chooses."""
        graph, op = self.graph, self.graph.op
        is_tied = op("GreaterOrEqual", shares, op("Sub", graph.across("ReduceMax", shares), decision["tie"]))
        precedence = graph.doubles([1.0 + (k == decision["favoured"]) for k in range(self.n_classes)])
        return graph.first_largest(op("Where", is_tied, precedence, 0.0))

    def _of_tree(self, tree: Plain) -> Answer:
        graph, op = self.graph, self.graph.op
        column, ends = end_nodes(graph, self.inputs, [tree])
        nodes, end = [node for _, node in ends], graph.flat(column)
        label = op("Gather", graph.integers([tree["answers"][node] for node in nodes]), column)
        shares = op("Gather", self.by_class([tree["shares"][node] for node in nodes]), end)
        if tree["blend"]:
            is_inner = graph.integers([tree["tests"][node] is not None for node in nodes])
            stopped = op("Transpose", op("NonZero", op("Gather", is_inner, end)))
            own_label, own_shares = self._blended(tree, op("Gather", self.inputs.matrix, graph.flat(stopped)))
            label = op("ScatterND", label, stopped, own_label)
            shares = op("ScatterND", shares, stopped, own_shares)
        return Answer(label, shares, op("GatherElements", shares, label, axis=1))

    def _blended(self, tree: Plain, rows: Value) -> tuple[Value, Value]:
        """The class and the probabilities of rows that the tree divides among its branches."""
        graph, op, blend = self.graph, self.graph.op, tree["blend"]
        ends = [node for node, fractions in enumerate(blend["fractions"]) if not fractions]
        parts = graph.columns(self._parts(tree, rows), ends)
        listed = [blend["shares"][node] for node in ends]
        shares = op("MatMul", parts, self.by_class(listed))
        if (costs := blend["decision"]["costs"]) is None:
            label = self.likeliest(shares, blend["decision"])
        else:
            is_listed = op("MatMul", parts, self.by_class([[(k, 1.0) for k, _ in own] for own in listed]))
            costs = op("Transpose", self.by_class(list(map(enumerate, costs))))
            costs = op("Where", op("Greater", is_listed, 0.0), op("MatMul", shares, costs), math.inf)
            most = op("Mul", graph.across("ReduceMin", costs), 1 + blend["decision"]["tie"])
            label = graph.first_largest(graph.cast(op("LessOrEqual", costs, most), DOUBLE))
        if blend["prior"] is None:
            return label, shares
        size = op("MatMul", parts, graph.doubles([blend["sizes"][node] for node in ends], len(ends), 1))
        smoothed = op("Add", op("Mul", size, shares), self.by_class([blend["prior"]]))
        return label, op("Div", smoothed, op("Add", size, 1.0))

    def _parts(self, tree: Plain, rows: Value) -> Value:
        """How much of each row reaches each node: the product, along its path, of what takes each branch."""
        graph, op, n_nodes = self.graph, self.graph.op, len(tree["tests"])
        parents, fractions = [0] * n_nodes, [0.0] * n_nodes
        for node, test in enumerate(tree["tests"]):
            if test is None:
                continue
            _, keys, children, _, _ = test
            for child in children.values() if keys is None else children:
                parents[child] = node
            for child, fraction in tree["blend"]["fractions"][node]:
                parents[child], fractions[child] = node, fraction
        # Each split is a tree of its own, which gives the child that a row takes, or else the split's node.
        splits = {node: column for column, node in enumerate(sorted(set(parents)))}
        roots = (Root(tree["tests"], node, column, float) for node, column in splits.items())
        steps = sum_over_trees(graph, replace(self.inputs, matrix=rows), roots, one_step=True)
        goes_to = graph.columns(steps, [splits[node] for node in parents])
        nodes = graph.doubles(range(n_nodes))
        is_root = op("Equal", nodes, 0.0)
        is_taken = graph.cast(op("Or", op("Equal", goes_to, nodes), is_root), DOUBLE)
        is_divided = op("And", op("Equal", goes_to, graph.doubles(parents)), op("Not", is_root))
        parts = op("Where", is_divided, graph.doubles(fractions), is_taken)
        while any(parents):  # Each round doubles the length of path that is covered.
            parts = op("Mul", parts, graph.columns(parts, parents))
            parents = [parents[node] for node in parents]
        return parts

    def _of_rules(self, rules: Plain) -> Answer:
        graph, op = self.graph, self.graph.op
        order = [k for k, _ in rules["by_class"]]
        listed = [(k, root, float(vote)) for k, own in rules["by_class"] for root, vote in own]
        tests = rules["tests"]
        if not listed:  # One rule at which every row stops stands in, since a table cannot be empty.
            listed, tests = [(order[0], 0, 0.0)], [STOPS_EVERY_ROW]
        roots = (
            Root(tests, root, i, lambda end: tests[end] is None) for i, (_, root, _) in enumerate(listed)
        )
        fired = sum_over_trees(graph, self.inputs, roots)
        votes = op("MatMul", fired, self.by_class([[(k, vote)] for k, _, vote in listed]))
        label = op("Gather", graph.integers(order), graph.first_largest(graph.columns(votes, order)))
        n_fired = graph.across("ReduceSum", fired)
        both = op("Div", votes, op("Max", n_fired, 1.0)), self._narrowest_votes(fired, listed)
        scores = op("Where", self.is_class(label), op("Max", *both), op("Min", *both))
        none_fired = op("Equal", n_fired, 0.0)
        shares = op(
            "Where", none_fired, 1 / self.n_classes, op("Div", scores, graph.across("ReduceSum", scores))
        )
        vote = op("Div", op("GatherElements", scores, label, axis=1), float(rules["whole_vote"]))
        return Answer(label, shares, op("Where", none_fired, rules["default_vote"], vote))

    def _narrowest_votes(self, fired: Value, listed: list[tuple[int, int, float]]) -> Value:
        """For each class, the vote of the first of its rules that fires, or 0."""
        graph, op = self.graph, self.graph.op
        classes = [k for k, _, _ in listed]
        earlier = op("CumSum", fired, 1, exclusive=1)
        first_of_class = {k: rule for rule, k in reversed(list(enumerate(classes)))}
        is_first = op("Equal", earlier, graph.columns(earlier, [first_of_class[k] for k in classes]))
        return op(
            "MatMul", op("Where", is_first, fired, 0.0), self.by_class([[(k, v)] for k, _, v in listed])
        )
