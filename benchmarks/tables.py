"""The Parquet files that contenders read: generated ones, kept in the work folder, and public ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

ROOT = Path(__file__).parent.parent
ROW_GROUP = 250_000
HELD_OUT_ROWS = 100_000
TARGETS = ("y", "grade", "score")  # Two classes, five classes, a number.


class UnavailableError(Exception):
    """A data set or a peer is not on this machine."""


@dataclass(frozen=True)
class Settings:
    work_dir: Path
    data_dir: Path
    scale: float


@dataclass(frozen=True)
class Files:
    """A table, ready to be read."""

    train: Path
    held_out: Path | None
    target: str
    features: list[str]
    rows: int
    work_dir: Path

    @property
    def regression(self) -> bool:
        return self.target == "score"

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.train).select(*self.features, self.target)


@dataclass(frozen=True)
class Generated:
    """Rows from `make(rng, position, *arguments)`, where `position` rises from 0 to 1 along the file."""

    make: Callable[..., pl.DataFrame]
    rows: int
    target: str = "y"
    arguments: tuple[int, ...] = ()

    def files(self, settings: Settings) -> Files:
        rows = max(100, round(self.rows * settings.scale))
        train = self._written(settings, rows, seed=0)
        held_out = self._written(settings, min(rows, HELD_OUT_ROWS), seed=1)
        features = [name for name in pl.read_parquet_schema(train) if name not in TARGETS]
        return Files(train, held_out, self.target, features, rows, settings.work_dir)

    def _written(self, settings: Settings, rows: int, seed: int) -> Path:
        name = "-".join(map(str, [self.make.__name__, *self.arguments, rows, seed]))
        path = settings.work_dir / f"{name}.parquet"
        if not path.exists():
            rng, unfinished = np.random.default_rng(seed), path.with_suffix(".unfinished")
            schema = self.make(rng, np.zeros(1), *self.arguments).to_arrow().schema
            with pq.ParquetWriter(unfinished, schema, compression="zstd") as writer:
                for first in range(0, rows, ROW_GROUP):
                    position = np.arange(first, min(first + ROW_GROUP, rows)) / rows
                    writer.write_table(self.make(rng, position, *self.arguments).to_arrow())
            unfinished.rename(path)
        return path


@dataclass(frozen=True)
class Public:
    """A file in the data folder whose label is `target`. With `split`, a quarter of it is held out."""

    name: str
    split: bool = False
    without: tuple[str, ...] = ()

    def files(self, settings: Settings) -> Files:
        train, held_out = settings.data_dir / f"{self.name}.parquet", None
        if not train.exists():
            raise UnavailableError(f"{train.name} is not in --data-dir")
        frame = pl.read_parquet(train)
        if settings.scale < 1 or self.split:
            frame = frame.sample(min(frame.height, max(1000, round(frame.height * settings.scale))), seed=0)
            if self.split:
                frame, cut = frame.sample(fraction=1, shuffle=True, seed=0), frame.height // 4
                held_out = settings.work_dir / f"{self.name}-held-out.parquet"
                frame[:cut].write_parquet(held_out)
                frame = frame[cut:]
            train = settings.work_dir / train.name.replace(".", "-train.")
            frame.write_parquet(train)
        return Files(
            train,
            held_out,
            "target",
            frame.drop("target", *self.without).columns,
            frame.height,
            settings.work_dir,
        )


@dataclass(frozen=True)
class Loan:
    def files(self, settings: Settings) -> Files:
        path = ROOT / "data" / "loan.parquet"
        frame = pl.read_parquet(path)
        return Files(path, None, "approved", frame.drop("approved").columns, frame.height, settings.work_dir)


def standard(rng: np.random.Generator, position: np.ndarray) -> pl.DataFrame:
    """Six Float32 normals, four sums of money, six integers and four strings, with noisy targets."""
    n = len(position)
    features = pl.DataFrame(
        [pl.Series(f"f{i}", rng.standard_normal(n, dtype=np.float32)) for i in range(6)]
        + [pl.Series(f"m{i}", rng.lognormal(3, 1, n).round(2)) for i in range(4)]
        + [
            pl.Series(f"i{i}", rng.integers(stop, size=n, dtype=np.int32))
            for i, stop in enumerate([10, 60, 365, 5000, 24, 100])
        ]
        + [pl.Series(f"c{i}", rng.integers(count, size=n)) for i, count in enumerate([3, 8, 20, 50])]
    )
    c = pl.col
    signal = pl.sum_horizontal(
        c.f0 * 0.9,
        pl.when(c.f2 > 0).then(c.f1 * 0.7),
        c.f3.abs() * -0.4,
        (c.m0.log1p() - 3) / 2,
        pl.when(c.i2 > 200, c.c0 == 1).then(0.8),
        (c.i3 - 2500) / 10_000,
        c.c2.sin() * 0.6,
        pl.when(c.c3 % 7 == 0).then(0.4),
    )
    labels = [_label(name) for name in ("c0", "c1", "c2", "c3")]
    return features.with_columns(*labels, **_targets(rng, signal, n))


def messy(rng: np.random.Generator, position: np.ndarray) -> pl.DataFrame:
    """The standard table with nulls in six columns, heavy tails in four, and the file sorted by `f5`."""
    n = len(position)
    null_shares = {"f0": 0.05, "f1": 0.2, "m0": 0.1, "m2": 0.6, "i3": 0.1, "c2": 0.05}
    frame = standard(rng, position).with_columns(
        f0=(pl.col.f0 * 3).sinh(),
        m0=(pl.col.m0**3 / 400).round(2),
        f4=pl.Series(rng.standard_cauchy(n), dtype=pl.Float32),
        m1=pl.Series(rng.pareto(0.7, n).round(2)),
        f5=pl.Series(position, dtype=pl.Float32),
    )
    return frame.with_columns(
        pl.when(pl.Series(rng.random(n) >= share)).then(name) for name, share in null_shares.items()
    )


def business(rng: np.random.Generator, position: np.ndarray) -> pl.DataFrame:
    """The standard table's twenty columns, in the shapes that business records have.

    Four are small counts with a rare tail, four are amounts that are often exactly 0, and in each string a
    few categories hold most rows. Four heavy-tailed floats, two normals and two uniform integers make up the
    rest.
    """
    n = len(position)

    def counts(mean: float) -> np.ndarray:
        """A Poisson count, but one row in a thousand is from a long tail."""
        tail = rng.pareto(1.0, n).clip(max=1e6) * 20 * (rng.random(n) < 0.001)
        return (rng.poisson(mean, n) + tail).astype(np.int32)

    def skewed(count: int) -> np.ndarray:
        """By Zipf's law."""
        shares = 1 / np.arange(1, count + 1) ** 1.2
        return rng.choice(count, size=n, p=shares / shares.sum())

    features = pl.DataFrame(
        {f"n{i}": counts(mean) for i, mean in enumerate([0.3, 1, 3, 12])}
        | {
            f"m{i}": rng.lognormal(3, 1.5, n).round(2) * (rng.random(n) >= zeros)
            for i, zeros in enumerate([0.4, 0.4, 0.7, 0.9])
        }
        | {f"t{i}": rng.standard_t(freedom, n).astype(np.float32) for i, freedom in enumerate([1, 2, 2, 3])}
        | {f"f{i}": rng.standard_normal(n, dtype=np.float32) for i in range(2)}
        | {f"i{i}": rng.integers(stop, size=n, dtype=np.int32) for i, stop in enumerate([24, 365])}
        | {f"c{i}": skewed(count) for i, count in enumerate([3, 8, 50, 200])}
    )
    c = pl.col
    signal = pl.sum_horizontal(
        c.n1.clip(None, 5) * 0.4 - c.n3.clip(None, 25) * 0.08,
        pl.when(c.n0 > 0).then(0.6),
        c.m0.log1p() * 0.25 - c.m2.log1p() * 0.15,
        c.t1.tanh() * 0.7,
        pl.when(c.n2 > 2).then(c.f0 * 0.7),
        pl.when(c.i1 > 200, c.c0 == 1).then(0.8),
        c.c2.sin() * 0.6,
        pl.when(c.c3 % 7 == 0).then(-0.4),
    )
    labels = [_label(name) for name in ("c0", "c1", "c2", "c3")]
    return features.with_columns(*labels, **_targets(rng, signal, n))


