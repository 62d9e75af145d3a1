"""Replacing a set of files in a folder."""

import os
import shutil
import signal
import weakref

import pytest

from wholepart import InputError
from wholepart.data.scene_file import write_scene_file
from wholepart.files import Inputs
from wholepart.folders import ResultFolder, files_in, locked


def listed(index):
    names = index.read_text().split()
    return names if "index" in names else []


def write(folder, text, *names, **options):
    with ResultFolder(folder, "index", listed, **options).replacing() as empty:
        for name in names:
            (empty / name).parent.mkdir(exist_ok=True)
            (empty / name).write_text(text)
        (empty / "index").write_text(" ".join(["index", *names]))


def contents(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "out", "old", "a", "inner/b")
    (tmp_path / "out/notes").write_text("mine")
    return tmp_path / "out"


def test_force_replaces_the_earlier_result_and_nothing_else(folder):
    with pytest.raises(InputError, match="pass --force"):
        write(folder, "new", "c")
    write(folder, "new", "a", "c", force=True)
    assert contents(folder) == {"a": "new", "c": "new", "index": "index a c", "notes": "mine"}
    assert sorted(os.listdir(folder)) == ["a", "c", "index", "notes"]


@pytest.mark.parametrize(
    ("names", "message"), [(["a", "notes"], "no part of an earlier result"), (["notes/c"], "is not a folder")]
)
def test_a_file_of_the_users_is_never_replaced(folder, names, message):
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        write(folder, "new", *names, force=True)
    assert contents(folder) == before


def test_another_programs_index_is_never_replaced(tmp_path):
    (tmp_path / "index").write_text("something else")
    with pytest.raises(InputError, match="no part of an earlier result"):
        write(tmp_path, "new", "a", force=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_kept_under_any_name(folder, tmp_path, link):
    link(folder / "inner/b", tmp_path / "input")
    with pytest.raises(InputError, match="is the input itself"):
        write(folder, "new", "a", force=True, inputs=Inputs([tmp_path / "input"]))
    assert (tmp_path / "input").read_text() == "old"


@pytest.mark.parametrize("moves", range(6))
def test_an_interruption_at_any_move_leaves_the_earlier_result(folder, monkeypatch, moves):
    before, move, calls = contents(folder), shutil.move, []

    def interrupted(*paths):
        move(*paths)
        calls.append(paths)
        if len(calls) == moves + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(folder, "new", "a", "c", force=True)
    assert contents(folder) == before


def test_the_second_writer_is_refused_and_the_first_is_not_disturbed(tmp_path):
    with ResultFolder(tmp_path, "index", listed).replacing() as empty:
        (empty / "index").write_text("index")
        for _ in range(2):
            with pytest.raises(InputError, match="another job is writing"):
                write(tmp_path, "second", "a", force=True)
    assert contents(tmp_path) == {"index": "index"}


def test_a_job_that_writes_nothing_leaves_no_folder(tmp_path):
    with locked(tmp_path / "new/deeper"):
        assert (tmp_path / "new/deeper").is_dir()
    assert not os.listdir(tmp_path)


def test_an_interrupt_that_python_drops_still_leaves_the_earlier_file(arrays, tmp_path):
    def batches():
        # As when Ctrl-C comes during one of h5py's callbacks.
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        yield arrays

    (path := tmp_path / "scenes.h5").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt):
        write_scene_file(path, batches(), 6, 4)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"earlier")]
