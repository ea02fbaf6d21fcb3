"""Reading published output: OUT/LATEST names a version, whose manifest lists its files."""

import hashlib
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from subgcon.errors import Damaged, UserError
from subgcon.store import storage
from subgcon.store.fingerprints import fingerprint

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
VERSION_NAME = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{8}")
RUN_FOLDERS = ("graph", "model", "embeddings")
SPOT_CHECK_BYTES = 1 << 30
MEND = "To mend it, run the command that made it again"

Kind = Literal["graph", "model", "embeddings", "predictions", "neighbors"]


class FileEntry(TypedDict):
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Version:
    """One published version. It never changes."""

    url: str
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return self.manifest["version"]

    @property
    def counts(self) -> dict[str, Any]:
        return self.manifest["counts"]

    @property
    def has_whole_manifest(self) -> bool:
        """As far as can be told: those of format version 1 have no checksum."""
        return self.manifest["format_version"] == 1 or with_checksum(self.manifest) == self.manifest

    def files(self, prefix: str = "") -> list[FileEntry]:
        return [entry for entry in self.manifest["files"] if entry["path"].startswith(prefix)]

    def read(self, path: str) -> bytes:
        """A whole file, checked against the manifest."""
        entry = next(entry for entry in self.manifest["files"] if entry["path"] == path)
        try:
            data = storage.read_bytes(f"{self.url}/{path}")
        except FileNotFoundError:
            raise Damaged(f"{path} is missing from {storage.redact(self.url)}. {MEND}") from None
        if hashlib.sha256(data).hexdigest() != entry["sha256"]:
            raise Damaged(f"{path} in {storage.redact(self.url)} is damaged: its checksum differs. {MEND}")
        return data

    def problems(self) -> list[str]:
        """One line for each missing or damaged file."""
        return self._problems_in(self.files())

    def likely_problems(self) -> list[str]:
        """Those that one listing and a bounded read show, so that a nightly run can afford to ask.

        Sizes are compared for all files. Checksums are compared for those written after the manifest, and for a
        fresh draw of the rest, which is all of a small version.
        """
        present, suspects, budget = storage.files_under(self.url), [], SPOT_CHECK_BYTES
        published = present[MANIFEST].modified if MANIFEST in present else 0
        for entry in random.Random().sample(self.files(), len(self.files())):
            stat = present.get(entry["path"])
            if not stat or stat.size != entry["size"] or stat.modified > published or budget > 0:
                suspects.append(entry)
                budget -= entry["size"]
        return self._problems_in(suspects)

    def _problems_in(self, entries: list[FileEntry]) -> list[str]:
        with ThreadPoolExecutor(4) as pool:
            problems = [problem for problem in pool.map(self._problem, entries) if problem]
        return problems if self.has_whole_manifest else [*problems, f"{MANIFEST} is damaged"]

    def _problem(self, entry: FileEntry) -> str | None:
        digest, url = hashlib.sha256(), f"{self.url}/{entry['path']}"
        try:
            with storage.reaching(url), storage.open_read(url) as file:
                while block := file.read(16 << 20):
                    digest.update(block)
        except FileNotFoundError:
            return f"{entry['path']} is missing"
        return None if digest.hexdigest() == entry["sha256"] else f"{entry['path']} is damaged"


def with_checksum(manifest: dict[str, Any]) -> dict[str, Any]:
    rest = json.loads(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}))
    return rest | {"checksum": fingerprint(rest)}


def resolve(url: object, kind: Kind | None = None) -> Version:
    """The version at `url`: OUT/<version>, OUT, or (given `kind`) the OUT of a whole run."""
    base = url.url if isinstance(url, Version) else storage.absolute(str(url))
    shown = storage.redact(base)
    version = _version_at(base)
    if kind and (not version or base != version.url):
        # A run's folder may also hold a single stage's output. Of the two, the newer counts.
        found = [each for each in (version, _version_at(f"{base}/{kind}")) if each]
        version = max(found, key=lambda each: (each.manifest["kind"] == kind, each.name), default=None)
    if not version:
        raise UserError(f"no published {kind or 'output'} at {shown}")
    if kind and version.manifest["kind"] != kind:
        raise UserError(f"{shown} holds {version.manifest['kind']} output, where {kind} output is needed")
    return version


def read_version(folder: str) -> Version | None:
    """The version in `folder`; None if that has no manifest."""
    if (text := _read_if_present(f"{folder}/{MANIFEST}")) is None:
        return None
    shown = storage.redact(folder)
    try:
        manifest = json.loads(text)
        if "kind" in manifest and (found := manifest["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{shown} has format version {found}; upgrade subgcon to read it")
        is_whole = manifest.keys() >= {"kind", "version", "fingerprint", "inputs", "counts"} and all(
            entry.keys() >= {"path", "size", "sha256"} for entry in manifest["files"]
        )
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
        is_whole = False
    if not is_whole:
        raise Damaged(f"the manifest at {shown} is damaged, or is not subgcon's. {MEND}")
    return Version(folder, manifest)


def require_not_published(folder: str, flag: str) -> None:
    """Refuse a folder in a published version, since those never change."""
    parts = storage.absolute(folder).split("/")
    for end, part in enumerate(parts, 1):
        if VERSION_NAME.fullmatch(part) and storage.exists("/".join([*parts[:end], MANIFEST])):
            raise UserError(f"{flag} {storage.redact(folder)} is in a published version, which never changes")


def _version_at(folder: str) -> Version | None:
    tried = None
    # A version may be pruned between our reading its name and its manifest. LATEST has then moved.
    while (latest := _read_if_present(f"{folder}/LATEST")) not in (tried, None):
        name = (tried := latest or b"").decode(errors="replace").strip()
        if VERSION_NAME.fullmatch(name) and (version := read_version(f"{folder}/{name}")):
            return version
    return read_version(folder)


def _read_if_present(url: str) -> bytes | None:
    try:
        with storage.reaching(url, attempts=storage.FEW_S3_ATTEMPTS) as (fs, path):
            return fs.cat_file(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