def narrow(rng: np.random.Generator, position: np.ndarray) -> pl.DataFrame:
    """Ten features like the standard table's and one target, so that a disk holds many rows."""
    n = len(position)
    features = pl.DataFrame(
        {f"f{i}": rng.standard_normal(n, dtype=np.float32) for i in range(4)}
        | {"m0": rng.lognormal(3, 1, n).round(2)}
        | {f"i{i}": rng.integers(stop, size=n, dtype=np.int32) for i, stop in enumerate([24, 365, 5000])}
        | {f"c{i}": rng.integers(count, size=n) for i, count in enumerate([3, 20])}
    )
    c = pl.col
    signal = pl.sum_horizontal(
        c.f0 * 0.9,
        pl.when(c.f2 > 0).then(c.f1 * 0.7),
        c.f3.abs() * -0.4,
        (c.m0.log1p() - 3) / 2,
        pl.when(c.i1 > 200, c.c0 == 1).then(0.8),
        (c.i2 - 2500) / 10_000,
        c.c1.sin() * 0.6,
    )
    labels = pl.Series([f"level_{i:02}" for i in range(20)])
    return features.with_columns(y=_targets(rng, signal, n)["y"]).with_columns(
        labels.gather(features[name]).alias(name) for name in ("c0", "c1")
    )


