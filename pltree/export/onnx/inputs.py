"""The graph's inputs, and the one matrix of doubles that its tests read.

An ordered feature stands there as it came, with NaN if it is missing. A label stands there as its code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import polars as pl
from onnx import ValueInfoProto, helper

from pltree.dataset.feature import Feature, is_ordered
from pltree.errors import LimitError, OptionError
from pltree.export.onnx.graph import DOUBLE, STRING, Graph, Value
from pltree.export.plain import Plain, tick_scale
from pltree.model.conditions import show_bound

# The codes are small and those in tests are above 0, so that onnxruntime can hold a set of them as bits.
_UNSEEN_CODE, MISSING_CODE, _FIRST_CODE = 0, 1, 2


@dataclass(frozen=True)
class Inputs:
    declared: list[ValueInfoProto]
    matrix: Value  # It has a column for each feature.
    cuts: list[dict[float, float]]  # For each feature, the float cut that each key stands for.
    codes: list[dict[str, int]]  # For each feature, the code of each label that is tested.


def read_inputs(graph: Graph, features: Sequence[Feature], plain: Plain, missing: str) -> Inputs:
    """`features` are those of `plain`. If it has none, one is still needed to count the rows."""
    cuts = [
        dict(zip(each.get("keys", ()), each.get("float_cuts", ()), strict=True)) for each in plain["features"]
    ]
    codes: list[dict[str, int]] = [{} for _ in features]
    for member in plain["members"]:
        for j, keys, children, *_ in filter(None, member["tests"]):
            for label in children if keys is None else ():
                codes[j].setdefault(label, _FIRST_CODE + len(codes[j]))
    for feature, described in zip(features, plain["features"], strict=False):
        if is_ordered(feature) and not feature.dtype.is_float():
            _check_cuts(feature, described)
    columns = [
        feature.name if is_ordered(feature) else _coded(graph, feature, own, missing)
        for feature, own in zip(features, codes, strict=True)
    ]
    declared = [_declared(feature, missing) for feature in features]
    return Inputs(declared, graph.op("Concat", *columns, axis=1), cuts, codes)


def check_text(text: str) -> str:
    if "\0" in text:
        raise LimitError(f"ONNX runtimes cut text short at the NUL character in {text!r}. Use to_python().")
    return text


def _declared(feature: Feature, missing: str) -> ValueInfoProto:
    dtype = feature.dtype
    if not is_ordered(feature):
        meaning = f"A label, or {missing!r} if missing."
    elif dtype.is_temporal():
        unit = "days" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")
        since = {pl.Time: " since midnight", pl.Duration: ""}.get(dtype.base_type(), " since 1970 in UTC")
        meaning = f"In {unit}{since}, or NaN if missing."
    else:
        meaning = "A number, or NaN if missing."
    return helper.make_tensor_value_info(
        feature.name, DOUBLE if is_ordered(feature) else STRING, ["N", 1], meaning
    )


def _coded(graph: Graph, feature: Feature, codes: dict[str, int], missing: str) -> Value:
    table = {check_text(label): code for label, code in codes.items()}
    if feature.dtype == pl.Boolean:  # Python and NumPy write "True" and "False".
        table |= {label.title(): code for label, code in codes.items()}
    if feature.dtype.is_integer():  # A column of whole numbers with gaps is often one of floats.
        table |= {f"{label}.0": code for label, code in codes.items()}
        table |= {"-0.0": codes["0"]} if "0" in codes else {}
        table |= dict.fromkeys(["nan", "NaN"], MISSING_CODE)
    if table.get(missing, MISSING_CODE) != MISSING_CODE:
        raise OptionError(
            f"ONNX has no missing strings, so {missing!r} stands for one, but that is also a label of "
            f"{feature.name!r}. Choose another text with missing= (--missing)."
        )
    table[check_text(missing)] = MISSING_CODE
    return graph.op(
        "LabelEncoder",
        feature.name,
        domain="ai.onnx.ml",
        keys_strings=list(table),
        values_tensor=graph.tensor(DOUBLE, list(table.values())),
        default_tensor=graph.tensor(DOUBLE, [_UNSEEN_CODE]),
    )


def _check_cuts(feature: Feature, described: Plain) -> None:
    """The nearest values on the two sides of each cut must still be on those sides as doubles."""
    dtype = feature.dtype
    tick = tick_scale(dtype)
    step = Fraction(1, 10 ** getattr(dtype, "scale", 0))
    for exact, cut in zip(described["cuts"], described["float_cuts"], strict=True):
        if math.isinf(cut):
            continue
        below = Fraction(exact) / tick // step * step
        if not float(below) <= cut < float(below + step):
            remedy = (
                'Cast it with dt.cast_time_unit("us")'
                if tick == 1 and dtype.is_temporal()
                else "Cast it to Float64"
            )
            raise LimitError(
                f"ONNX takes {feature.name!r} as doubles, which cannot tell its values apart around "
                f"{show_bound(str(math.floor(below)), dtype)}. {remedy} and fit again, or use to_python()."
            )
