"""An open audio encoder takes no more than the memory budget counts for it, however large its chunks are."""

import subprocess
import sys

import pytest

from omnistage_runtime.gateway.native import audio

# A new process, so that no memory that other tests freed can hide the growth.
MEASURE = """
import re, sys, numpy as np
from omnistage_runtime import chunks
from omnistage_runtime.gateway.native import audio

def resident():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

chunk = chunks.audio(np.zeros(8 * 22_050), 22_050)
encoders = [audio.AudioEncoder(sys.argv[1]) for _ in range(6)]
encoders[0].add(chunk)
before = resident()
for encoder in encoders[1:]:
    encoder.add(chunk)
print((resident() - before) // 5)
"""


@pytest.mark.processes
@pytest.mark.parametrize("format", ["pcm", "mp3", "opus", "aac", "flac"])
def test_an_encoder_keeps_no_copies_of_a_large_chunk(format):
    taken = int(subprocess.check_output([sys.executable, "-c", MEASURE, format]))
    assert taken <= audio.FORMATS[format].memory_bytes
