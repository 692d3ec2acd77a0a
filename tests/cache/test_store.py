import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from polyacc.cache import identity, store
from polyacc.cli import main

A, B = "a" * 64, "b" * 64


def test_entries_are_private(folder):
    store.write(A, b"code")
    assert store.read(A) == b"code" and store.read(B) is None
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_an_entry_that_is_not_as_it_was_written_is_a_miss(folder):
    store.write(A, b"code")
    path = folder / f"{A}.polyacc"
    sound = path.read_bytes()
    for contents in (
        b"",
        sound[:-1],
        sound + b"\0",
        sound[:-1] + b"?",
        sound.replace(b"cache 1", b"cache 2"),
    ):
        path.write_bytes(contents)
        assert store.read(A) is None
    path.write_bytes(sound)
    path.rename(folder / f"{B}.polyacc")
    os.mkfifo(path)
    assert store.read(A) is store.read(B) is None


def test_what_others_can_write_is_refused(folder, caplog, capsys):
    store.write(A, b"code")
    (folder / f"{A}.polyacc").chmod(0o666)
    assert store.read(A) is None
    store.write(A, b"code")
    folder.chmod(0o777)
    store.write(B, b"more")
    assert store.read(A) is None and len(store.entries()) == 1
    assert len(caplog.messages) == 1 and "other users can write to it" in caplog.text
    assert main(["cache", "info"]) == 0 and "not used, because" in capsys.readouterr().out


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing_and_loses_nothing(folder, monkeypatch, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    store.write(A, b"old")
    monkeypatch.setattr(Path, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    store.write(A, b"new")
    assert store.read(A) == b"old" and len(list(folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made_does_no_harm(folder):
    folder.write_text("a file")
    store.write(A, b"code")
    assert store.read(A) is None and folder.read_text() == "a file"


def test_a_user_without_a_home_has_no_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("POLYACC_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("~/.cache", name))
    monkeypatch.chdir(tmp_path)
    store.write(A, b"code")
    assert store.read(A) is None and not list(tmp_path.iterdir())


def test_readers_see_only_whole_entries():
    versions = [bytes([n]) + os.urandom(20_000) for n in range(4)]

    def contend(version):
        for _ in range(20):
            store.write(A, version)
            assert store.read(A) in versions

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(contend, versions))


def test_the_least_recently_used_make_room(folder, monkeypatch):
    monkeypatch.setenv("POLYACC_CACHE_MB", "1")
    keys = [f"{number:064x}" for number in range(20)]
    for age, key in enumerate(keys):
        store.write(key, os.urandom(100_000))
        os.utime(folder / f"{key}.polyacc", (age, age))
        assert store.read(keys[0])
        assert sum(entry.size for entry in store.entries()) <= 1 << 20
    assert store.read(keys[1]) is None and store.read(keys[-1])
    store.write(A, os.urandom(2 << 20))
    assert store.read(A) is None and store.read(keys[0])
    monkeypatch.setenv("POLYACC_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="POLYACC_CACHE_MB must be a whole number"):
        store.write(A, b"")


def test_clear_removes_only_entries(folder, capsys):
    assert main(["cache", "clear"]) == 0 and "removed 0 entries" in capsys.readouterr().out
    store.write(A, b"code")
    (folder / "tuning").mkdir()
    kept = [folder / "notes.polyacc", folder / A, folder / "tuning" / "f.json"]
    for path in kept:
        path.write_text("mine")
    assert (
        main(["cache", "info"]) == 0 and f"{folder}\nstate   on\nholds   1 entry" in capsys.readouterr().out
    )
    assert main(["cache", "clear"]) == 0 and "removed 1 entry" in capsys.readouterr().out
    assert store.read(A) is None and all(path.exists() for path in kept)


def test_an_edit_to_polyacc_makes_it_another_compiler(tmp_path, monkeypatch):
    source = tmp_path / "package" / "runtime" / "pool.ll"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(identity, "_PACKAGE", str(tmp_path / "package"))
    monkeypatch.setattr(identity, "_identity", identity._identity.__wrapped__)
    found = []
    for text in ("one", "two", "one"):
        source.write_text(text)
        monkeypatch.setattr(identity, "IMPORTED_AT_NS", source.stat().st_ctime_ns)
        found.append(identity.compiler_identity())
    assert found[0] == found[2] != found[1]
    monkeypatch.setattr(identity, "IMPORTED_AT_NS", source.stat().st_ctime_ns - 1)
    assert identity.compiler_identity(recheck=True) is None
