import json

import pytest

from subgcon.errors import UserError
from subgcon.store import output, storage
from subgcon.store.publishing import Contents, publish
from subgcon.store.versions import resolve


def put(out, text, *, before_return=lambda draft: None, **options):
    def build(draft):
        entry = draft.once("file", lambda: draft.stage("data/file", text.encode()))
        before_return(draft)
        return Contents([entry], {"counts": {}})

    return publish(out, "model", settings={"text": text}, inputs={}, build=build, **options)


def fail(draft):
    raise RuntimeError("interrupted")


def test_the_same_work_is_done_once(store):
    first = put(store, "a")
    assert put(store, "a", before_return=fail) == first == resolve(store) == resolve(first.url)
    assert storage.names(store) == [first.name, "LATEST"]


def test_an_interrupted_writer_leaves_the_old_version_and_its_work_is_reused(store):
    put(store, "a")
    with pytest.raises(RuntimeError):
        put(store, "b", before_return=fail)
    assert resolve(store).read("data/file") == b"a"

    def build(draft):
        return Contents([draft.once("file", lambda: fail(draft))], {"counts": {}})

    publish(store, "model", settings={"text": "b"}, inputs={}, build=build)
    assert resolve(store).read("data/file") == b"b"


def test_a_run_killed_before_latest_is_completed_by_the_next(store):
    old, new = put(store, "a"), put(store, "b")
    storage.write_bytes(f"{store}/LATEST", f"{old.name}\n".encode())
    put(store, "b", before_return=fail)
    assert resolve(store) == new


def test_overlapping_runs_of_the_same_work_agree(store):
    outer = put(store, "a", before_return=lambda draft: put(store, "a"))
    assert outer == resolve(store)
    assert outer.problems() == []
    assert storage.names(store) == [outer.name, "LATEST"]


def test_a_slow_run_does_not_displace_a_later_one(store):
    slow = put(store, "old", before_return=lambda draft: put(store, "new"))
    assert resolve(store).read("data/file") == b"new"
    assert slow.read("data/file") == b"old"


def test_only_keep_deletes_versions(store):
    storage.write_bytes(f"{store}/notes/mine.txt", b"mine")
    versions = [put(store, text) for text in "abc"]
    assert all(not version.problems() for version in versions)
    newest = put(store, "d", keep=2)
    assert storage.names(store) == [versions[2].name, newest.name, "LATEST", "notes"]


def test_abandoned_drafts_are_removed_once_old(store, monkeypatch):
    with pytest.raises(RuntimeError):
        put(store, "a", before_return=fail)
    put(store, "b")
    assert "_work" in storage.names(store)
    monkeypatch.setattr(output, "ABANDONED_AFTER_SECONDS", -5)
    put(store, "b")
    assert "_work" not in storage.names(store)


def test_an_empty_folder_in_a_bucket_does_not_stop_the_tidying(bucket):
    fs, path = storage.filesystem(bucket)
    fs.call_s3("put_object", Bucket=path, Key="_work/earlier/files/")
    assert put(bucket, "a").read("data/file") == b"a"


def test_damage_is_found(store):
    version = put(store, "a")
    storage.write_bytes(f"{version.url}/data/file", b"b")
    assert version.problems() == ["data/file is damaged"]
    with pytest.raises(UserError, match="damaged"):
        version.read("data/file")
    storage.remove_files(version.url, ["data/file"])
    assert version.problems() == ["data/file is missing"]


def test_other_kinds_and_newer_formats_are_refused(tmp_path):
    version = put(str(tmp_path), "a")
    with pytest.raises(UserError, match="holds model"):
        resolve(tmp_path, "graph")
    storage.write_bytes(f"{version.url}/manifest.json", json.dumps(version.manifest | {"format_version": 99}).encode())
    with pytest.raises(UserError, match="upgrade"):
        resolve(tmp_path)


def test_a_missing_bucket_is_refused_before_any_work():
    with pytest.raises(UserError, match="cannot write to s3://no-such-bucket"):
        put("s3://no-such-bucket/out", "a", before_return=fail)


def test_a_store_that_fails_three_times_running_is_not_called_unwritable(bucket, s3_server, monkeypatch):
    enough = s3_server.num_failed + 3

    def fail_at_first(method, path):
        s3_server.failure_rate = float(s3_server.num_failed < enough)

    monkeypatch.setattr(s3_server, "failure_rate", 1.0)
    monkeypatch.setattr(s3_server, "before_request", fail_at_first)
    storage.check_writable(bucket)
    assert s3_server.num_failed == enough and not storage.files_under(bucket)


def test_failing_requests_are_retried(bucket, s3_server, monkeypatch):
    monkeypatch.setattr(s3_server, "failure_rate", 0.1)
    before = s3_server.num_failed
    for text in "abcde":
        assert put(bucket, text).read("data/file") == text.encode()
    assert s3_server.num_failed > before
