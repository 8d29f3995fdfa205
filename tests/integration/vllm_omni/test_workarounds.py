"""The workarounds for upstream's own network connectors, on real NIXL and Mooncake over TCP."""

import pytest

from hack import paths
from tests.support.vllm_omni import inside

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]


@pytest.mark.parametrize("release", [paths.VLLM_OMNI, paths.VLLM_OMNI_NEXT], ids=["this", "next"])
def test_each_workaround_fixes_a_bug_that_is_there_without_it(release):
    inside.run("workarounds", inside.environment(release, paths.CONNECTORS))
