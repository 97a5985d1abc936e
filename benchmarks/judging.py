"""Time and peak memory of `evaluate` and `gains`, beside `predict`, on a large Parquet file.

    python -m benchmarks.judging
    python -m benchmarks.judging --rows 2_000_000 --only tree

The models are fitted on the table's 100,000 held-out rows. Each line is measured in a process of its own,
and its ratio is its time over that of predicting the same rows from scan to sink. The exit status is 1 if any
line passes 1 GB, or if evaluating an ensemble takes over 1.5 times as long as predicting.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import polars as pl

import pltree
from benchmarks.measure import Result, in_new_process, timed
from benchmarks.tables import ROOT, Files, Generated, Settings, messy

MOST_BYTES, MOST_RATIO = 10**9, 1.5
# The table has nulls, which C4.5 and C5.0 blend. Their probabilities then take very many values.
LEARNERS = {
    "tree": pltree.CART(max_depth=10, min_samples_leaf=50),
    "blending": pltree.C45(max_depth=6, min_samples_leaf=200),
    "ensemble": pltree.C50(trials=10, max_depth=4, min_samples_leaf=200),
    "boosted": pltree.GradientBoosting(n_estimators=30),
    "forest": pltree.RandomForest(n_estimators=30, max_depth=8),
}
ENSEMBLES = ("ensemble", "boosted", "forest")


def fit(name: str, files: Files, saved: Path) -> str:
    rows = pl.read_parquet(files.held_out)
    model = LEARNERS[name].fit(rows, files.target, features=files.features, progress=False)
    model.save(saved)
    return repr(model).strip("<>")


def judge(call: str, saved: Path, data: Path) -> Result:
    model = pltree.load(saved)
    with timed() as result:
        if call == "predict":
            pl.scan_parquet(data).select(model.predict()).sink_parquet(scored := saved.with_suffix(".scored"))
            scored.unlink()
        elif call == "evaluate":
            result.note = f"AUC {model.evaluate(data).auc:.4f}"
        else:
            table = model.gains(data, positive=1)
            result.note = f"top lift {table['lift'][0]:.2f}"
    return result


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--rows", type=int, default=50_000_000, help="default: %(default)s")
    add("--only", nargs="+", choices=LEARNERS, default=list(LEARNERS), help="the models; default: all")
    work_dir = Path(tempfile.gettempdir(), "pltree-benchmarks")
    add("--work-dir", type=Path, default=work_dir, help="keeps generated tables; default: %(default)s")
    arguments = parser.parse_args()
    arguments.work_dir.mkdir(parents=True, exist_ok=True)
    settings = Settings(arguments.work_dir, ROOT / "data", scale=1)
    files = in_new_process(Generated(messy, arguments.rows).files, settings)

    print(f"{files.rows:,} rows\n\n| Model | Call | Seconds | Ratio | Peak MB | |\n|---|---|---|---|---|---|")
    has_failed = False
    for name in arguments.only:
        saved = settings.work_dir / f"judging-{name}.parquet"
        title, predicting = in_new_process(fit, name, files, saved), None
        for call in ("predict", "evaluate", *["gains"] * (name == "tree")):
            result = in_new_process(judge, call, saved, files.train)
            ratio = result.seconds / (predicting := predicting or result.seconds)
            figures = f"{result.seconds:.1f}", f"{ratio:.2f}", f"{result.peak_bytes / 1e6:.0f}"
            print("|", " | ".join([title, f"`{call}`", *figures, result.note]), "|", flush=True)
            has_failed |= result.peak_bytes > MOST_BYTES or (name in ENSEMBLES and ratio > MOST_RATIO)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
