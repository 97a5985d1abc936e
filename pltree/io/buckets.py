"""Object storage through obstore, which wraps the same library as polars and so takes the same options.

polars itself fetches whole row groups, several ahead, and can neither list a folder nor hand over a file's
bytes. obstore fetches ranges of bytes, so the memory limit holds for a bucket as for a disk.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from pyarrow.fs import resolve_s3_region

from pltree.errors import OptionError

StorageOptions: TypeAlias = Mapping[str, Any]
Connect: TypeAlias = Callable[[str], "Bucket | None"]  # Gives the bucket of a path, or None if it is local.

_SERVICES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
_OTHER_NAMES = {
    "s3": {},
    "gs": {"endpoint": "base_url", "endpoint_url": "base_url", "token": "bearer_token"},
    "az": {"endpoint_url": "endpoint"},
}
# polars takes all options in one dict, while obstore takes those of the HTTP client apart from the rest.
_CLIENT_OPTION = re.compile(
    r"(allow|http[12]|pool|proxy)_\w+|(connect_|read_)?timeout|user_agent|default_content_type|randomize_addresses"
)
_POLARS_OPTION = re.compile(r"(retry|rate|file_cache)_\w+|max_retries|profile")


class AccessRefusedError(OSError):
    """The server answered, and did not accept the keys for this request."""


def is_url(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def key_of(url: str) -> str:
    """The path of a URL inside its bucket."""
    return url.partition("://")[2].partition("/")[2].rstrip("/")


def connector(options: StorageOptions | None) -> Connect:
    """Paths in one bucket share a connection, and so what it has listed."""
    connect = cache(partial(Bucket, options=options))
    return lambda path: connect(_bucket_of(path)) if is_url(path) else None


def _bucket_of(url: str) -> str:
    scheme, _, path = url.partition("://")
    if scheme.lower() not in _SERVICES:
        raise OptionError(
            f"{scheme}:// is neither a local path nor s3://, gs:// or az://. "
            "Pass a LazyFrame that reads it, such as pl.scan_parquet(url)."
        )
    if not re.fullmatch(r"[\w.-]+", name := path.partition("/")[0]) or re.search(r"\?[\w-]+=", path):
        raise OptionError(
            f"Write the URL as {scheme}://bucket/path, and give keys in storage_options= (--storage-option)."
        )
    return f"{scheme}://{name}"


class Bucket:
    """A connection to the bucket of a URL. No error repeats a key, or a URL that may hold one."""

    def __init__(self, url: str, options: StorageOptions | None) -> None:
        self.url = _bucket_of(url)
        scheme, _, name = self.url.partition("://")
        service = _SERVICES[scheme.lower()]
        if not isinstance(options, Mapping | None):
            raise OptionError(f"storage_options must be a dict, not a {type(options).__name__}.")
        given = {
            str(key).lower(): str(value).strip()
            for key, value in (options or {}).items()
            if value is not None
        }
        self._secrets = [value for key, value in given.items() if re.search("key|token|secret|proxy", key)]
        self._listed: set[PurePosixPath] = set()
        self._names: defaultdict[PurePosixPath, set[str]] = defaultdict(set)
        self._objects: dict[str, Any] = {"": None}  # By key, with None for a folder.
        config, client, own = _by_purpose(service, given)
        self.options = config | client | own  # In the names that deltalake takes too.
        try:
            with self.reaching():
                self.store = _store(service, name, config, client, own)
        except OSError as error:
            raise OptionError(f"Cannot connect to {self.url}: {error}") from None

    def describe(self, url: str) -> Any:
        """obstore's description of an object, or None. No request is made if it has been seen before."""
        if (key := key_of(url)) not in self._objects:
            self._objects[key] = None
            with suppress(FileNotFoundError), self.reaching():
                self._objects[key] = self.store.head(key)
        return self._objects[key]

    def content(self, url: str) -> bytes:
        with self.reaching():
            return bytes(self.store.get(key_of(url)).bytes())

    def names_in(self, folder: str) -> set[str]:
        """The files and folders in a folder. One listing serves it and all the folders below it."""
        top = PurePosixPath(key_of(folder))
        if self._listed.isdisjoint([top, *top.parents]):
            with self.reaching():
                objects = self.store.list(key_of(folder) or None).collect()
            for meta in objects:
                path = PurePosixPath(meta["path"])
                for each in path, *path.parents[:-1]:
                    self._names[each.parent].add(each.name)
                    self._objects.setdefault(str(each), None)
                self._objects[meta["path"]] = meta
            self._listed.add(top)
        return self._names[top]

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Replace a library's error by an OSError that names the cause, and holds none of the keys."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError("there is no such file or bucket.") from None
        except Exception as error:  # obstore, boto3 and deltalake each have error classes of their own.
            raise self._explained(str(error).partition("Debug source:")[0]) from None

    def _explained(self, text: str) -> OSError:
        # A server's XML may quote the request with its keys, and a signed URL has its key in the query.
        text = re.sub(r"(?s)<.*<Code>(\w+)</Code>.*|<.*|\?[\w-]+=[^\s'\"]*", r"\1", text)
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        text = " ".join(text.split()).rstrip(".:")
        if re.search("401 Unauthorized|403 Forbidden", text):
            return AccessRefusedError(
                f"access was refused ({text}). Check the keys in storage_options= (--storage-option)."
            )
        if "error sending request" in text:
            return OSError(f"the server did not answer ({text}). Check the network and the endpoint.")
        if re.search("NoSuchBucket|ContainerNotFound", text):
            return OSError(f"there is no bucket {self.url}. Check its name, the region and the endpoint.")
        return OSError(f"{text}.")


