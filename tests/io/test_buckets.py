"""Every call names its endpoint, region and keys, so that nothing looks for credentials elsewhere."""

import gzip
import pickle
import socket
import traceback

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree
from pltree import cli
from pltree.io.opening import open_source
from pltree.io.writing import atomic_path
from tests.io.test_sources import TYPED
from tests.support.buckets import ACCESS_KEY, SECRET_KEY, MockAzure, mock_s3, serving
from tests.support.datasets import DATA

PENGUINS = pl.read_parquet(DATA / "penguins.parquet")
LONG = pl.select(n=pl.int_range(100_000)).select(
    **{name: pl.col("n").hash(seed) for seed, name in enumerate(["x", "z", "unused"])}
)
LONG = LONG.with_columns(y=pl.col("x") > pl.col("z"))
LEARNER = pltree.CART(max_depth=1)


@pytest.fixture(scope="module", autouse=True)
def no_instance_metadata():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    PENGUINS.write_parquet(folder / "penguins.parquet")
    PENGUINS.write_ipc(folder / "penguins.arrow")
    (folder / "penguins.csv.gz").write_bytes(gzip.compress(PENGUINS.write_csv().encode()))
    PENGUINS.to_pandas().to_parquet(folder / "hive", partition_cols=["island"])
    (folder / "hive" / "_SUCCESS").touch()
    PENGUINS.head(50).write_delta(folder / "delta")
    PENGUINS.write_delta(folder / "delta", mode="overwrite")
    LONG.write_parquet(folder / "long.parquet", row_group_size=30_000)
    TYPED.write_parquet(folder / "typed.parquet")
    LONG.write_csv(folder / "long.csv")
    return folder


@pytest.fixture(scope="module")
def server(folder, no_instance_metadata):
    with mock_s3() as server:
        server.upload(folder, "data")
        yield server


@pytest.fixture
def s3(server):
    server.requests.clear()
    yield server
    server.failures, server.mount, server.delay = {}, "", 0


@pytest.mark.parametrize(
    "path",
    [
        "penguins.parquet",
        "penguins.arrow",
        "penguins.csv.gz",
        "hive",
        "hive/",
        "hive/*/*.parquet",
        "hive/**/*.parquet",
        "hive/island=[BD]*",
        "delta",
    ],
)
def test_a_bucket_gives_the_tree_of_a_local_folder(path, folder, s3, tmp_path):
    tree = LEARNER.fit(f"s3://data/{path}", "species", storage_options=s3.options, temp_dir=tmp_path)
    local = LEARNER.fit(f"{folder}/{path}", "species")
    assert (tree.nodes, tree.features) == (local.nodes, local.features)
    assert not list(tmp_path.iterdir())


def test_a_glob_in_a_delta_table_is_refused(s3):
    with pytest.raises(pltree.DataError, match="table s3://data/delta may hold deleted rows"):
        LEARNER.fit("s3://data/delta/**/*.parquet", "species", storage_options=s3.options)


def test_a_delta_table_whose_schema_has_changed_fits_a_small_limit(s3, tmp_path):
    PENGUINS.drop("sex").write_delta(tmp_path / "t")
    PENGUINS.write_delta(tmp_path / "t", mode="append", delta_write_options={"schema_mode": "merge"})
    s3.upload(tmp_path, "changed")
    tree = LEARNER.fit("s3://changed/t", "species", storage_options=s3.options, memory_limit="400MB")
    assert tree.nodes["n_rows"][0].as_py() == 2 * PENGUINS.height


def test_a_bucket_keeps_every_type(s3):
    rows = open_source("s3://data/typed.parquet", storage_options=s3.options).lazy().collect()
    assert_frame_equal(rows, TYPED)


def test_every_call_that_takes_a_path_takes_a_url(s3):
    url, options = "s3://data/penguins.parquet", {"storage_options": s3.options}
    tree = LEARNER.fit(PENGUINS, "species")
    for call in (
        lambda *data, **more: LEARNER.candidate_splits(*data, "species", **more).collect(),
        lambda *data, **more: pltree.score_features(*data, "species", **more).collect(),
        lambda *data, **more: pltree.fit_pruned(LEARNER, *data, "species", folds=2, **more).table,
        lambda *data, **more: tree.evaluate(*data, **more).confusion,
        lambda *data, **more: tree.prune_reduced_error(*data, **more).rules(),
        tree.node_stats,
    ):
        assert_frame_equal(call(url, **options), call(PENGUINS))
    rows = pltree.scan_csv("s3://data/penguins.csv.gz", **options).collect()
    assert_frame_equal(rows, PENGUINS, check_dtypes=False)


