"""The builder and `tfds:` sources. Downloads come from a server on the loopback interface."""

import functools
import hashlib
import http.server
import json
import socket
import sys
import threading
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tempflax.data import longeval
from tempflax.data.reader import Reader
from tempflax.data.sources import fingerprint
from tempflax.errors import TempflaxError


def tweets(year, count=2, **fields):
    created_at = f"Tue Mar 25 08:15:00 +0000 {year}"
    return [{"pp_text": f"café {i}", "created_at": created_at, **fields} for i in range(count)]


TRAIN = json.dumps(tweets(2014, 30, distant_label="positive"))
ARCHIVES = {
    "train": {"Data/train.json": TRAIN},
    "practice": {
        f"Data/interim_eval_{year}.json": json.dumps(tweets(year, distant_label="negative"))
        for year in (2016, 2018)
    },
    "test": {"__MACOSX/test-gold/._interim_test_2016.json": "\0"}
    | {
        f"test-gold/interim_test_{year}.json": json.dumps(
            tweets(year, label="positive", distant_label="negative")
        )
        for year in (2016, 2018, 2021)
    },
    "unlabelled": {"sample-10k-monthly-120k-yearly.jl": "\n".join(map(json.dumps, tweets(2020)))},
}


def read(source):
    (rows,) = Reader(source)
    return rows


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A fresh TFDS folder, and no way to any other machine."""
    # TFDS reads TFDS_DATA_DIR once, on import.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / ".tfds"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv(longeval.MANUAL_DIR_VARIABLE, raising=False)
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def requested(tmp_path, monkeypatch):
    """Serves stand-ins for the official archives, and lists the paths that were asked for."""
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name, files in ARCHIVES.items():
            with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
                for member, content in files.items():
                    archive.writestr(member, content)
            checksums = dict.fromkeys(longeval.SPLITS[name].files)
            if name == "train":
                checksums["train.json"] = hashlib.sha256(TRAIN.encode()).hexdigest()
            url = f"http://127.0.0.1:{server.server_port}/{name}.zip"
            monkeypatch.setitem(longeval.SPLITS, name, longeval.Split(url, checksums))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield paths
        server.shutdown()


def test_a_split_downloads_only_its_own_archive_and_only_once(requested, capsys):
    assert fingerprint("tfds:longeval/train") != fingerprint("tfds:longeval/test")
    assert requested == []
    rows = read("tfds:longeval/train")
    assert rows.texts == [f"café {i}" for i in range(30)]
    assert (set(rows.years), set(rows.labels)) == ({2014}, {"positive"})
    assert read("tfds:longeval/train[:3]").texts == rows.texts[:3]
    assert requested == ["/train.zip"]
    assert capsys.readouterr().out == ""
    assert "tensorflow" not in sys.modules


def test_the_default_config_has_every_split(requested):
    assert read("tfds:longeval/all/practice").years.tolist() == [2016, 2016, 2018, 2018]
    test = read("tfds:longeval/all/test")
    assert test.years.tolist() == [2016, 2016, 2018, 2018, 2021, 2021]
    assert set(test.labels) == {"positive"}
    assert read("tfds:longeval/all/unlabelled").labels == [None, None]


def test_a_bad_download_points_to_the_manual_folder_and_is_tried_again(requested, tmp_path):
    served = tmp_path / "train.zip"
    good = served.read_bytes()
    served.unlink()
    with pytest.raises(TempflaxError, match=r"404.*TEMPFLAX_MANUAL_DIR"):
        read("tfds:longeval/train")
    served.write_text("<html>Quota exceeded</html>")
    with pytest.raises(TempflaxError, match="does not hold the expected files"):
        read("tfds:longeval/train")
    with zipfile.ZipFile(served, "w") as archive:
        archive.writestr("train.json", TRAIN.replace("positive", "negative"))
    with pytest.raises(TempflaxError, match="wrong checksum"):
        read("tfds:longeval/train")
    served.write_bytes(good)
    assert len(read("tfds:longeval/train")) == 30


def test_the_manual_folder_takes_archives_and_loose_files(requested, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(longeval.MANUAL_DIR_VARIABLE, str(tmp_path))
    (tmp_path / "train.json").write_text(json.dumps(tweets(2015, distant_label="negative")))
    assert len(read("tfds:longeval/test")) == 6
    assert read("tfds:longeval/train").years.tolist() == [2015, 2015]
    assert "not the published file" in caplog.text
    assert requested == []


def test_the_checksums_are_those_of_the_real_files(shared_data):
    for name in ("train", "practice"):
        for pattern, checksum in longeval.SPLITS[name].files.items():
            (path,) = (shared_data / "longeval").glob(pattern)
            assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum


class ShopReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        data = {
            "body": tfds.features.Text(),
            "review_date": tfds.features.Text(),
            "stars": np.int32,
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict({"data": data})
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"data": {"body": "fits well", "review_date": "2015-08-31", "stars": 5}}


def test_any_dataset_with_a_text_and_a_date():
    rows = read("tfds:shop_reviews/train")
    assert (rows.texts, rows.years.tolist(), rows.labels) == (["fits well"], [2015], ["5"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("tfds:longeval", "NAME/SPLIT"),
        ("tfds:longeval/dev", "train, practice"),
        ("tfds:shop_reviews/dev", "train"),
        ("tfds:no_such_set/train", "no such dataset"),
    ],
)
def test_a_wrong_name_is_explained(source, cause):
    with pytest.raises(TempflaxError, match=cause):
        read(source)
