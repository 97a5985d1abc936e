"""Writing a graph one operator at a time."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import onnx
from onnx import TensorProto, helper

from pltree.errors import LimitError

DOUBLE, INT64, BOOL, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING

MOST_BYTES = 1_900_000_000  # The most that the constants may take, as a whole model cannot pass 2 GB.

Value = str  # The name of a tensor in the graph.
Operand = Value | int | float  # A Python int stands for an Int64 scalar, and a float for a double.


class Graph:
    def __init__(self, prefix: str, numbers: Iterator[int] | None = None) -> None:
        """Every name that it makes begins with `prefix`, with which none of the user's names may begin."""
        self._prefix, self._numbers = prefix, numbers or count()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._n_bytes = 0

    def inner(self) -> "Graph":
        """The body of a loop, which can read this graph's values."""
        return Graph(self._prefix, self._numbers)

    def new_name(self) -> Value:
        return f"{self._prefix}{next(self._numbers)}"

    def check_room(self, n_numbers: int) -> None:
        if self._n_bytes + 8 * n_numbers > MOST_BYTES:
            raise LimitError(
                "An ONNX model cannot pass 2 GB, and this one would: it has a probability for each class at "
                "each node. Fit a smaller model, or use to_python()."
            )

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        inputs = [each if isinstance(each, str) else self._scalar(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [output := self.new_name()], **attributes))
        return output

    def integers(self, values: Sequence[int], *shape: int) -> Value:
        return self._numbers_as("q", INT64, values, shape or [len(values)])

    def doubles(self, values: Sequence[float], *shape: int) -> Value:
        return self._numbers_as("d", DOUBLE, values, shape or [len(values)])

    def texts(self, values: Sequence[str]) -> Value:
        encoded = [value.encode() for value in values]
        return self._constant(data_type=STRING, dims=[len(values)], string_data=encoded)

    def cast(self, value: Value, to: int) -> Value:
        return self.op("Cast", value, to=to)

    def flat(self, column: Value) -> Value:
        """Reshape a column from [N, 1] to [N]."""
        return self.op("Squeeze", column, self.integers([1]))

    def take(self, table: Value, positions: Value) -> Value:
        """The entries of a list at some positions. onnxruntime's `Gather` would copy them one by one."""
        taken = self.op("GatherElements", table, self.op("Reshape", positions, self.integers([-1])))
        return self.op("Reshape", taken, self.op("Shape", positions), allowzero=1)

    def columns(self, matrix: Value, chosen: Sequence[int]) -> Value:
        return self.op("Gather", matrix, self.integers(chosen), axis=1)

    def across(self, reduction: str, matrix: Value) -> Value:
        """One column with a sum, a maximum or the like of each row."""
        return self.op(reduction, matrix, self.integers([1]))

    def first_largest(self, matrix: Value) -> Value:
        """One column with the position of the first largest value in each row."""
        return self.op("ArgMax", matrix, axis=1)

    def look_up(self, keys: Value, table: dict[str, int] | dict[int, int], default: int) -> Value:
        """Each key's value in the `table`, or the `default` for a key that it lacks."""
        kind = "keys_strings" if isinstance(next(iter(table)), str) else "keys_int64s"
        entries = {kind: list(table), "values_int64s": list(table.values()), "default_int64": default}
        return self.op("LabelEncoder", keys, domain="ai.onnx.ml", **entries)

    def _scalar(self, number: float) -> Value:
        code, dtype = ("q", INT64) if isinstance(number, int) else ("d", DOUBLE)
        return self._numbers_as(code, dtype, [number], [])

    def _numbers_as(self, code: str, dtype: int, values: Sequence[Any], shape: Sequence[int]) -> Value:
        self.check_room(len(values))
        self._n_bytes += 8 * len(values)
        numbers = array(code, values)
        if sys.byteorder == "big":
            numbers.byteswap()
        return self._constant(data_type=dtype, dims=shape, raw_data=numbers.tobytes())

    def _constant(self, **fields: Any) -> Value:
        self.constants.append(TensorProto(name=self.new_name(), **fields))
        return str(self.constants[-1].name)
