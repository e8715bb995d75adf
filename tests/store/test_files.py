"""Bytes to text, and compressed files that must not be unpacked."""

import bz2
import gzip
import lzma
import tracemalloc

import numpy as np
import pytest

from perfgate.model.errors import InputError
from perfgate.store.files import decode_text, read_bytes


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("rare", ["", "µ", "é", "€", "“Größe”"])
def test_text_reads_the_same_in_every_encoding(encoding, rare):
    for text in (f"skus: {rare}\n", "benchmark,round,s\n" + "a,0,1\n" * 50_000 + f"{rare},0,1\n"):
        assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, lambda blank: gzip.compress(blank, 1), lzma.compress, bz2.compress],
    ids=["gzip", "fast gzip", "xz", "bzip2"],
)
def test_megabytes_of_compressed_spaces_are_refused_before_they_fill_the_memory(tmp_path, compress):
    member = compress(b" " * 2**22)
    (tmp_path / "bomb").write_bytes(member * (3_000_000 // len(member)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="too repetitive"):
            read_bytes(tmp_path / "bomb")
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_a_large_file_of_real_numbers_is_read(tmp_path):
    times = np.random.default_rng(0).normal(1, 0.01, 50_000)
    rows = "".join(f"copy,0,{time:.4f}\n" for time in times).encode()
    (tmp_path / "large").write_bytes(gzip.compress(rows) * 120)
    assert len(read_bytes(tmp_path / "large")) == 120 * len(rows) > 2**26


@pytest.mark.parametrize("piece", [b"{},", b"[", b"\n", b"a,0,1\n", b"\0"])
def test_noise_at_the_start_does_not_excuse_a_repetitive_rest(tmp_path, piece):
    noise = gzip.compress(np.random.default_rng(0).bytes(3_000_000))
    (tmp_path / "bomb").write_bytes(noise + gzip.compress(piece * (2**22 // len(piece))) * 25)
    with pytest.raises(InputError, match="too repetitive"):
        read_bytes(tmp_path / "bomb")


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_million_equal_rows_are_read(tmp_path, compress):
    rows = b"copy,0,0.001\n" * 1_000_000
    (tmp_path / "equal").write_bytes(compress(rows))
    assert read_bytes(tmp_path / "equal") == rows