def test_trees_are_saved_in_a_bucket_and_hold_no_key(s3):
    options = {"storage_options": s3.options}
    growing = pltree.ID5R().start("species", features=["island", "sex"])
    growing.update("s3://data/penguins.parquet", **options)
    growing.save("s3://data/models/state.parquet", **options)
    pltree.resume("s3://data/models/state.parquet", **options).tree.save(
        "s3://data/models/t.parquet", **options
    )
    tree = pltree.load("s3://data/models/t.parquet", **options)
    assert tree.nodes == pltree.ID3().fit(PENGUINS, "species", features=["island", "sex"]).nodes
    for key in ACCESS_KEY, SECRET_KEY:
        assert key.encode() not in pickle.dumps(growing) + tree.nodes.schema.metadata[b"pltree"]


@pytest.mark.parametrize(("name", "most"), [("long.parquet", 0.75), ("long.csv", 1.001)])
def test_data_is_downloaded_once_and_of_parquet_only_what_is_used(name, most, folder, s3):
    s3.bytes_sent.clear()
    pltree.fit_pruned(
        LEARNER, f"s3://data/{name}", "y", features=["x", "z"], folds=2, storage_options=s3.options
    )
    assert 0.6 < s3.bytes_sent[f"/data/{name}"] / (folder / name).stat().st_size < most


def test_the_command_line_reads_and_writes_a_bucket(s3, capsys):
    def run(command):
        flags = [f"--storage-option={key}={value}" for key, value in s3.options.items()]
        return cli.main([*command.split(), *flags]), *capsys.readouterr()

    tree = LEARNER.fit(PENGUINS, "species")
    assert (
        run("fit s3://data/penguins.parquet -t species -a cart --max-depth 1 -qo s3://data/out/t.parquet")[0]
        == 0
    )
    assert run("show s3://data/out/t.parquet")[1] == f"{tree}\n"
    assert run("predict s3://data/out/t.parquet s3://data/penguins.arrow -o s3://data/out/p.csv")[0] == 0
    scored = pltree.scan_csv("s3://data/out/p.csv", storage_options=s3.options).collect()
    assert scored["prediction"].to_list() == tree.transform(PENGUINS)["prediction"].to_list()
    assert "is an input" in run("fit s3://data/pen*.parquet -t species -o s3://data/penguins.parquet")[2]
    assert "'s3://absent/t.txt'" in run("export s3://data/out/t.parquet -o s3://absent/t.txt")[2]


@pytest.mark.parametrize(
    ("url", "changes", "message"),
    [
        ("s3://absent/t.parquet", {}, "no bucket s3://absent"),
        ("s3://absent/*.parquet", {}, "no bucket s3://absent"),
        ("s3://data/absent.parquet", {}, "no file or folder"),
        ("s3://data/*.pq", {}, "Found no"),
        ("s3://data/penguins.parquet", {"aws_access_key_id": "AKIAWRONG"}, "refused.*storage_options"),
        ("s3://data", {"aws_access_key_id": "AKIAWRONG"}, "refused.*storage_options"),
        ("s3://data/t.parquet", {"aws_secret": SECRET_KEY}, "'aws_secret' is not valid"),
        (f"s3://{ACCESS_KEY}:{SECRET_KEY}@data/t.parquet", {}, "give keys in storage_options"),
        (f"s3://data/t.parquet?sig={SECRET_KEY}", {}, "give keys in storage_options"),
    ],
)
def test_errors_name_the_cause_and_no_key(url, changes, message, s3):
    with pytest.raises(pltree.PltreeError, match=message) as caught:
        LEARNER.fit(url, "species", storage_options=s3.options | changes)
    shown = "".join(traceback.format_exception(caught.value))
    assert not [key for key in (ACCESS_KEY, SECRET_KEY, "AKIAWRONG") if key in shown]


def test_a_refused_key_is_not_shown_for_a_tree_either(s3):
    options, tree = s3.options | {"aws_access_key_id": "AKIAWRONG"}, LEARNER.fit(PENGUINS, "species")
    for call in tree.save, pltree.load, pltree.resume:
        with pytest.raises(pltree.PltreeError, match="refused") as caught:
            call("s3://data/t.parquet", storage_options=options)
        assert "AKIAWRONG" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_does_not_answer_is_named(s3):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        options = s3.options | {
            "aws_endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "max_retries": 0,
        }
        with pytest.raises(pltree.DataError, match="did not answer"):
            LEARNER.fit("s3://data/penguins.parquet", "species", storage_options=options)


