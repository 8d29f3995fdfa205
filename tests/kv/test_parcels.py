import os

import pytest

from omnistage_runtime.engines.kv import parcels


def test_each_rank_gets_the_share_that_the_same_rank_wrote():
    store = parcels.Store(100)
    with store.parcel(2, 5) as sent, store.parcel(2, 5) as received:
        for address, share in zip(sent.addresses(), [b"first", b"other"], strict=True):
            assert not sent.is_full()
            with parcels.attach(address, "wb") as file:
                file.write(share)
        for piece in sent.pieces(2):
            assert not received.is_full()
            received.append(memoryview(piece))
        assert sent.is_full()
        assert received.is_full()
        with parcels.attach(received.addresses()[1], "rb") as file:
            assert file.read() == b"other"


@pytest.mark.parametrize("pieces", [[b"abc"], [b"ab", b"cd", b"e"], [b"a", b"bc", b"d"]])
def test_pieces_that_overrun_a_share_never_make_a_full_parcel(pieces):
    with parcels.Store(100).parcel(2, 2) as parcel:
        for piece in pieces:
            parcel.append(memoryview(piece))
        assert not parcel.is_full()


def test_a_late_worker_leaves_alone_the_file_that_took_over_the_descriptor(tmp_path):
    (tmp_path / "other").write_text("kept")
    with (tmp_path / "other").open() as other:
        with parcels.Store(100).parcel(1, 4) as parcel:
            (address,) = parcel.addresses()
        reused = os.dup2(other.fileno(), int(address[0].rpartition("/")[2]))
        with pytest.raises(FileNotFoundError, match="has been closed"):
            parcels.attach(address, "wb")
        os.close(reused)
    assert (tmp_path / "other").read_text() == "kept"


def test_room_is_given_in_turn_and_never_past_the_limit():
    store = parcels.Store(10)
    with (
        store.parcel(1, 11) as hopeless,
        store.parcel(1, 6) as first,
        store.parcel(2, 3) as large,
        store.parcel(1, 2) as small,
        store.parcel(1, 9) as leaving,
    ):

        def settled():
            return [each.settled.is_set() for each in (hopeless, first, large, small)]

        assert (settled(), store.used()) == ([False, True, False, False], 6)
        store.release(leaving)
        store.release(first)
        assert (settled(), store.used()) == ([False, True, True, True], 8)
    assert store.used() == 0
