"""Connections that run out of memory, in a process with its own mount namespace and a tiny /dev/shm."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hack import paths
from omnistage_api.contract import native_connectors
from omnistage_runtime import memfd
from omnistage_runtime.connectors import handshake
from omnistage_runtime.errors import RequestError
from tests.support.connectors import edges

FILLER = Path("/dev/shm/filler")
PRIVATE = [
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs -o size=2m x /dev/shm && "$@"',
    "-",
]


async def main(token_file):
    membership = handshake.Membership("r1", token_file)
    async with edges.Edge(
        membership, edges.connector_named(native_connectors.SHARED_MEMORY)
    ).listening() as edge:
        connection = await edge.dial()

        async def carry(request, size):
            inbox = edge.inbox(request)
            try:
                await edges.send(connection, request, [edges.filled(size)])
            except RequestError as error:
                print(error.message)
                return
            (chunk,) = await edges.collect(inbox)
            print(int(chunk.tensors["x"].sum()) == size)

        await carry("a", 8 << 20)
        await asyncio.to_thread(FILLER.unlink)
        # Segments then come from the small tmpfs, which runs out as memory does under strict overcommit.
        memfd.create = lambda *_: os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR)
        memfd.forbid_shrinking = lambda _: None
        await carry("b", 1 << 20)
        await carry("c", 3 << 20)
        await carry("d", 100)


@pytest.mark.processes
def test_a_full_dev_shm_is_no_matter_and_a_segment_with_no_pages_fails_its_own_request(membership):
    if subprocess.run([*PRIVATE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    command = [
        *PRIVATE,
        sys.executable,
        "-m",
        "tests.unit.runtime.connectors.test_full_memory",
        membership.token_file,
    ]
    done = subprocess.run(command, cwd=paths.ROOT, capture_output=True, text=True, timeout=60)
    refusal = "A chunk cannot be sent: [Errno 12] There is no shared memory left."
    assert (done.returncode, done.stdout.splitlines()) == (0, ["True", "True", refusal, "True"]), done.stderr


if __name__ == "__main__":
    with contextlib.suppress(OSError):
        FILLER.write_bytes(bytes(4 << 20))
    asyncio.run(main(Path(sys.argv[1])))