def test_storage_options_are_not_dropped_silently():
    with pytest.raises(pltree.OptionError, match="is for paths"):
        LEARNER.fit(PENGUINS.lazy(), "species", storage_options={"region": "us-east-1"})


@pytest.mark.parametrize("status", ["503 Service Unavailable", "403 Forbidden"])
@pytest.mark.parametrize("path", ["delta", "delta/", "hive/island=Dream"])
def test_a_log_that_cannot_be_listed_is_an_error(path, status, s3):
    s3.failures = {"_delta_log": status}
    with pytest.raises(pltree.DataError, match=status):
        LEARNER.fit(f"s3://data/{path}", "species", storage_options=s3.options | {"max_retries": 0})


def test_keys_for_one_prefix_or_one_file_can_read_it(s3):
    expected = LEARNER.fit("s3://data/hive", "species", storage_options=s3.options).nodes
    s3.failures = {r"list-type=2(?!.*prefix=hive)": "403 Forbidden"}
    with pytest.warns(pltree.PltreeWarning, match="cannot list s3://data. If that is a lake table"):
        assert LEARNER.fit("s3://data/hive", "species", storage_options=s3.options).nodes == expected
    s3.failures = {"list-type": "403 Forbidden"}
    assert open_source("s3://data/long.parquet", storage_options=s3.options).lazy().collect().equals(LONG)


def test_small_files_take_one_request_each_side_by_side(s3, tmp_path):
    for number, rows in enumerate(PENGUINS.iter_slices(10)):
        (tmp_path / f"{number:02}").mkdir()
        rows.write_parquet(tmp_path / f"{number:02}" / "rows.parquet")
    s3.upload(tmp_path, "many")
    s3.requests.clear()
    s3.delay, s3.most_at_once = 0.05, 0
    tree = LEARNER.fit("s3://many", "species", storage_options=s3.options)
    assert tree.nodes == LEARNER.fit(PENGUINS, "species").nodes
    assert len(s3.requests) <= 35 + 3
    assert s3.most_at_once > 1


def test_a_file_is_asked_its_size_once_and_listed_files_share_their_checks(s3):
    open_source("s3://data/penguins.parquet", storage_options=s3.options)
    assert [line.split()[0] for line in s3.requests] == ["HEAD", "GET"]
    s3.requests.clear()
    open_source([f"s3://data/hive/island={name}" for name in ("Biscoe", "Dream")], storage_options=s3.options)
    assert len(s3.requests) == len(set(s3.requests))


@pytest.mark.parametrize("path", ["t.parquet", "*.parquet", "t.parquet/*", ""])
def test_an_empty_object_may_stand_for_a_folder(path, s3, tmp_path):
    PENGUINS.write_parquet(tmp_path / "t.parquet" / "0.parquet", mkdir=True)
    s3.upload(tmp_path, "marked")
    for name in "t.parquet", "t.parquet/empty":
        with atomic_path(f"s3://marked/{name}", s3.options):
            pass
    rows = open_source(f"s3://marked/{path}", storage_options=s3.options).lazy().collect()
    assert_frame_equal(rows, PENGUINS)


def test_a_file_that_is_replaced_while_it_is_read_is_named(s3, tmp_path):
    LONG.write_parquet(tmp_path / "t.parquet", compression="uncompressed")
    s3.upload(tmp_path, "moving")
    source = open_source("s3://moving/t.parquet", storage_options=s3.options)
    LONG.reverse().write_parquet(tmp_path / "t.parquet", compression="uncompressed")
    s3.upload(tmp_path, "moving")
    with pytest.raises(pltree.DataError, match=r"t\.parquet changed while"):
        list(source.batches(["x"]))


def assert_read_as_by_polars(url, options):
    assert_frame_equal(open_source(url, storage_options=options).lazy().collect(), PENGUINS)
    assert_frame_equal(pl.scan_parquet(url, storage_options=options).collect(), PENGUINS)


