"""Files on a local disk or behind an fsspec URL. Every write is all or nothing."""

import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from subgcon.errors import Unreachable, UserError

S3_ATTEMPTS = 10
FEW_S3_ATTEMPTS = 5  # For first requests: a wrong address should fail in seconds, and a busy store should not.
MOST_BYTES_WITHOUT_RANGES = 256 << 20
_AZURE = "abfss?|wasbs?|az"  # In their URLs, what comes before an @ is the container.
_TEMPORARY = re.compile(r"(^|/)\.([^/]+)\.[0-9a-f]{32}\.tmp$")


class Stat(NamedTuple):
    size: int
    modified: float  # Seconds since 1970.


def redact(text: str) -> str:
    """Remove the logins and signed queries of any URLs in `text`."""
    text = re.sub(r"\b\w+://(?:(?!\b\w+://)\S)*", lambda url: _without_login(url[0]), text)
    return re.sub(rf"(\b(?:https?|{_AZURE})://[^\s?]*)\?[^\s'\"]*", r"\1", text, flags=re.IGNORECASE)


def _without_login(url: str) -> str:
    scheme, _, rest = url.partition("://")
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:  # As when a password holds a slash or a bracket.
        return f"{scheme}://{rest.rpartition('@')[2]}"
    if parts.password is None and re.fullmatch(_AZURE, parts.scheme):
        return url
    return f"{scheme}://{rest[parts.netloc.rfind('@') + 1 :]}"


def filesystem(url: str, attempts: int = S3_ATTEMPTS) -> tuple[Any, str]:
    """The filesystem behind `url`, and the path within it."""
    options: dict[str, Any] = {}
    if url.startswith(("s3://", "s3a://")):
        if "@" in url.split("/")[2] or ":" in url.split("/")[2]:
            raise UserError("an S3 URL cannot hold credentials; set AWS_ACCESS_KEY_ID or AWS_PROFILE instead")
        retries = {"total_max_attempts": attempts, "mode": "standard"}
        options = {"use_listings_cache": False, "config_kwargs": {"retries": retries}}
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise UserError(redact(f"cannot open {url}: {error}")) from None
    # A cached listing would hide what other processes have published. Not every store can do without the cache.
    fs.dircache.clear()
    return fs, path


@contextmanager
def reaching(url: str, verb: str = "read", attempts: int = S3_ATTEMPTS) -> Iterator[tuple[Any, str]]:
    """As `filesystem`, with the store's refusals turned into one message."""
    fs, path = filesystem(url, attempts)
    try:
        yield fs, path
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, UserError):
        raise
    except Exception as error:  # Each store's client has its own family of errors.
        if is_local(url) and not isinstance(error, PermissionError):
            raise
        hint = "" if is_local(url) else "; check the address, and that the credentials have not expired"
        raise Unreachable(redact(f"cannot {verb} {url}: {error}".rstrip(".") + hint)) from None


def is_local(url: str) -> bool:
    return fsspec.utils.get_protocol(url) in LocalFileSystem.protocol


def absolute(url: str) -> str:
    """A form of `url` that means the same in another process."""
    return filesystem(url)[1] if is_local(url) else url.rstrip("/")


def exists(url: str) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError), reaching(url) as (fs, path):
        return bool(fs.info(path))  # Unlike fs.exists, this does not take a refusal for a no.
    return False


def names(url: str) -> list[str]:
    """The sorted names in a folder; none if it is missing."""
    with suppress(FileNotFoundError, NotADirectoryError), reaching(url, "list") as (fs, path):
        entries = os.listdir(path) if is_local(url) else fs.ls(path, detail=False)
        return sorted(entry.rstrip("/").rpartition("/")[2] for entry in entries)
    return []


def open_read(url: str) -> Any:
    """A seekable binary file that fetches only the ranges asked for."""
    with reaching(url) as (fs, path):
        file = fs.open(path, "rb", cache_type="none")
        if not url.startswith(("http://", "https://")) or _serves_ranges(file):
            return file
        with file:
            if (file.size or 0) > MOST_BYTES_WITHOUT_RANGES:
                raise UserError(redact(f"the server of {url} cannot send parts of a file; download it first"))
        return io.BytesIO(fs.cat_file(path))


def _serves_ranges(file: Any) -> bool:
    try:
        file.seek(1)
        file.read(1)
        file.seek(0)
    except ValueError:
        return False
    return True


def read_bytes(url: str, start: int | None = None, stop: int | None = None) -> bytes:
    with reaching(url) as (fs, path):
        return fs.cat_file(path, start=start, end=stop)


