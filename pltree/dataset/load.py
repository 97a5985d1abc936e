"""Reading a source once into a `Dataset`, in memory, on disk or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pltree.dataset.categories import CategoryCollector
from pltree.dataset.dataset import Dataset, Shard
from pltree.dataset.encode import Draft, Encoder, no_rows
from pltree.dataset.encoding import code_name, raw_name
from pltree.dataset.ids import without_ids
from pltree.dataset.ordered.binning import bin_features
from pltree.dataset.ordered.edges import Edges, choose_edges
from pltree.dataset.ordered.sampling import draw_sample
from pltree.dataset.ordinals import physical
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.io.opening import Source, reading
from pltree.io.parts import FramePart, Part
from pltree.io.source import project
from pltree.io.spooling import move_to_disk
from pltree.runtime.budget import Budget
from pltree.runtime.cluster import distribute_parts, list_slots
from pltree.runtime.distributed import Distributed, Local
from pltree.runtime.kernels import Columns
from pltree.runtime.runs import batches
from pltree.runtime.store import Scratch, Store
from pltree.runtime.threads import in_threads

_LEAST_ROWS_FOR_THREADS = 20_000  # Fewer rows than this are encoded on one thread.
_BYTES_OF_A_TREE = 20  # What a growing tree keeps for each row: its position, target and weight.


@dataclass(frozen=True)
class EncodingOptions:
    regression: bool = False
    max_bins: int | None = None
    may_weigh_rows: bool = True  # Whether the learner may give the rows weights of its own.


def load(
    source: Source, roles: Roles, options: EncodingOptions, budget: Budget, scratch: Scratch, client: Any
) -> Dataset:
    """Read the rows that have a target and a weight above zero, in the order of the source's parts."""
    loader = _Loader(Reader(roles, options.regression), budget, is_binned_later=options.max_bins is not None)
    slots = [] if client is None else list_slots(client)
    with reading():
        parts = _list_parts(source, roles.columns, budget, scratch)
        for number, part in enumerate(parts):
            part.number = number
        if not (n_rows := sum(part.rows for part in parts)):
            raise no_rows(roles, 0)
        if client is not None:
            encoder, drafts = loader.read_on_cluster(parts, distribute_parts(client, parts, slots))
        elif n_rows * len(roles.columns) <= budget.whole_values:
            encoder, drafts = loader.read_at_once(parts)
        else:
            encoder, drafts = loader.read_in_parts(parts, scratch)
        shards, encoding, n_rows = encoder.finish(drafts)
        for file in {file for part in parts for file in part.files} if client is not None else ():
            file.check_unchanged()  # The workers have checked too, but less strictly.
    del drafts
    if client is not None:
        budget = replace(budget, threads=1)  # Dask shares out the cores.
    dataset = Dataset(shards, encoding, budget, n_rows, roles.weight is not None, None if client else scratch)
    del shards
    dataset = without_ids(dataset, roles)
    if options.max_bins is not None:
        dataset = bin_features(dataset, options.max_bins)
    n_classes = 0 if encoding.classes is None else len(encoding.classes)
    sizes = n_classes, max(dataset.encoding.n_codes, default=0)
    if not dataset.shards.is_local:
        return replace(dataset, shards=dataset.shards.map(_compact), budget=budget.beside(0, *sizes))
    has_sums = options.regression or options.may_weigh_rows or roles.weight is not None
    budget = budget.beside(_bring_into_memory_if_small(dataset.shards.items, budget), *sizes)
    shards = Local(_local_shards(dataset.shards.items, n_rows, budget, has_sums=has_sums), budget.threads)
    return replace(dataset, shards=shards, budget=budget)


def _list_parts(source: Source, columns: Sequence[str], budget: Budget, scratch: Scratch) -> list[Part]:
    memory = budget.row_bytes // 2
    return source.parts(columns, part_rows=budget.part_rows, memory=memory, scratch=scratch.new_path)


def lasting_parts(source: Source, columns: Sequence[str], budget: Budget, scratch: Scratch) -> list[Part]:
    """Parts to read again later. A limit that the user gave has no room for them beside a growing tree."""
    parts = _list_parts(source, columns, budget, scratch)
    if budget.is_given:
        move_to_disk(parts, scratch.new_path)
    return parts


