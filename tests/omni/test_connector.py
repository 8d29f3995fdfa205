"""Omnistage's connector under vLLM-Omni's own classes."""

import pytest

from tests.omni import inside, upstream

pytestmark = [pytest.mark.upstream, pytest.mark.processes]


def test_it_carries_every_kind_of_edge():
    inside.run("connector", upstream.environment())
