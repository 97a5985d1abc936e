import io
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree import cli
from pltree.cli.algorithms import algorithms
from pltree.export.pictures.dot import to_dot
from pltree.export.pictures.html import to_html
from pltree.export.pictures.svg import to_svg
from pltree.io.opening import open_source
from tests.support.datasets import DATA

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
FIT = "fit data/penguins.parquet --target species"
PREDICT = "predict tree.parquet data/penguins.parquet"


@pytest.fixture(scope="module")
def tree():
    return pltree.CART(max_depth=3).fit(PENGUINS, "species")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, tree):
    shutil.copytree(DATA, tmp_path / "data")
    tree.save(tmp_path / "tree.parquet")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(line, status=0, stderr=""):
        found = cli.main(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, err
        assert (stderr in err and err.count("\n") == 1) if stderr else err == ""
        return out

    return run


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_flags_of_a_pipeline(run, tree):
    by_island = pltree.CART(max_depth=1).fit(PENGUINS, "species", by="island")
    assert run(f"{FIT} -a cart --max-depth 1 --by island") == f"{by_island}\n"
    assert run("show tree.parquet --positive Gentoo") == tree.to_text(positive="Gentoo") + "\n"
    later = "--validation data/penguins.parquet"
    assert "on 344 held-out rows" in run(f"{FIT} --max-depth 1 --min-samples-leaf 9 {later}")
    boost = f"{FIT} -a gradient-boosting --n-estimators 1 --max-depth 1"
    run(f"{boost} --early-stopping 1 --time year --seed 3 --output one.parquet")
    run(f"{FIT} --start one.parquet", 2, "--algorithm gradient-boosting")
    run(f"{boost} --start one.parquet {later} --output two.parquet")
    assert pltree.load("two.parquet").validation_curve["round"].to_list() == [1, 2]
    assert run("gains two.parquet data/penguins.parquet --positive Gentoo --bands 2").count("\n") == 3
    run(f"{FIT} -a c45 {later}", 2, "--validation goes with --algorithm auto or with gradient boosting")


def test_fit_prints_and_saves_the_tree_that_python_grows(run, tree):
    assert run(f"{FIT} -a cart --max-depth 3 --output new.parquet") == f"{tree}\n"
    assert pltree.load("new.parquet").nodes == tree.nodes
    assert run("show new.parquet") == f"{tree}\n"
    assert run(f"{FIT} --quiet --memory-limit 1GB --temp-dir .") == ""


@pytest.mark.parametrize("name", algorithms())
def test_every_learner(name, run):
    is_ensemble = "forest" in name or "boosting" in name
    learner = algorithms()[name](max_depth=1, **({"n_estimators": 2, "seed": 7} if is_ensemble else {}))
    target = "body_mass_g" if name.endswith("-regressor") else "species"
    data = PENGUINS.drop_nulls(target)
    data.write_parquet("known.parquet")
    flags = "--max-depth 1" + " --n-estimators 2 --seed 7" * is_ensemble
    printed = run(f"fit known.parquet -t {target} -a {name} {flags} --features island,sex year")
    assert printed == f"{learner.fit(data, target, features=['island', 'sex', 'year'])}\n"


def test_options_reach_the_learner(run):
    run(
        f"""{FIT} -o new.parquet --criterion entropy --min-samples-leaf .05 --max-depth none
        --class-weight '{{"Adelie": 2}}' --exclude island sex --categorical year"""
    )
    learner = pltree.CART(criterion="entropy", min_samples_leaf=0.05, class_weight={"Adelie": 2})
    expected = learner.fit(PENGUINS.drop("island", "sex"), "species", categorical=["year"])
    assert pltree.load("new.parquet")._model.info.features == expected._model.info.features
    assert pltree.load("new.parquet").nodes == expected.nodes


def test_cross_validated_pruning(run):
    expected = pltree.fit_pruned(pltree.CART(), PENGUINS, "species", folds=3, rule="min", seed=4).tree
    assert (
        run(f"{FIT} --cv 3 --cv-rule min --seed 4", stderr=f"kept {expected.n_leaves} of") == f"{expected}\n"
    )


def test_csv_flags_give_the_clean_tree(run, tree):
    table = PENGUINS.write_csv(separator="\t", decimal_comma=True, null_value="NA")
    Path("odd.csv").write_text(f"Manchots à Palmer\n{table}", encoding="cp1252")
    line = "fit odd.csv --target species -a cart --max-depth 3 --separator tab"
    for flag, status in ("--encoding cp1252", 1), ("--null NA", 0):
        run(line, status, flag)
        line += f" {flag}"
    assert run(line) == run(f"{line} --skip-rows 1 --decimal-comma") == f"{tree}\n"


def test_a_warning_is_one_line(run):
    run("fit data/penguins.parquet --target sex --max-depth 1", stderr="pltree: warning: ")


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out.csv", "out.tsv", "-"])
def test_predict(name, run, tree):
    printed = run(f"{PREDICT} --output {name}")
    scored = pl.read_csv(io.StringIO(printed)) if name == "-" else open_source(name).lazy().collect()
    assert_frame_equal(scored, tree.transform(PENGUINS), check_dtypes=False)


def test_predict_more_columns(run, tree):
    run(f"{PREDICT} -o out.parquet --keep year --name guess --proba --leaf-id --explain")
    shares = [tree.predict_proba().struct.field(name).alias(f"proba_{name}") for name in tree.classes]
    expected = PENGUINS.select("year", tree.predict().alias("guess"), *shares, tree.leaf_id(), tree.explain())
    assert_frame_equal(pl.read_parquet("out.parquet"), expected)


def test_csv_is_read_as_the_tree_knows_it_and_copied_as_written(run):
    frame = pl.DataFrame({"*": ["02", "2", "many"], "y": ["1", "2", "x"]})
    pltree.CART().fit(frame, "y").save("doors.parquet")
    Path("new.csv").write_text("id,when,*,y\n007,01/02/2024,02,1\n8,,2,2\n")
    printed = run("predict doors.parquet new.csv")
    assert printed == "id,when,*,y,prediction\n007,01/02/2024,02,1,1\n8,,2,2,2\n"
    assert json.loads(run("evaluate doors.parquet new.csv --json"))["accuracy"] == 1


def test_predict_with_no_rows_or_no_values(run, tree):
    PENGUINS.clear().write_csv("none.csv")
    assert run("predict tree.parquet none.csv --keep year") == "year,prediction\n"
    blank = PENGUINS.clear(1).with_columns(year=2007)
    blank.write_csv("blank.csv")
    assert run("predict tree.parquet blank.csv --keep year").endswith(
        f"2007,{tree.transform(blank)[0, -1]}\n"
    )


def test_evaluate(run, tree):
    right = tree.transform(PENGUINS).filter(pl.col("species") == pl.col("prediction"))
    scores = json.loads(run("evaluate tree.parquet data/penguins.parquet --json"))
    assert scores["accuracy"] == pytest.approx(right.height / 344)
    assert sum(cell["n_rows"] for cell in scores["confusion"]) == 344
    lines = [line.split() for line in run("evaluate tree.parquet data/penguins.parquet").splitlines()]
    assert ["accuracy", f"{right.height / 344:.6g}"] in lines
    assert ["Gentoo", "Gentoo", str(right.filter(species="Gentoo").height)] in lines


def test_evaluate_one_class_against_the_rest(run, tree):
    expected = tree.evaluate(PENGUINS, positive="Chinstrap")
    line = "evaluate tree.parquet data/penguins.parquet --positive Chinstrap"
    scores, lines = json.loads(run(f"{line} --json")), [each.split() for each in run(line).splitlines()]
    for name in "brier", "auc", "ks":
        assert scores[name] == pytest.approx(getattr(expected, name))
        assert [name, f"{getattr(expected, name):.6g}"] in lines
    assert_frame_equal(pl.DataFrame(scores["by_class"]), expected.by_class)
    assert lines[-4] == ["label", "n_rows", "precision", "recall", "auc", "ks", "average_precision"]


def test_a_score_that_does_not_exist_is_null_or_a_dash(run):
    PENGUINS.filter(species="Gentoo").write_parquet("one.parquet")
    assert json.loads(run("evaluate tree.parquet one.parquet --json"))["auc"] is None
    lines = [line.split() for line in run("evaluate tree.parquet one.parquet").splitlines()]
    assert ["auc", "-"] in lines and ["Chinstrap", "0", "-", "-", "-", "-", "-"] in lines


def test_gains(run):
    Path("old.csv").write_text("x,y\n01,true\n01,true\n01,false\nb,false\n")
    Path("new.csv").write_text("x,y,w\n01,true,1\n01,false,3\n")
    run("fit old.csv -t y -a id3 --text x -qo t.parquet")
    assert [line.split() for line in run("gains t.parquet --positive true").splitlines()] == [
        [
            *("leaf_id", "n_rows", "rate", "lift", "woe", "cumulative_share", "cumulative_captured"),
            *("information_value", "rule"),
        ],
        ["1", "3", "0.6667", "1.3333", "0.6931", "0.7500", "1.0000", "0.3466", "x", "=", "01"],
        ["2", "1", "0.0000", "0.0000", "-inf", "1.0000", "1.0000", "0.5493", "x", "=", "b"],
    ]
    for line in "t.parquet new.csv --positive True", "t.parquet --positive true --text x new.csv":
        run(f"gains {line} --weight w -o gains.csv")
        table = pl.read_csv("gains.csv")
        assert table["rule", "n_rows", "rate"].rows() == [("x = 01", 2, 0.25), ("x = b", 0, None)]


def test_evaluate_a_regression_tree(run):
    Path("line.csv").write_text("x,y\n1,0\n2,2\n3,10\n4,12\n")
    run("fit line.csv -t y -a cart-regressor --max-depth 1 -o line.parquet")
    assert (
        run("evaluate line.parquet line.csv") == "n_rows    4\nrmse      1\nmae       1\nr2        0.961538\n"
    )


def test_show(run, tree):
    assert (
        len(run("show tree.parquet --max-depth 1").splitlines())
        == len(str(tree).splitlines()) - len(tree.nodes) + 3
    )
    assert run("show tree.parquet --importance").splitlines()[1].startswith(tree.feature_importance()[0, 0])


def test_export_text_formats(run, tree):
    expected = {
        "txt": str(tree),
        "sql": tree.to_sql(),
        "dot": tree.to_dot(),
        "svg": tree.to_svg(),
        "html": tree.to_html(),
    }
    for suffix, text in expected.items():
        run(f"export tree.parquet -o out.{suffix}")
        assert Path(f"out.{suffix}").read_text(encoding="utf-8").rstrip() == text.rstrip()
    assert json.loads(run("export tree.parquet -f json")) == tree.to_dict()
    assert run("export tree.parquet -f text --positive Gentoo") == tree.to_text(positive="Gentoo") + "\n"
    assert run("export tree.parquet -f dot --max-depth 1").rstrip() == tree.to_dot(max_depth=1).rstrip()
    assert (
        run("export tree.parquet -f sql --leaf-id --dialect sqlite")
        == tree.to_sql("sqlite", output="leaf_id") + "\n"
    )
    share = run("export tree.parquet -f sql --proba Gentoo")
    assert duckdb.sql(f"select sum({share}) from 'data/penguins.parquet'").fetchall()[0][0] == pytest.approx(
        124
    )


def test_export_pictures_of_one_class(run, tree):
    for format, draw in ("dot", to_dot), ("svg", to_svg), ("html", to_html):
        drawn = run(f"export tree.parquet -f {format} --positive Chinstrap").rstrip()
        assert drawn == draw(tree._model, positive="Chinstrap").rstrip() != draw(tree._model).rstrip()


def test_export_tables(run, tree):
    assert_frame_equal(pl.read_csv(io.StringIO(run("export tree.parquet -f rules"))), tree.rules())
    run("export tree.parquet -o nodes.parquet")
    assert_frame_equal(pl.read_parquet("nodes.parquet"), pl.DataFrame(tree.nodes))
    run("export tree.parquet -o nodes.csv")
    counts = [json.loads(text) for text in pl.read_csv("nodes.csv")["class_counts"]]
    assert counts == tree.nodes["class_counts"].to_pylist()


def test_score_features(run):
    lines = run("score-features data/loan.csv --target approved").splitlines()
    assert lines[1].split() == ["owns_house", "0.5510", "0.4200", "0.9710", "0.4325", "0.2667", "0.3730"]
    run("score-features data/loan.csv --target approved --exclude credit -o scores.csv")
    assert pl.read_csv("scores.csv")["feature"].to_list() == ["owns_house", "has_job", "age"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("fit data/loan.csv", 2, "--target"),
        ("fit data/loan.csv -t aproved -o tree.parquet", 1, "Did you mean 'approved'"),
        ("fit absent.csv -t y", 1, "absent.csv"),
        (f"{FIT} -a forest", 2, "cart-regressor"),
        (f"{FIT} --max-depth deep", 2, "deep"),
        (f"{FIT} --min-gain 0.1", 2, "goes with --algorithm"),
        (f"{FIT} --features species", 2, "out of --features"),
        (f"{FIT} --exclude iland", 1, "Did you mean 'island'"),
        (f"{FIT} -a cart --seed 1", 2, "--cv"),
        (f"{FIT} --null NA", 2, "for CSV files"),
        (f"{FIT} --memory-limit 1MB", 1, "--memory-limit"),
        (f"{FIT} --temp-dir absent", 2, "absent"),
        (f"{FIT} --scheduler nonsense://", 2, "Dask scheduler"),
        (f"{FIT} -o absent/tree.parquet", 2, "Cannot write"),
        (f"{FIT} -o data/../data/penguins.parquet", 2, "is an input"),
        ("predict tree.parquet 'data/p*.parquet' -o data/penguins.parquet", 2, "is an input"),
        (f"{PREDICT} -o tree.parquet", 2, "is an input"),
        (f"{PREDICT} -o out.xlsx", 2, "format"),
        (f"{PREDICT} --name year", 1, "two columns named 'year'"),
        ("predict tree.parquet data/loan.csv -o out.csv", 1, "are not in the data"),
        ("predict data/loan.parquet tree.parquet", 1, "loan.parquet"),
        ("evaluate tree.parquet data/penguins.parquet --positive Emperor", 2, "--positive must be one of"),
        ("gains tree.parquet", 2, "--positive"),
        ("gains tree.parquet --positive Gentoo --weight year", 2, "With --weight"),
        ("gains tree.parquet --positive Gentoo --null NA", 2, "required: DATA"),
        ("gains tree.parquet --positive Gentoo -o tree.parquet", 2, "is an input"),
        ("show absent.parquet", 1, "absent.parquet"),
        ("show tree.parquet --max-depth -1", 2, "from 0 up"),
        ("export tree.parquet", 2, "--format"),
        ("export tree.parquet -o tree.parquet", 2, "is an input"),
        ("export tree.parquet -f html --max-depth 0", 2, "goes with --format"),
        ("export tree.parquet -f sql --positive Gentoo", 2, "--positive goes with --format text"),
        ("export tree.parquet -f svg --positive Emperor", 2, "--positive must be one of"),
        ("export tree.parquet -f sql --proba Emperor", 2, "Emperor"),
        ("export tree.parquet -f sql --dialect oracle", 2, "'mariadb', 'tsql', 'fabric'"),
    ],
)
def test_a_mistake_gives_one_line_and_touches_no_file(line, status, message, run):
    before = files()
    assert run(line, status, message) == ""
    assert files() == before


