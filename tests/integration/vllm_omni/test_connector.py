"""Omnistage's connector under vLLM-Omni's own classes."""

import pytest

from hack import paths
from tests.support.vllm_omni import inside

pytestmark = [pytest.mark.upstream, pytest.mark.processes]


def test_it_carries_every_kind_of_edge():
    inside.run("connector", inside.environment())


@pytest.mark.slow
def test_it_carries_every_kind_of_edge_on_the_next_release():
    inside.run("connector", inside.environment(paths.VLLM_OMNI_NEXT))
