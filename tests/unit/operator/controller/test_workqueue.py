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