def test_a_failure_in_mid_stream_keeps_the_old_output(run):
    Path("out.parquet").write_text("old")
    PENGUINS.with_columns(pl.lit("2024-02-30").alias("day")).write_csv("bad.csv")
    dated = pl.DataFrame({"day": [0, 1], "y": ["a", "b"]}).cast({"day": pl.Date})
    pltree.CART().fit(dated, "y").save("dated.parquet")
    before = files()
    run("predict dated.parquet bad.csv -o out.parquet", 1, "2024-02-30")
    assert files() == before


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_the_examples_in_help_run(command, capsys):
    if command == "import":
        import lightgbm

        rows = lightgbm.Dataset(
            PENGUINS.select("year").to_numpy(), (PENGUINS["island"] == "Dream").to_numpy()
        )
        lightgbm.train({"objective": "binary", "verbose": -1}, rows, 2).save_model("lightgbm.txt")
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    examples = capsys.readouterr().out.split("examples:")[1].strip().splitlines()
    assert {cli.main(shlex.split(example)[1:]) for example in examples} == {0}


def test_a_scheduler(run, tree):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert run(f"{FIT} -a cart --max-depth 3 --scheduler {cluster.scheduler_address}") == f"{tree}\n"


def start_long_prediction(*options):
    pl.concat([PENGUINS] * 1000).write_parquet("many.parquet")
    command = [sys.executable, "-m", "pltree", "predict", "tree.parquet", *["many.parquet"] * 300, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(("stop", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")])
def test_a_signal_leaves_no_draft(stop, word):
    Path("out.parquet").write_text("old")
    with start_long_prediction("-o", "out.parquet") as process:
        while process.poll() is None and not any(draft.stat().st_size for draft in Path().glob(".*")):
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.communicate() == ("", f"pltree: {word}\n")
    assert process.returncode == 128 + stop
    assert (Path("out.parquet").read_text(), list(Path().glob(".*"))) == ("old", [])


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX pipes")
def test_a_closed_pipe_ends_quietly():
    with start_long_prediction() as process:
        assert process.stdout.readline().endswith(",prediction\n")
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 141


@pytest.mark.parametrize(
    "line",
    [
        "fit codes.csv -t y --text a,b",
        "fit codes.csv -t y --text a b",
        "fit --text a --text b codes.csv -t y",
        "fit -t y --text a,b --features a,b codes.csv",
    ],
)
def test_every_flag_takes_columns_alike(line, run):
    rows = pl.DataFrame({"a": ["01", "02", "03", "B/7"], "b": ["1", "1", "2", "C 8"], "y": list("pqpq")})
    rows.write_csv("codes.csv")
    run("fit codes.csv -t y", 1, "--text a b.")
    assert run(f"{line} -a cart") == f"{pltree.CART().fit(rows, 'y')}\n"


def test_a_file_without_a_header(run):
    PENGUINS.write_csv("bare.data", include_header=False)
    numbered = PENGUINS.rename({name: f"column_{n}" for n, name in enumerate(PENGUINS.columns, 1)})
    expected = pltree.CART(max_depth=1).fit(numbered, "column_1")
    assert run("fit bare.data --no-header -t column_1 -a cart --max-depth 1") == f"{expected}\n"
    run(f"{FIT} --no-header", 2, "--no-header is for CSV")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("column", ["species", "island"])
def test_a_stray_full_stop_gets_a_warning(column, run):
    stray = PENGUINS.with_columns(pl.col(column) + ".")
    stray.write_csv("test.csv")
    pl.concat([PENGUINS, stray]).write_csv("both.csv")
    run(f"{FIT} --features island -qo islands.parquet")
    run("evaluate islands.parquet test.csv", 0, f"{column!r} has labels that differ only")
    run("fit both.csv -t species -q", 0, "full stop")


@pytest.mark.parametrize("line", [FIT, PREDICT, "export tree.parquet --format html"])
def test_a_failed_write_names_the_output(line):
    before = files()
    done = subprocess.run(
        ["sh", "-c", f"ulimit -f 1; exec {shlex.quote(sys.executable)} -B -m pltree {line} -o m.parquet"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, files()) == (1, before)
    assert "m.parquet" in done.stderr and ".tmp" not in done.stderr


def test_auto_and_the_flags_of_validation(run):
    expected = pltree.fit(PENGUINS, "species", max_leaf_nodes=3, groups=["island", "year"], seed=2)
    assert run(f"{FIT} -a auto --max-leaf-nodes 3 --groups island,year --seed 2") == f"{expected}\n"
    options = {"folds": 2, "rule": "paired_se", "metric": "brier", "time": "year"}
    expected = pltree.fit_pruned(pltree.CART(category_penalty=1), PENGUINS, "species", **options).tree
    flags = "--category-penalty 1 --cv 2 --cv-rule paired_se --cv-metric brier --time year"
    assert run(f"{FIT} {flags}", stderr="kept") == f"{expected}\n"
    run(f"{FIT} -a auto --cv 3", 2, "leave out --cv")
    run(f"{FIT} -a auto --min-samples-split 3", 2, "not an option of auto")
    run(f"{FIT} -a cart --task regression", 2, "--algorithm auto")


def test_a_rule_set_is_fitted_shown_applied_and_exported(run):
    costs = {("Adelie", "Chinstrap"): 4}
    rule_set = pltree.C50(rules=True, winnow=True, costs=costs).fit(PENGUINS, "species")
    assert run(f'{FIT} -a c50 --rules --winnow --costs "{costs}" -o tree.parquet') == f"{rule_set}\n"
    assert run("show tree.parquet") == f"{rule_set}\n"
    found = pl.read_csv(io.StringIO(run(f"{PREDICT} --fired")), infer_schema=False).fill_null("")
    assert found["prediction"].equals(rule_set.transform(PENGUINS)["prediction"])
    fired = PENGUINS.select(rule_set.fired())["fired"].to_list()
    assert [list(map(int, text.split())) for text in found["fired"]] == fired
    assert run("export tree.parquet -f sql").strip() == rule_set.to_sql()
    assert pl.read_csv(io.StringIO(run("export tree.parquet -f rules")))["rule"].equals(
        rule_set.rules()["rule"]
    )
    run("export tree.parquet -f svg", 2, "--format svg is for a single tree")
    run(f"{PREDICT} --leaf-id", 2, "--leaf-id is for a single tree")


def test_an_ensemble_is_fitted_scored_and_exported(run):
    run(f"{PREDICT} --fired", 2, "--fired is for a rule set")
    run(f"{FIT} -a c50 --trials 3 -q -o tree.parquet")
    scores = json.loads(run("evaluate tree.parquet data/penguins.parquet --json"))
    assert scores["accuracy"] == pltree.C50(trials=3).fit(PENGUINS, "species").evaluate(PENGUINS).accuracy
    for format, column in ("nodes", "tree_id"), ("rules", "member"):
        assert set(pl.read_csv(io.StringIO(run(f"export tree.parquet -f {format}")))[column]) == {0, 1, 2}
    run("gains tree.parquet --positive Gentoo", 2, "so give DATA for this model")
    run("show tree.parquet --max-depth 1", 2, "--max-depth is for a single tree")
