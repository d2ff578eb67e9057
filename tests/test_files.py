import os

import pytest

from tempflax.errors import TempflaxError
from tempflax.files import atomic_write, read_json, write_json


def test_a_file_appears_only_when_whole(tmp_path):
    with atomic_write(tmp_path / "notes.txt") as file:
        file.write("café")
        (temporary,) = tmp_path.iterdir()
        assert temporary.name.startswith(".")
        assert temporary.suffix == ".tmp"
    assert os.listdir(tmp_path) == ["notes.txt"]
    assert (tmp_path / "notes.txt").read_bytes() == "café".encode()


def test_a_failure_keeps_the_old_file(tmp_path):
    write_json(tmp_path / "results.json", {"f1": 0.7})
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "results.json", "wb") as file:
        file.write(b"{")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["results.json"]
    assert read_json(tmp_path / "results.json") == {"f1": 0.7}


def test_permissions_are_those_of_any_new_file(tmp_path):
    (tmp_path / "plain").touch()
    write_json(tmp_path / "atomic", [])
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_damaged_json_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"seed": ')
    with pytest.raises(TempflaxError, match=r"config\.json"):
        read_json(tmp_path / "config.json")
