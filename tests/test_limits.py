"""Oversized input is refused, and long input streams, in a process with little memory."""

import gzip
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")

CAPPED_READER = """
import resource, sys
from tempflax.data.reader import Reader
from tempflax.errors import TempflaxError

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]) * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    print(sum(map(len, Reader(sys.argv[1]))), "rows")
except TempflaxError as error:
    print(error)
"""
RECORD = b'{"date": 2014, "text": "a", "extra": '


def read_capped(tmp_path, head, body, megabytes, tail=b"", memory=600):
    """Reads `head`, then `body` over and over, then `tail`. Gzip members repeat cheaply."""
    middle = gzip.compress(body * (2**20 // len(body)))
    path = tmp_path / "large.gz"
    path.write_bytes(gzip.compress(head) + middle * megabytes + gzip.compress(tail))
    command = [sys.executable, "-c", CAPPED_READER, path, str(memory)]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("head", "body", "refusal"),
    [
        (b"date,text\n2014,", b"a", "line 2: a record is longer"),
        (b'date,text\n2014,"', b"open quote\n", "line 2: a record is longer"),
        (b"date,text\n2014,", b'"a\n",', "line 2: a record is longer"),
        (RECORD + b"1}\n" + RECORD + b'"', b"a", "line 2: a record is longer"),
        (b"[" + RECORD + b'"', b"a", "line 1: a record is longer"),
        (RECORD + b"[", b"1234567,", "line 1: a record is longer"),
        (RECORD, b"[", "line 1: a record is nested too deeply"),
        (RECORD, b"1", "line 1: a number has thousands of digits"),
        (b"", b"\0", "--encoding"),
    ],
)
def test_an_endless_record_is_refused(tmp_path, head, body, refusal):
    assert refusal in read_capped(tmp_path, head, body, megabytes=4096)


def test_records_within_the_limits_are_read(tmp_path):
    assert read_capped(tmp_path, b"date,text\n2014,", b"a", 15) == "1 rows\n"
    deep = RECORD + b'{"a": ' * 499 + b"1" + b"}" * 500 + b"\n"
    assert read_capped(tmp_path, deep, b"\n", 0) == "1 rows\n"


@pytest.mark.parametrize(
    ("head", "record", "tail"),
    [
        (b"date,text\n", b"2014,%s\n", b""),
        (b"", b'{"date": 2014, "text": "%s"}\n', b""),
        (b"[", b'{"date": 2014, "text": "%s"},', b"{}]"),
        (b'{"data": [', b'{"date": 2014, "text": "%s"},', b'{}], "meta": {}}'),
    ],
)
def test_a_file_larger_than_memory_streams(tmp_path, head, record, tail):
    record %= b"a" * (2**12 - len(record) + 2)
    assert read_capped(tmp_path, head, record, 150, tail, memory=128) == f"{150 * 2**8} rows\n"


def test_archives_within_archives_are_refused(tmp_path):
    content = b"date,text\n2014,a\n"
    for _ in range(10):
        content = gzip.compress(content)
    assert "nested more than 4 deep" in read_capped(tmp_path, content, b"\n", 0)
