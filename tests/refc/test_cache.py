import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import refc
from refc.cache import cached, digest, lookup, store

KEY, CODE = digest("a kernel"), b"its code" * 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REFC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def assert_heals():
    assert lookup(KEY) is None
    assert cached(KEY, lambda: CODE) == CODE
    assert lookup(KEY) == CODE


def test_every_truncation_and_altered_byte_is_detected_and_healed(folder):
    assert_heals()
    entry = (folder / KEY).read_bytes()
    for n in range(len(entry)):
        for damaged in (entry[:n], entry[:n] + bytes([entry[n] ^ 1]) + entry[n + 1 :]):
            (folder / KEY).write_bytes(damaged)
            assert_heals()


def test_one_entry_cannot_stand_in_for_another(folder):
    store(digest("another"), b"other code")
    (folder / digest("another")).rename(folder / KEY)
    assert_heals()


def test_a_pipe_or_a_link_in_an_entrys_place_is_replaced_and_not_followed(folder, tmp_path):
    folder.mkdir()
    os.mkfifo(folder / KEY)
    assert_heals()
    (folder / KEY).unlink()
    (notes := tmp_path / "notes").write_text("mine")
    (folder / KEY).symlink_to(notes)
    assert_heals()
    assert notes.read_text() == "mine"


def test_it_is_private_and_runs_nothing_that_another_user_could_have_written(folder, monkeypatch):
    store(KEY, CODE)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, folder / KEY)] == [0o700, 0o600]
    (folder / KEY).chmod(0o660)
    assert_heals()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert lookup(KEY) is None


def test_it_stays_in_its_bound_and_keeps_what_is_used_and_what_is_not_its_own(folder, monkeypatch):
    monkeypatch.setenv("REFC_CACHE_MEGABYTES", "1")
    store(KEY, CODE)
    (folder / "notes").write_text("mine")
    os.utime(folder / "notes", (0, 0))
    for n in range(60):
        store(digest(str(n)), bytes(50_000))
        os.utime(folder / digest(str(n)), (n + 1, n + 1))
        assert lookup(KEY) == CODE
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert (folder / "notes").exists()
    assert lookup(digest("59")) and not lookup(digest("0"))
    monkeypatch.setenv("REFC_CACHE_MEGABYTES", "1G")
    with pytest.raises(refc.Error, match="REFC_CACHE_MEGABYTES is a whole number, not '1G'"):
        store(KEY, CODE)


def test_writers_readers_and_pruning_at_once_never_mix_entries(folder, monkeypatch):
    monkeypatch.setenv("REFC_CACHE_MEGABYTES", "1")

    def is_right(n):
        code = bytes([n % 16]) * 100_000
        return cached(digest(str(n % 16)), lambda: code) == code

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(300)))
    assert not list(folder.glob("*.partial"))


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        code = cached(KEY, lambda: CODE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == CODE
    assert not list(folder.iterdir())


def test_a_read_only_folder_still_serves_and_an_impossible_one_is_only_slower(folder, monkeypatch):
    store(KEY, CODE)
    folder.chmod(0o500)
    assert lookup(KEY) == CODE
    assert cached(digest("new"), lambda: b"new") == b"new"
    monkeypatch.setenv("REFC_CACHE_DIR", str(folder / KEY / "inside a file"))
    assert cached(KEY, lambda: CODE) == CODE
