import pytest
import pytest_asyncio

from tests.support.kv_transfer import pair as pairs


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def started():
    """Chunked prefill in the sender, and so little cache in the receiver that it has to preempt."""
    both = {"tool_call_parser": "hermes", "structured_outputs_config": {"disable_any_whitespace": True}}
    changes = both | {"max_num_batched_tokens": 96}, both | {"kv_cache_memory_bytes": 54 << 20}
    with pairs.started(*changes) as pair:
        pair.before_warm_up = pairs.page()
        await pair.warm_up()
        pair.after_warm_up = pairs.page()
        yield pair


@pytest.fixture
def pair(started):
    yield started
    started.configure()
    assert (pairs.open_buffers(), pairs.count("omnistage_kv_waiting_bytes")) == (0, 0)
