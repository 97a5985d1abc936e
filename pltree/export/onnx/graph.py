"""Writing a graph one operator at a time."""

import sys
from array import array
from collections.abc import Sequence
from itertools import count
from typing import Any

import onnx
from onnx import TensorProto, helper

from pltree.errors import LimitError

DOUBLE, INT64, BOOL, UINT8 = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL, TensorProto.UINT8
STRING = TensorProto.STRING
_ARRAY_CODES: dict[int, str] = {DOUBLE: "d", INT64: "q", UINT8: "B"}

# The constants and attributes may take this much, as a whole model cannot pass 2 GB.
MOST_BYTES = 1_900_000_000

Value = str  # The name of a tensor in the graph.
Operand = Value | int | float  # A Python int stands for an Int64 scalar, and a float for a double.


class Graph:
    def __init__(self, prefix: str) -> None:
        """Every name that it makes begins with `prefix`, with which none of the user's names may begin."""
        self._prefix, self._numbers = prefix, count()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._n_bytes = 0

    def new_name(self) -> Value:
        return f"{self._prefix}{next(self._numbers)}"

    def check_room(self, n_numbers: int) -> None:
        if self._n_bytes + 8 * n_numbers > MOST_BYTES:
            raise LimitError(
                "An ONNX model cannot pass 2 GB, and this one would: it has a probability for each class at "
                "each leaf. Fit a smaller model, or use to_python()."
            )

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        inputs = [each if isinstance(each, str) else self._scalar(each) for each in operands]
        # An integer in a list takes about four bytes.
        self._n_bytes += 4 * sum(len(each) for each in attributes.values() if isinstance(each, list))
        self.nodes.append(helper.make_node(operator, inputs, [output := self.new_name()], **attributes))
        return output

    def integers(self, values: Sequence[int], *shape: int) -> Value:
        return self._constant(self.tensor(INT64, values, shape or None))

    def doubles(self, values: Sequence[float], *shape: int) -> Value:
        return self._constant(self.tensor(DOUBLE, values, shape or None))

    def texts(self, values: Sequence[str]) -> Value:
        encoded = [value.encode() for value in values]
        return self._constant(TensorProto(data_type=STRING, dims=[len(values)], string_data=encoded))

    def cast(self, value: Value, to: int) -> Value:
        return self.op("Cast", value, to=to)

    def flat(self, column: Value) -> Value:
        """Reshape a column from [N, 1] to [N]."""
        return self.op("Squeeze", column, self.integers([1]))

    def columns(self, matrix: Value, chosen: Sequence[int]) -> Value:
        return self.op("Gather", matrix, self.integers(chosen), axis=1)

    def across(self, reduction: str, matrix: Value) -> Value:
        """One column with a sum, a maximum or the like of each row."""
        return self.op(reduction, matrix, self.integers([1]))

    def first_largest(self, matrix: Value) -> Value:
        """One column with the position of the first largest value in each row."""
        return self.op("ArgMax", matrix, axis=1)

    def tensor(self, dtype: int, values: Sequence[Any], shape: Sequence[int] | None = None) -> TensorProto:
        """Numbers for a constant or for an operator's attribute. Without a `shape` they are a list."""
        self.check_room(len(values))
        numbers = array(_ARRAY_CODES[dtype], values)
        self._n_bytes += numbers.itemsize * len(values)
        if sys.byteorder == "big":
            numbers.byteswap()
        dims = [len(values)] if shape is None else shape
        return TensorProto(data_type=dtype, dims=dims, raw_data=numbers.tobytes())

    def _scalar(self, number: float) -> Value:
        return self._constant(self.tensor(INT64 if isinstance(number, int) else DOUBLE, [number], []))

    def _constant(self, tensor: TensorProto) -> Value:
        tensor.name = self.new_name()
        self.constants.append(tensor)
        return str(tensor.name)
