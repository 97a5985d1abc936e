"""Steps of a query plan that are built once for a fit, and then put on the counts of every depth.

Building an expression in Python takes longer than running it on a few thousand counts. So the steps of the
search are recorded with their expressions, and only the frame under them changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import polars as pl

# A frame with a row for each node. If it is in memory, row i must describe node i.
Nodes = pl.DataFrame | pl.LazyFrame
Step = Callable[[pl.LazyFrame, Nodes], pl.LazyFrame]

_node = pl.col("node")


@dataclass(frozen=True)
class Steps:
    """A chain of calls on a `LazyFrame` that is not there yet.

    >>> steps = Steps().with_nodes("least").filter(pl.col("n") >= pl.col("least")).select("node")
    >>> counts, nodes = pl.LazyFrame({"node": [0, 1], "n": [5, 5]}), pl.DataFrame({"least": [9, 2]})
    >>> counts.pipe(steps, nodes).collect().item()
    1

    The expressions of a step run one after another. Threads share out slices of the counts instead.
    """

    steps: tuple[Step, ...] = ()

    def __call__(self, frame: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
        for step in self.steps:
            frame = step(frame, nodes)
        return frame

    def then(self, more: "Steps") -> "Steps":
        return Steps(self.steps + more.steps)

    def with_columns(self, *columns: pl.Expr, **named: pl.Expr) -> "Steps":
        return self._call("with_columns_seq", _expressions(columns, named))

    def select(self, *columns: str | pl.Expr, **named: pl.Expr) -> "Steps":
        return self._call("select_seq", _expressions(columns, named))

    def filter(self, condition: str | pl.Expr) -> "Steps":
        return self._call("filter", *_expressions([condition], {}))

    def sort(self, *keys: str | pl.Expr) -> "Steps":
        """Sort stably."""
        return self._call("sort", _expressions(keys, {}), maintain_order=True, multithreaded=False)

    def with_table(self, table: pl.LazyFrame, on: str) -> "Steps":
        return self._call("join", table, on=on, how="left", maintain_order="left")

    def with_nodes(self, *names: str) -> "Steps":
        """Give each row these columns of its node."""
        return Steps((*self.steps, partial(with_nodes, names=tuple(dict.fromkeys(names)))))

    def with_copy(self, changes: "Steps") -> "Steps":
        """Put a copy of the frame below it, with these changes."""
        return Steps((*self.steps, partial(_with_copy, changes)))

    def _call(self, method: str, *arguments: Any, **options: Any) -> "Steps":
        return Steps((*self.steps, partial(_without_nodes, methodcaller(method, *arguments, **options))))


def with_nodes(frame: pl.LazyFrame, nodes: Nodes, names: Sequence[str]) -> pl.LazyFrame:
    """Join some columns of the nodes. Where those are in memory, a gather takes a third of the time."""
    if isinstance(nodes, pl.DataFrame):
        return frame.with_columns_seq(pl.lit(nodes.get_column(name)).gather(_node) for name in names)
    own = frame.drop(names, strict=False)
    return own.join(nodes.select(_node, *names), on="node", how="left", maintain_order="left")


def _expressions(columns: Sequence[str | pl.Expr], named: dict[str, pl.Expr]) -> list[pl.Expr]:
    given = [pl.col(each) if isinstance(each, str) else each for each in columns]
    return given + [each.alias(name) for name, each in named.items()]


def _without_nodes(
    call: Callable[[pl.LazyFrame], pl.LazyFrame], frame: pl.LazyFrame, _: Nodes
) -> pl.LazyFrame:
    return call(frame)


def _with_copy(changes: Steps, frame: pl.LazyFrame, nodes: Nodes) -> pl.LazyFrame:
    return pl.concat([frame, changes(frame, nodes)], rechunk=True, parallel=False)