def wide(rng: np.random.Generator, position: np.ndarray, columns: int) -> pl.DataFrame:
    """Float32 normals, of which the first twenty matter, each less than the one before."""
    n = len(position)
    features = pl.DataFrame({f"f{i}": rng.standard_normal(n, dtype=np.float32) for i in range(columns)})
    signal = pl.sum_horizontal(pl.nth(i) * 0.85**i for i in range(min(20, columns)))
    return features.with_columns(**_targets(rng, signal, n))


def gappy(rng: np.random.Generator, position: np.ndarray, columns: int) -> pl.DataFrame:
    """The wide table, with a fifth of the values of each feature null."""
    frame = wide(rng, position, columns)
    return frame.with_columns(
        pl.when(pl.Series(rng.random(len(position)) >= 0.2)).then(f"f{i}") for i in range(columns)
    )


def one_gappy(rng: np.random.Generator, position: np.ndarray, columns: int) -> pl.DataFrame:
    """The wide table, with a fifth of the values of its strongest feature null."""
    return wide(rng, position, columns).with_columns(
        pl.when(pl.Series(rng.random(len(position)) >= 0.2)).then("f0")
    )


def many_categories(rng: np.random.Generator, position: np.ndarray, count: int) -> pl.DataFrame:
    n = len(position)
    features = pl.DataFrame({"f0": rng.standard_normal(n), "c0": rng.integers(count, size=n)})
    return features.with_columns(_label("c0"), **_targets(rng, pl.col.f0 + pl.col.c0.sin(), n))


def many_classes(
    rng: np.random.Generator, position: np.ndarray, count: int, columns: int = 12
) -> pl.DataFrame:
    """The wide table, with `y` in so many classes."""
    return wide(rng, position, columns).with_columns(y=(pl.col.score.rank("ordinal") - 1) * count // pl.len())


def long_classes(rng: np.random.Generator, position: np.ndarray, count: int) -> pl.DataFrame:
    return many_classes(rng, position, count).with_columns(_lengthened("y"))


def long_categories(rng: np.random.Generator, position: np.ndarray, count: int) -> pl.DataFrame:
    return many_categories(rng, position, count).with_columns(_lengthened("c0"))


def _lengthened(column: str) -> pl.Expr:
    """Labels of 80 characters, such as the addresses of web pages."""
    return pl.col(column).cast(pl.String).str.pad_start(80, "x")


def nominal(rng: np.random.Generator, position: np.ndarray) -> pl.DataFrame:
    """Eight strings of four categories, each weaker than the last, so that the top of a tree is stable."""
    n = len(position)
    features = pl.DataFrame({f"c{i}": rng.integers(4, size=n) for i in range(8)})
    signal = pl.sum_horizontal((pl.nth(i) - 1.5) * 2 * 0.6**i for i in range(8))
    return features.with_columns(*map(_label, features.columns), **_targets(rng, signal, n))


def _label(column: str) -> pl.Expr:
    return pl.format("level_{}", pl.col(column).cast(pl.String).str.zfill(2)).alias(column)


def _targets(rng: np.random.Generator, signal: pl.Expr, n: int) -> dict[str, pl.Expr]:
    score = signal + pl.Series(rng.logistic(size=n))
    grade = pl.sum_horizontal(score >= edge for edge in (-2, -0.6, 0.6, 2))
    return {"y": (score > 0).cast(pl.Int8), "grade": grade.cast(pl.Int8), "score": score}
