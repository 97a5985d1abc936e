"""A fit that is interrupted, runs out of disk or has company leaves nothing behind and says why."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pytest

import pltree
from pltree.cli import main
from pltree.engine import grow
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table

TABLE = mixed_table(120)
on_disk = partial(budget, "disk", shard_rows=60)


def fit(data=TABLE, **options):
    return pltree.CART(max_depth=2).fit(data, "y", features=ORDERED_AND_NOMINAL, **options)


def at_second_depth(monkeypatch, act):
    route = grow.route

    def act_then_route(*arguments):
        monkeypatch.setattr(grow, "route", route)
        act()
        return route(*arguments)

    monkeypatch.setattr(grow, "route", act_then_route)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_scratch_files_go_after_a_fault(fault, tmp_path, monkeypatch):
    def fail():
        assert list(tmp_path.rglob("*.arrow"))
        raise fault

    at_second_depth(monkeypatch, fail)
    with on_disk(), pytest.raises(fault):
        fit(temp_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_on_the_command_line_keeps_the_old_model(tmp_path, monkeypatch, capsys):
    rows, model, scratch = tmp_path / "rows.parquet", tmp_path / "tree.parquet", tmp_path / "scratch"
    TABLE.drop("score", "grade").write_parquet(rows)
    scratch.mkdir()
    fit().save(model)
    saved = model.read_bytes()

    def interrupt():
        raise KeyboardInterrupt

    at_second_depth(monkeypatch, interrupt)
    with on_disk():
        status = main(["fit", str(rows), "--target", "y", "--output", str(model), "--temp-dir", str(scratch)])
    assert status == 130
    assert "interrupted" in capsys.readouterr().err.lower()
    assert model.read_bytes() == saved
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("files_that_fit", [0, 3, 20])
def test_a_full_disk_is_named(files_that_fit, lazy, tmp_path, monkeypatch):
    write, written = pl.DataFrame.write_ipc, []

    def write_until_full(frame, path, **options):
        written.append(path)
        write(frame, path, **options)
        if len(written) > files_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pl.DataFrame, "write_ipc", write_until_full)
    with budget("disk"), pytest.raises(pltree.LimitError, match=r"No space left.*temp_dir"):
        fit(TABLE.lazy() if lazy else TABLE, temp_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_temp_dir_must_exist(tmp_path):
    with pytest.raises(pltree.OptionError, match="not a folder"):
        fit(temp_dir=tmp_path / "absent")


def test_a_file_that_changes_while_it_is_read_is_an_error(tmp_path, monkeypatch):
    from pltree.dataset import load

    path, draw_sample = tmp_path / "rows.parquet", load.draw_sample
    TABLE.write_parquet(path, row_group_size=20)

    def sample_then_rewrite(*arguments):
        sample = draw_sample(*arguments)
        mixed_table(130, seed=1).write_parquet(path)
        return sample

    monkeypatch.setattr(load, "draw_sample", sample_then_rewrite)
    with budget("disk", shard_rows=20), pytest.raises(pltree.DataError, match=r"rows\.parquet changed"):
        fit(path)


def test_a_file_that_changes_later_gives_the_tree_of_what_was_read(tmp_path, monkeypatch):
    path, expected = tmp_path / "rows.parquet", fit()
    TABLE.write_parquet(path, row_group_size=60)
    at_second_depth(monkeypatch, path.unlink)
    with on_disk():
        assert_same_tree(fit(path), expected)


def test_fits_in_threads_do_not_disturb_each_other(tmp_path):
    tables = [mixed_table(100, seed) for seed in range(3)]
    expected = [fit(table) for table in tables]
    with on_disk(), ThreadPoolExecutor(3) as pool:
        trees = list(pool.map(lambda table: fit(table, temp_dir=tmp_path), tables))
    for tree, alone in zip(trees, expected, strict=True):
        assert_same_tree(tree, alone)
    assert not list(tmp_path.iterdir())


def test_processes_with_any_number_of_threads_share_a_folder_and_agree(tmp_path):
    program = (
        "import sys; from tests.runtime.test_faults import fit, on_disk\n"
        "with on_disk(): fit(temp_dir=sys.argv[1]).save(sys.argv[2])"
    )
    (scratch := tmp_path / "scratch").mkdir()
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program, scratch, tmp_path / threads],
            env=os.environ | {"POLARS_MAX_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for threads in "15"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    for threads in "15":
        assert_same_tree(pltree.load(tmp_path / threads), fit())
    assert not list(scratch.iterdir())


def test_progress_is_silent_unless_asked_for_or_watched(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "depth 1, 2 open nodes" in err
    assert "rows/s" in err


@pytest.mark.parametrize(("quiet_seconds", "shown"), [(1000, False), (1e-9, True)])
def test_a_terminal_sees_progress_only_once_a_fit_is_slow(quiet_seconds, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("pltree.runtime.progress._QUIET_SECONDS", quiet_seconds)
    fit()
    assert ("open nodes" in capsys.readouterr().err) == shown