@dataclass(frozen=True)
class _Loader:
    """The three ways to read parts into drafts. Each also returns the encoder, which must finish them."""

    reader: Reader
    budget: Budget
    is_binned_later: bool  # With `max_bins`, the raw values are kept until `bin_features` can see them all.

    def read_at_once(self, parts: Sequence[Part]) -> tuple[Encoder, Distributed[Draft]]:
        """Read a table that fits in memory as it is, and so can be its own sample."""
        used = partial(project, columns=self.reader.roles.columns)  # A part may have more columns.
        whole = parts[0] if len(parts) == 1 else FramePart(pl.concat(p.read(used) for p in parts))
        columns, unlabelled = self.reader.read(whole)
        threads = self.budget.threads if whole.rows >= _LEAST_ROWS_FOR_THREADS else 1
        # Sorted lists grow the whole of a small tree from raw values, so finer codes would never be used.
        if self.is_binned_later or whole.rows <= self.budget.few_rows:
            encoder = self._raw_encoder(threads if self.is_binned_later else 1)
        else:
            encoder = self._encoder_from_sample(columns, threads, is_whole=True)
        return encoder, Local([encoder.draft_columns(columns, unlabelled)], threads)

    def read_in_parts(self, parts: Sequence[Part], scratch: Scratch) -> tuple[Encoder, Distributed[Draft]]:
        local = Local(parts, self.budget.readers)
        encoder = self._encoder_from_parts(parts, local, self.budget.readers)
        bytes_per_row = self._bytes_per_row(encoder)
        if sum(part.bytes_held + part.rows * bytes_per_row for part in parts) > self.budget.row_bytes:
            encoder = replace(encoder, scratch=scratch)
        collector = CategoryCollector(self.reader.roles)
        return encoder, local.map(partial(_draft_within_limits, encoder, collector))

    def read_on_cluster(
        self, parts: Sequence[Part], spread: Distributed[Part]
    ) -> tuple[Encoder, Distributed[Draft]]:
        encoder = self._encoder_from_parts(parts, spread, 1)
        return encoder, spread.map(encoder.draft)

    @property
    def _ordered(self) -> list[int]:
        return [index for index, feature in enumerate(self.reader.roles.features) if not feature.nominal]

    def _raw_encoder(self, threads: int) -> Encoder:
        """An encoder that gives all present values one code, and keeps the raw values."""
        empty = (physical(pl.Series(dtype=self.reader.roles.features[i].dtype)) for i in self._ordered)
        edges = {index: Edges(values, False) for index, values in zip(self._ordered, empty, strict=True)}
        return Encoder(self.reader, edges, threads=threads)

    def _encoder_from_parts(self, parts: Sequence[Part], spread: Distributed[Part], threads: int) -> Encoder:
        if self.is_binned_later:
            return self._raw_encoder(threads)
        heights, names = [part.rows for part in parts], list(map(raw_name, self._ordered))
        sample = draw_sample(spread, heights, names, self.reader, self.budget.sample_rows)
        return self._encoder_from_sample(sample, threads, is_whole=False)

    def _encoder_from_sample(self, sample: Columns, threads: int, *, is_whole: bool) -> Encoder:
        def choose(index: int) -> Edges:
            return choose_edges(sample[raw_name(index)], self.budget, is_whole=is_whole)

        edges = dict(zip(self._ordered, in_threads(choose, self._ordered, threads), strict=True))
        return Encoder(self.reader, edges, threads=threads)

    def _bytes_per_row(self, encoder: Encoder) -> int:
        """An estimate for an encoded row, with the state that a growing tree keeps for it."""
        target, code = 8, 2
        with_raw = (edges for edges in encoder.edges.values() if edges.expects_other_values)
        raw = sum(int(edges.values.clear(64).estimated_size()) // 64 for edges in with_raw)
        key = 8 * ((self.reader.roles.key is not None) + len(self.reader.roles.carried))
        return target + _BYTES_OF_A_TREE + key + code * len(self.reader.roles.features) + raw


def _draft_within_limits(encoder: Encoder, collector: CategoryCollector, part: Part) -> Draft:
    """Encode a part, and refuse too many categories at once rather than after the last part."""
    draft = encoder.draft(part)
    collector.add(draft.contents.categories)
    return draft


def _bring_into_memory_if_small(shards: Sequence[Shard], budget: Budget) -> int:
    """Rows that went to disk may fit now that `max_bins` has dropped their raw values.

    The list is changed in place, so that each file is freed once it is read. This gives the bytes in memory.
    """
    assert isinstance(shards, list)
    size = sum(shard.store.bytes_on_disk + shard.height * _BYTES_OF_A_TREE for shard in shards)
    if shards[0].store.scratch is not None and size <= budget.row_bytes:
        for index, shard in enumerate(shards):
            shards[index] = replace(shard, store=shard.store.in_memory())
    return sum(shard.__sizeof__() for shard in shards)


def _local_shards(shards: Sequence[Shard], n_rows: int, budget: Budget, *, has_sums: bool) -> list[Shard]:
    """Join shards as far as the budget allows, and give each its share of the memory for a tree's state."""
    most_rows = budget.rows_in_a_shard(has_sums=has_sums)
    # Routing holds a tree's old state and its new one together, and the allocator is slow to free the old.
    spare = budget.row_bytes / 4 / n_rows
    return [
        replace(shard, spare_bytes=int(spare * shard.height)) for shard in _join_shards(shards, most_rows)
    ]


def _join_shards(shards: Sequence[Shard], most_rows: int) -> list[Shard]:
    """Join neighbours, since each shard makes its own counts in every pass, so fewer shards are quicker."""
    assert isinstance(shards, list)
    groups = [shards[batch] for batch in batches(pl.Series([shard.height for shard in shards]), most_rows)]
    shards.clear()  # Each group is freed as soon as it has been copied, so that no row is held twice.
    return [_compact(*groups.pop(0)) for _ in range(len(groups))]


def _compact(*shards: Shard) -> Shard:
    """Make one shard, with its codes in one buffer, since every depth reads them whole, unlike raw values."""
    store = Store.end_to_end([shard.store for shard in shards])
    store = store.rechunked(map(code_name, range(len(shards[0].encoding.features))))
    return replace(shards[0], store=store, height=sum(shard.height for shard in shards))
