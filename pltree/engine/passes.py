"""The passes that reduce rows to a counts table.

A *cell* of that table is (node, feature, code, label) with the number of rows `n` and their ticks. A bin of
several codes goes by the last of them. The cells of one node and feature are adjacent, in order of code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import polars as pl

from pltree.dataset.binning import bin_count, bin_of, code_dtype
from pltree.dataset.load import Training
from pltree.dataset.ordinals import to_ordinals
from pltree.engine.finder import Finder
from pltree.engine.tally import (
    CACHED_GROUPS,
    Total,
    add_up,
    clustered,
    key_dtype,
    narrow_key_dtype,
    per_node,
    places,
    tally,
    unpack,
)
from pltree.engine.ticks import Rulers
from pltree.runtime.budget import Budget
from pltree.runtime.kernels import gather
from pltree.runtime.shards import Columns, Shard, code_name, keep_rows, raw_name
from pltree.runtime.threads import in_threads

_BLOCK_VALUES = 150_000  # Features share a key until it has this many values, to spread the cost of a call.
_VALUE_KEY = ("tag", "value", "label")


@dataclass(frozen=True)
class _Block:
    features: Sequence[int]
    bins: int
    size: int


@dataclass(frozen=True)
class Counter:
    training: Training
    nodes: pl.DataFrame
    rulers: Rulers

    def count_bins(self, chosen: pl.Series, widths: Sequence[int]) -> pl.DataFrame:
        """The cells of the chosen nodes, with each feature's codes joined into bins of its width."""
        encoding, budget = self.training.encoding, self.training.task_budget
        n_classes, n_slots = encoding.n_classes, len(chosen)
        bins = [bin_count(codes.count, width) for codes, width in zip(encoding.columns, widths, strict=True)]
        rows_at_once = min(int(self.nodes["n_rows"][chosen].sum()), budget.shard_rows)
        together = max(1, _BLOCK_VALUES // rows_at_once)
        blocks = []
        for start in range(0, len(bins), together):
            features = range(start, min(start + together, len(bins)))
            most = max(bins[feature] for feature in features)
            blocks.append(_Block(features, most, len(features) * n_slots * most * n_classes))

        slots = per_node(self.nodes.height, chosen, places(n_slots).cast(code_dtype(n_slots)), n_slots)
        step = partial(_count_bins, slots, n_slots, n_classes, blocks, widths, self.rulers, budget)
        totals = [Total(block.size) for block in blocks]
        for tallies in self.training.rows.collect(step):
            for total, counts in zip(totals, tallies, strict=True):
                total.add(counts)

        pieces = list(in_threads(Total.result, totals, self.training.budget.threads))
        del totals
        counts = pl.concat(pieces, how="vertical_relaxed", rechunk=True)
        numbers = places(len(blocks))
        owner = pl.concat(
            [numbers.new_from_index(i, piece.height) for i, piece in enumerate(pieces)], rechunk=True
        )
        del pieces
        block_bins = pl.Series([block.bins for block in blocks], dtype=pl.UInt32)
        feature, slot, code, label = unpack(counts["key"], n_slots, block_bins[owner], n_classes)
        feature += owner * together
        code = code * pl.Series(widths, dtype=pl.UInt32)[feature] if max(widths) > 1 else code
        return self._cells(chosen[slot], feature, code, label, counts)

    def count_codes(self, bins: pl.DataFrame, widths: Sequence[int]) -> pl.DataFrame:
        """The cells of single codes inside the given bins (node, feature, code)."""
        n_classes, widest = self.training.encoding.n_classes, max(widths)
        size = bins.height * widest * n_classes
        # Each bin has `widest` places. A row's is its code plus its bin's tag, less what keeps tags above 0.
        lift = cast(int, bins["code"].max()) + 1
        last_place = places(bins.height).cast(key_dtype(size + lift)) * widest + (widest - 1)
        finders = self._finders(bins.with_columns(tag=last_place + lift - bins["code"]), widths)
        step = partial(_count_codes, finders, lift, n_classes, size, self.rulers, self.training.budget)
        counts = add_up(self.training.rows.collect(step), size)
        slot, inside, label = unpack(counts["key"], widest, n_classes)
        code = bins["code"][slot] + inside - (widest - 1)
        return self._cells(bins["node"][slot], bins["feature"][slot], code, label, counts)

    def count_values(self, codes: pl.DataFrame) -> pl.DataFrame:
        """The cells of single values (as ordinals) inside the given codes, with repeats and in no order."""
        encoding = self.training.encoding
        finders = self._finders(codes.with_row_index("tag", 1), [1] * len(encoding.columns))
        step = partial(_count_values, finders, encoding.ordinal_dtype, self.rulers)
        counts = pl.DataFrame()
        for more in self.training.rows.collect(step):
            counts = pl.concat([counts, more]) if counts.width else more
            if counts.height > 2 * self.training.budget.cells:
                counts = counts.group_by(_VALUE_KEY).sum()
        tag, value, label = map(counts.drop_in_place, _VALUE_KEY)
        slot = tag - 1
        cells = self._cells(codes["node"][slot], codes["feature"][slot], codes["code"][slot], label, counts)
        return cells.with_columns(value=value)

    def _cells(
        self, node: pl.Series, feature: pl.Series, code: pl.Series, label: pl.Series, counts: pl.DataFrame
    ) -> pl.DataFrame:
        sums = {column.name: column for column in counts if column.name != "key"}
        if self.rulers.regression and not self.rulers.weighted:
            sums["w"] = counts["n"] * self.rulers.ticks_per_row()[node]
        return pl.DataFrame({"node": node, "feature": feature, "code": code, "label": label, **sums})

    def _finders(self, wanted: pl.DataFrame, widths: Sequence[int]) -> list[Finder]:
        encoding, n_nodes = self.training.encoding, self.nodes.height
        uses = int(self.nodes["n_rows"].sum())
        finders = []
        for own in wanted.partition_by("feature"):
            feature = own["feature"][0]
            bins = bin_count(encoding.columns[feature].count, widths[feature])
            finders.append(Finder.of(own, feature, widths[feature], bins, n_nodes, uses))
        return finders


def _count_bins(
    slots: pl.Series,
    n_slots: int,
    n_classes: int,
    blocks: list[_Block],
    widths: Sequence[int],
    rulers: Rulers,
    budget: Budget,
    shard: Shard,
) -> list[pl.DataFrame]:
    columns = shard.read(["node", "y", "w", *map(code_name, range(len(widths)))])
    slot = gather(slots, columns["node"])
    if not rulers.has_ticks:
        del columns["node"]
    rows = keep_rows(columns | {"slot": slot}, slot != n_slots)
    if rulers.has_ticks and n_slots * max(block.bins for block in blocks) * n_classes > CACHED_GROUPS:
        rows = clustered(rows, "slot")
    ticks = rulers.measure(rows)
    bases: dict[tuple[int, pl.DataType], pl.Series] = {}

    def count(block: _Block) -> pl.DataFrame:
        dtype, stride = narrow_key_dtype(block.size), block.bins * n_classes
        if (base := bases.get((stride, dtype))) is None:
            base = rows["slot"].cast(dtype) * stride
            bases.clear()  # Neighbouring features often share one; keeping all would cost memory.
            base = bases[stride, dtype] = base if rulers.regression else base + rows["y"]
        keys = []
        for place, feature in enumerate(block.features):
            key = bin_of(rows[code_name(feature)], widths[feature]).cast(dtype) * n_classes + base
            keys.append(key + place * n_slots * stride if place else key)
        sums = {name: pl.concat([column] * len(keys)) for name, column in ticks.items()}
        return tally(pl.concat(keys), block.size, sums, budget.is_roomy)

    return list(in_threads(count, blocks, budget.threads))


def _find_all(finders: list[Finder], shard: Shard, rulers: Rulers, raw: bool) -> list[Columns]:
    common = shard.read(["node", "y", "w"])
    node = common["node"] if rulers.has_ticks else common.pop("node")
    if all(finder.key_dtype == pl.UInt16 for finder in finders):  # Narrowed once, and not by each of them.
        node = node.cast(pl.UInt16, wrap_numerical=True)
    names = [name(finder.feature) for finder in finders for name in (code_name, raw_name)[: 1 + raw]]
    columns = shard.read(names)
    found = []
    for finder in finders:
        own = {"code": columns[code_name(finder.feature)]}
        if raw:
            own["value"] = columns[raw_name(finder.feature)]
        found.append(finder.find(node, common | own))
    return found


def _count_codes(
    finders: list[Finder], lift: int, n_classes: int, size: int, rulers: Rulers, budget: Budget, shard: Shard
) -> pl.DataFrame:
    found, dtype = _find_all(finders, shard, rulers, raw=False), narrow_key_dtype(max(size, lift))
    for rows in found:
        tag, code = (rows.pop(name).cast(dtype, wrap_numerical=True) for name in ("tag", "code"))
        rows["place"] = tag + code - lift
    rows = _stack(found)
    keys = rows["place"] if rulers.regression else rows["place"] * n_classes + rows["y"]
    return tally(keys, size, rulers.measure(rows), budget.is_roomy)


def _count_values(finders: list[Finder], dtype: pl.DataType, rulers: Rulers, shard: Shard) -> pl.DataFrame:
    found = _find_all(finders, shard, rulers, raw=True)
    for rows in found:
        del rows["code"]
        rows |= {"value": to_ordinals(rows["value"], dtype), "tag": rows["tag"].cast(pl.UInt32)}
    rows = _stack(found)
    label = rows["tag"] * 0 if rulers.regression else rows["y"].cast(pl.UInt32)
    ticks = rulers.measure(rows)
    cells = pl.DataFrame({"tag": rows["tag"], "value": rows["value"], "label": label, **ticks})
    return cells.group_by(_VALUE_KEY).agg(pl.len().cast(pl.Int64).alias("n"), *map(pl.sum, ticks))


def _stack(pieces: list[Columns]) -> Columns:
    return {name: pl.concat([piece[name] for piece in pieces], rechunk=True) for name in pieces[0]}