def write_bytes(url: str, data: bytes | memoryview) -> None:
    with reaching(url, "write to") as (fs, path):
        if is_local(url):
            _replace(path, lambda temporary: temporary.write_bytes(data))
        else:
            fs.pipe_file(path, bytes(data))


def move_in(source: Path, url: str) -> None:
    """Move a finished local file to `url`."""
    with reaching(url, "write to") as (fs, path):
        if is_local(url):
            _replace(path, lambda temporary: shutil.move(source, temporary))
        else:
            fs.put_file(str(source), path)
            source.unlink()


def copy(source: str, target: str) -> None:
    """Copy within one store, without moving the bytes through this process where possible."""
    source_path = filesystem(source)[1]
    with reaching(target, "write to") as (fs, target_path):
        if not is_local(source):
            fs.cp_file(source_path, target_path)
            return
        try:
            _replace(target_path, lambda temporary: os.link(source_path, temporary))
        except OSError:  # Mounted buckets and some network disks have no hard links.
            _replace(target_path, lambda temporary: shutil.copyfile(source_path, temporary))


def files_under(url: str) -> dict[str, Stat]:
    """Every file in a folder, by its path from there. Links to folders are not followed."""
    fs, root = filesystem(url)
    found = {}
    if is_local(url):
        for folder, _, file_names in os.walk(root) if not os.path.islink(root) else ():
            for path in (f"{folder}/{name}" for name in file_names):
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    found[path] = Stat(status.st_size, status.st_mtime)
    else:
        with reaching(url, "list"):
            for path, info in fs.find(root, detail=True).items():
                # Some stores list the folders that are left when their files are deleted, or markers for them.
                if info["type"] == "file" and path.startswith(f"{root}/") and path[-1] != "/":
                    with suppress(FileNotFoundError):
                        modified = info.get("LastModified") or fs.modified(path)
                        found[path] = Stat(info["size"], modified.timestamp())
    return {path.removeprefix(f"{root}/"): stat for path, stat in found.items()}


def remove_files(url: str, paths: Sequence[str]) -> None:
    """Delete files in a folder, then the folders that this leaves empty. A missing file is no error."""
    fs, root = filesystem(url)
    if not is_local(url):

        def remove_one(path: str) -> None:  # The stores' bulk calls take brackets in a name for a pattern.
            with suppress(FileNotFoundError), reaching(url, "delete in"):
                fs.rm_file(f"{root}/{path}")

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(remove_one, paths))
        return
    for path in paths:
        Path(root, path).unlink(missing_ok=True)
    for folder in sorted({folder for path in paths for folder in Path(path).parents}, reverse=True):
        remove_if_empty(str(root / folder))


def remove_if_empty(url: str) -> None:
    if is_local(url):
        with suppress(OSError):
            os.rmdir(filesystem(url)[1])


def meant_name(path: str) -> str:
    """The path that a file was to be renamed to, if a killed `replacing` left it; else its own."""
    return _TEMPORARY.sub(r"\1\2", path)


def check_writable(url: str) -> None:
    """Fail now, not after hours of work, if nothing can be written under `url`."""
    fs, path = filesystem(url, FEW_S3_ATTEMPTS)
    try:
        if is_local(url):
            nearest = next(folder for folder in (Path(path), *Path(path).parents) if folder.exists())
            with suppress(FileNotFoundError):  # Another run may just have deleted it, as empty.
                tempfile.TemporaryFile(dir=nearest).close()
        else:
            probe = f"{path}/_probe-{uuid.uuid4().hex}"
            fs.pipe_file(probe, b"probe")
            fs.rm_file(probe)
    except Exception as error:  # Each store's client has its own family of errors.
        raise UserError(redact(f"cannot write to {url}: {error}")) from None


@contextmanager
def replacing(path: str | Path, synced: bool = True) -> Iterator[Path]:
    """A temporary local file, which takes the place of `path` if the block ends well."""
    target = Path(path)
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        if synced:  # Or a power cut could leave LATEST naming files that never reached the disk.
            with temporary.open("rb") as file:
                os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _replace(path: str, write: Callable[[Path], object]) -> None:
    # Another run may delete the folder, as empty, just after it is made.
    for attempts_left in reversed(range(5)):
        new_folders = list(takewhile(lambda folder: not folder.exists(), Path(path).parents))
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                write(temporary)
            return
        except OSError as error:
            for folder in new_folders:
                remove_if_empty(str(folder))
            if not attempts_left or not isinstance(error, FileNotFoundError | FileExistsError):
                raise
