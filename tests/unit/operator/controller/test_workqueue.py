"""The work queue's order, delays and guarantees, on virtual time."""

import asyncio

import pytest

from omnistage_operator.controller.workqueue import WorkQueue
from tests.support.operator import virtual_time

FIRST, SECOND = ("default", "first"), ("default", "second")


def test_a_key_is_handed_out_once_at_the_earliest_time_that_was_asked_for():
    async def scenario():
        queue = WorkQueue()
        for key, delay in ((FIRST, 60), (SECOND, 7), (FIRST, 5), (FIRST, 30)):
            queue.add(key, delay)
        assert queue.depth == 0
        assert (await queue.get(), virtual_time.now()) == (FIRST, 5)
        assert (await queue.get(), virtual_time.now()) == (SECOND, 7)
        assert (FIRST in queue, queue.depth) == (False, 2)

    virtual_time.run(scenario())


def test_a_key_that_is_added_while_it_is_processed_waits_for_that_and_blocks_no_other():
    async def scenario():
        queue = WorkQueue()
        queue.add(FIRST)
        await queue.get()
        queue.add(FIRST)
        queue.add(SECOND, 1)
        assert await queue.get() == SECOND
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queue.get(), 100)
        queue.done(FIRST)
        assert await queue.get() == FIRST

    virtual_time.run(scenario())


def test_resyncs_come_one_at_a_time_and_after_other_keys_but_a_blocked_one_stops_none():
    async def scenario():
        queue = WorkQueue()
        resyncs = [("default", f"resync-{index}") for index in range(3)]
        for key in resyncs:
            queue.add_resync(key, earliest=10, latest=100)
        queue.add(FIRST, 11)
        await asyncio.sleep(12)
        assert await queue.get() == FIRST
        queue.done(FIRST)
        assert (await queue.get(), virtual_time.now()) == (resyncs[0], 12)
        queue.done(resyncs[0])
        assert (await queue.get(), virtual_time.now()) == (resyncs[1], 12)
        assert (await queue.get(), virtual_time.now()) == (resyncs[2], 13)

    virtual_time.run(scenario())


def test_a_resync_is_not_put_off_for_ever_by_a_busy_queue():
    async def scenario():
        queue = WorkQueue()
        queue.add_resync(SECOND, earliest=10, latest=20)
        queue.add(FIRST)
        while await queue.get() == FIRST:
            await asyncio.sleep(0.75)
            queue.add(FIRST)
            queue.done(FIRST)
        assert 20 <= virtual_time.now() < 22

    virtual_time.run(scenario())
