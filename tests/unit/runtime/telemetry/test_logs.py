"""The request's id in every record, whoever's logger and handler it passes through."""

import asyncio
import logging

import pytest

from omnistage_runtime import current_request
from omnistage_runtime.telemetry import logs

logger = logging.getLogger("a.library")


@pytest.fixture(autouse=True)
def configured():
    factory = logging.getLogRecordFactory()
    logs.configure("%(message)s")
    yield
    logging.setLogRecordFactory(factory)


async def test_a_record_names_its_request_once_also_from_a_thread(caplog):
    with current_request.serving("abc123"):
        logger.warning("%d%% done", 50)
        logger.warning("Request %s failed", "abc123")
        await asyncio.to_thread(logger.warning, "in a thread")
    logger.warning("after")
    assert caplog.messages == ["[abc123] 50% done", "Request abc123 failed", "[abc123] in a thread", "after"]


async def test_a_task_that_outlives_the_request_that_began_it_does_not_log_in_its_name(caplog):
    async def read_connection():
        logger.warning("lost")

    with current_request.serving("abc123"):
        task = asyncio.create_task(read_connection())
    await task
    assert caplog.messages == ["lost"]
