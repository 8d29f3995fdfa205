import os

import pytest

from omnistage_runtime.engines.vllm.kv_transfer import buffers


def test_each_rank_gets_the_share_that_the_same_rank_wrote():
    pool = buffers.KvBufferPool(100)
    with pool.allocate(2, 5) as sent, pool.allocate(2, 5) as received:
        for address, share in zip(sent.addresses(), [b"first", b"other"], strict=True):
            assert not sent.is_full()
            with buffers.attach(address, "wb") as file:
                file.write(share)
        for piece in sent.pieces(2):
            assert not received.is_full()
            received.append(memoryview(piece))
        assert sent.is_full()
        assert received.is_full()
        with buffers.attach(received.addresses()[1], "rb") as file:
            assert file.read() == b"other"


@pytest.mark.parametrize("pieces", [[b"abc"], [b"ab", b"cd", b"e"], [b"a", b"bc", b"d"]])
def test_pieces_that_overrun_a_share_never_make_a_full_buffer(pieces):
    with buffers.KvBufferPool(100).allocate(2, 2) as buffer:
        for piece in pieces:
            buffer.append(memoryview(piece))
        assert not buffer.is_full()


def test_a_late_worker_leaves_alone_the_file_that_took_over_the_descriptor(tmp_path):
    (tmp_path / "other").write_text("kept")
    with (tmp_path / "other").open() as other:
        with buffers.KvBufferPool(100).allocate(1, 4) as buffer:
            (address,) = buffer.addresses()
        reused = os.dup2(other.fileno(), int(address[0].rpartition("/")[2]))
        with pytest.raises(FileNotFoundError, match="has been closed"):
            buffers.attach(address, "wb")
        os.close(reused)
    assert (tmp_path / "other").read_text() == "kept"


def test_memory_is_granted_in_order_and_never_past_the_limit():
    pool = buffers.KvBufferPool(10)
    with (
        pool.allocate(1, 11) as hopeless,
        pool.allocate(1, 6) as first,
        pool.allocate(2, 3) as large,
        pool.allocate(1, 2) as small,
        pool.allocate(1, 9) as leaving,
    ):

        def settled():
            return [each.granted_or_closed.is_set() for each in (hopeless, first, large, small)]

        assert (settled(), pool.used_bytes()) == ([False, True, False, False], 6)
        pool.release(leaving)
        pool.release(first)
        assert (settled(), pool.used_bytes()) == ([False, True, True, True], 8)
    assert pool.used_bytes() == 0