@pytest.mark.parametrize(
    "more",
    [
        {"timeout": "20s", "aws_connect_timeout": "3s", "user_agent": "tests"},
        {"max_retries": 1, "retry_timeout_ms": 2000, "retry_init_backoff_ms": 5, "file_cache_ttl": 0},
        {"AWS_REQUEST_PAYER": "true", "aws_unsigned_payload": "true"},
    ],
)
def test_options_that_polars_takes(more, s3):
    assert_read_as_by_polars("s3://data/penguins.parquet", s3.options | more)


def test_an_endpoint_may_have_a_path_and_come_from_the_environment(s3, monkeypatch):
    s3.mount, options = "/storage/v1", s3.options
    options["aws_endpoint_url"] += s3.mount
    assert_read_as_by_polars("s3://data/penguins.parquet", options)
    monkeypatch.setenv("AWS_ENDPOINT", options.pop("aws_endpoint_url"))
    assert open_source("s3://data/penguins.parquet", storage_options=options).schema == PENGUINS.schema


@pytest.mark.parametrize("profile", ["default", "work"])
def test_keys_are_found_where_the_tools_of_aws_keep_them(profile, s3, tmp_path, monkeypatch):
    keys = f"[{profile}]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    (tmp_path / "credentials").write_text(keys + "region = eu-west-1\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    options = {"endpoint_url": s3.endpoint, "aws_region": "us-east-1"}
    options |= {} if profile == "default" else {"aws_profile": profile}
    assert open_source("s3://data/penguins.parquet", storage_options=options).schema == PENGUINS.schema


@pytest.fixture(params=["gs", "az"])
def other_service(request, s3):
    """Its scheme, its options with the right key and with a wrong one, and its mock."""
    if request.param == "gs":
        options = {"endpoint_url": s3.endpoint}
        yield "gs", options | {"token": ACCESS_KEY}, options | {"token": "mistaken"}, s3
        return
    with serving(azure := MockAzure()) as endpoint:
        options = {"azure_storage_account_name": "me", "endpoint": f"{endpoint}/me"}
        yield "az", options | {"sas_token": "?sig=right"}, options | {"sas_token": "sig=mistaken"}, azure


def test_google_and_azure_read_and_write_with_their_keys(other_service):
    scheme, options, wrong, _ = other_service
    for name, rows in ("0", PENGUINS[:100]), ("1", PENGUINS[100:]):
        with atomic_path(f"{scheme}://data/t/{name}.parquet", options) as draft:
            rows.write_parquet(draft)
    tree = LEARNER.fit(f"{scheme}://data/t/*.parquet", "species", storage_options=options)
    tree.save(f"{scheme}://data/tree.parquet", storage_options=options | {"max_retries": 0})
    assert pltree.load(f"{scheme}://data/tree.parquet", storage_options=options).nodes == tree.nodes
    assert tree.nodes == LEARNER.fit(PENGUINS, "species").nodes
    with pytest.raises(pltree.DataError, match="refused") as caught:
        LEARNER.fit(f"{scheme}://data/t", "species", storage_options=wrong)
    assert "mistaken" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("size", [1000, 12_000_000])
def test_a_failed_save_to_azure_leaves_the_earlier_file(size):
    def save(content):
        with atomic_path("az://data/model", options) as draft:
            draft.write_bytes(content)

    with serving(azure := MockAzure()) as endpoint:
        options = {"account_name": "me", "endpoint": f"{endpoint}/me", "sas_token": "sig=right"}
        save(b"a" * size)
        azure.most_bytes = size // 2
        with pytest.raises(pltree.OptionError, match="Cannot write 'az://data/model'"):
            save(b"b" * size)
    assert azure.blobs == {"model": b"a" * size}


@pytest.mark.parametrize("retries", [0, 3])
def test_max_retries_counts_for_google_too(retries, s3):
    s3.failures = {"": "503 Service Unavailable"}
    options = {
        "base_url": s3.endpoint,
        "token": ACCESS_KEY,
        "max_retries": retries,
        "retry_max_backoff_ms": 101,
    }
    with pytest.raises(pltree.DataError, match="503"):
        open_source("gs://data/penguins.parquet", storage_options=options)
    assert len(s3.requests) == retries + 1


def test_a_delta_table_takes_the_options_that_files_take(s3):
    options = s3.options | {"aws_session_token": "read from a file\n", "max_retries": 1}
    del options["aws_allow_http"]
    for path in "delta", "penguins.parquet":
        assert open_source(f"s3://data/{path}", storage_options=options).lazy().collect().height == 344
