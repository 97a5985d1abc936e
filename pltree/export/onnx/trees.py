"""The tests of trees and rules as ONNX's operator `TreeEnsemble`, in which every split has two branches.

A split of more branches is halved again and again. A row that no branch takes goes to a leaf that stands for
the node where it stopped. No subtree is ever shared, since onnxruntime would copy it for each way in.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pltree.export.onnx.graph import DOUBLE, INT64, UINT8, Graph, Value
from pltree.export.onnx.inputs import MISSING_CODE, Inputs
from pltree.export.plain import Plain

_AT_MOST, _ABOVE, _MEMBER = 0, 3, 6  # The operator's numbers for its modes of test.
STOPS_EVERY_ROW: Any = (0, [], [None], None, None)  # This test stands in where the operator needs one.


class Root(NamedTuple):
    """A tree, or a part of one, for the operator to walk."""

    tests: Sequence[Any]  # The tests of the member's nodes, as `standalone.py` describes them.
    node: int
    column: int  # The column of the result to which it adds.
    amount: Callable[[int], float]  # What it adds, by the node at which a row ends.


class _Branch(NamedTuple):
    child: int | None  # None if the rows stop at the node.
    upper: float = math.inf  # The largest value that takes it, if the feature is ordered.
    codes: Sequence[int] = ()  # The labels that take it. The last branch lists none, and takes the rest.
    takes_nan: bool = False


def sum_over_trees(graph: Graph, inputs: Inputs, roots: Iterable[Root], *, one_step: bool = False) -> Value:
    """A matrix with the sums of what the `roots` add. With `one_step`, a row goes down only one branch."""
    operator = _Operator(inputs, one_step)
    for root in roots:
        operator.add(root)
    return operator.write(graph)


def end_nodes(graph: Graph, inputs: Inputs, trees: Sequence[Plain]) -> tuple[Value, list[tuple[Plain, int]]]:
    """A column for each tree, with the place of each row's last node in the list that is also returned."""
    ends: list[tuple[Plain, int]] = []

    def place(tree: Plain, node: int) -> float:
        ends.append((tree, node))
        return len(ends) - 1

    roots = (Root(tree["tests"], 0, column, partial(place, tree)) for column, tree in enumerate(trees))
    return graph.cast(sum_over_trees(graph, inputs, roots), INT64), ends


class _Operator:
    """The attributes of one `TreeEnsemble`, which grow by a tree at a time."""

    def __init__(self, inputs: Inputs, one_step: bool) -> None:
        self._inputs, self._one_step = inputs, one_step
        self._integers: dict[str, list[int]] = defaultdict(list)
        self._doubles: dict[str, list[float]] = defaultdict(list)
        self._modes: list[int] = []

    def add(self, root: Root) -> None:
        integers, tests, first = self._integers, root.tests, len(self._modes)
        integers["tree_roots"].append(first)
        # Each entry becomes a node of the operator: the model's node, and those of its branches that remain.
        pending = [(root.node, self._branches(tests[root.node] or STOPS_EVERY_ROW))]
        for node, branches in pending:
            sides = self._add_test((tests[node] or STOPS_EVERY_ROW)[0], branches)
            for outcome, side in zip(("true", "false"), sides, strict=True):
                child = side[0].child
                is_leaf = len(side) == 1 and (child is None or self._one_step or tests[child] is None)
                integers[f"nodes_{outcome}leafs"].append(int(is_leaf))
                if is_leaf:
                    integers[f"nodes_{outcome}nodeids"].append(len(integers["leaf_targetids"]))
                    integers["leaf_targetids"].append(root.column)
                    self._doubles["leaf_weights"].append(root.amount(node if child is None else child))
                else:
                    integers[f"nodes_{outcome}nodeids"].append(first + len(pending))
                    if len(side) == 1 and child is not None:
                        pending.append((child, self._branches(tests[child])))
                    else:
                        pending.append((node, side))

    def write(self, graph: Graph) -> Value:
        return graph.op(
            "TreeEnsemble",
            self._inputs.matrix,
            domain="ai.onnx.ml",
            n_targets=max(self._integers["leaf_targetids"]) + 1,
            nodes_modes=graph.tensor(UINT8, self._modes),
            **self._integers,
            **{name: graph.tensor(DOUBLE, values) for name, values in self._doubles.items()},
        )

    def _add_test(self, feature: int, branches: list[_Branch]) -> tuple[list[_Branch], list[_Branch]]:
        """Add the test that halves the branches, and give those for which it is true and the others.

        NaN fails every comparison, so a cut is turned round where NaN goes below it. The operator also has a
        flag for that, but onnxruntime overlooks the flag when it merges subtrees that are otherwise alike.
        """
        low, high = branches[: len(branches) // 2], branches[len(branches) // 2 :]
        codes = [code for branch in low for code in branch.codes]
        is_turned = any(branch.takes_nan for branch in low)
        self._integers["nodes_featureids"].append(feature)
        self._doubles["nodes_splits"].append(0.0 if codes else low[-1].upper)
        self._modes.append(_MEMBER if codes else _ABOVE if is_turned else _AT_MOST)
        if codes:
            self._doubles["membership_values"] += [*codes, math.nan]
        return (high, low) if is_turned else (low, high)

    def _branches(self, test: Sequence[Any]) -> list[_Branch]:
        """A test's branches, of which there are always two or more."""
        feature, keys, children, if_missing, if_unseen = test
        if keys is None:
            by_child = defaultdict(list, {if_missing: [MISSING_CODE]})
            for label, child in children.items():
                by_child[child].append(self._inputs.codes[feature][label])
            branches = [
                _Branch(child, codes=codes) for child, codes in by_child.items() if child != if_unseen
            ]
            branches.append(_Branch(if_unseen))
        else:
            uppers = [*(self._inputs.cuts[feature][key] for key in keys), math.inf]
            branches = [
                _Branch(child, upper, takes_nan=child == if_missing)
                for child, upper in zip(children, uppers, strict=True)
            ]
            if if_missing not in children:  # No number lies above infinity, so only NaN takes this branch.
                branches.append(_Branch(if_missing, takes_nan=True))
        return branches if len(branches) > 1 else [*branches, _Branch(None)]
