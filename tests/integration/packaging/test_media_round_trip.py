"""Media through the `omnistage` beside pytest. `make test-newest` runs this on the wheel."""

import sys
from pathlib import Path

import pytest

from tests.integration.packaging import round_trip


@pytest.mark.processes
def test_the_audio_and_video_that_it_writes_are_read_back_whole(tmp_path):
    round_trip.check(Path(sys.executable).with_name("omnistage"), tmp_path)