def _by_purpose(
    service: str, options: dict[str, str]
) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """The options of the service, those of the HTTP client, and those that polars acts on itself."""
    config, own = {}, {}
    client = {"allow_http": "true", "timeout": "1h"}  # polars allows HTTP, and lets a transfer run long.
    for key, value in options.items():
        bare = re.sub("^(aws|google|azure_storage|azure)_", "", key)
        if _CLIENT_OPTION.fullmatch(bare):
            client[bare] = value
        elif _POLARS_OPTION.fullmatch(bare):
            own[bare] = value
        else:
            config[_OTHER_NAMES[service].get(bare, key)] = value
    return config, client, own


def _store(service: str, bucket: str, config: Any, client: Any, own: dict[str, str]) -> Any:
    from obstore.store import from_url  # Most programs never need it.

    def milliseconds(option: str, default: int) -> timedelta:
        return timedelta(milliseconds=float(own.get(option, default)))

    retries: Any = {
        "max_retries": int(own.get("max_retries", 2)),
        "retry_timeout": milliseconds("retry_timeout_ms", 10_000),
        "backoff": {
            "init_backoff": milliseconds("retry_init_backoff_ms", 100),
            "max_backoff": milliseconds("retry_max_backoff_ms", 15_000),
            "base": float(own.get("retry_base_multiplier", 2)),
        },
    }
    found = _found_for_s3(bucket, config, own.get("profile")) if service == "s3" else {}
    return from_url(
        f"{service}://{bucket}", config=config, client_options=client, retry_config=retries, **found
    )


def _found_for_s3(bucket: str, config: Mapping[str, str], profile: str | None) -> dict[str, Any]:
    """The region and keys that were not given. polars looks them up in this way, and obstore does not."""
    given = " ".join([*config, *(name.lower() for name in os.environ if name.startswith("AWS_"))])
    found: dict[str, Any] = {}
    if not re.search("region|endpoint", given):
        found["region"] = resolve_s3_region(bucket)
    if profile or not re.search("access_key|skip_signature", given):
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider

        session = boto3.Session(profile_name=profile)
        if session.get_credentials() is None:
            return found | {"skip_signature": True}
        found["credential_provider"] = Boto3CredentialProvider(session)
    return found
