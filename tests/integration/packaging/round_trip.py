"""Has an installed `omnistage run` write each kind of media file, and read it back."""

import contextlib
import json
import re

import httpx

from hack import paths
from tests.doubles import pictures
from tests.integration.packaging import installs
from tests.support.runtime import fake_pipelines

FORMATS = ("aac", "flac", "mp3", "opus", "wav")
# The double speaks each word for a tenth of a second.
TWENTY_WORDS = "word " * 20


def check(program, folder):
    with _serving(program, folder, pictures.manifest("video")) as http:
        form = {"model": "doubles", "prompt": "waves", "seconds": "2"}
        files = {"mp4": http.post("/v1/videos/sync", data=form).raise_for_status().content}

    with _serving(program, folder, fake_pipelines.manifest()) as http:
        for format in FORMATS:
            body = {"model": "doubles", "voice": "alloy", "input": TWENTY_WORDS, "response_format": format}
            files[format] = http.post("/v1/audio/speech", json=body).raise_for_status().content
        for format, data in files.items():
            response = http.post("/v1/audio/transcriptions", data={"model": "doubles"}, files={"file": data})
            # Some codecs pad the audio to a whole frame.
            assert response.json().get("text") in ("2.0 seconds", "2.1 seconds"), (format, response.text)


@contextlib.contextmanager
def _serving(program, folder, manifest):
    (folder / "manifest.json").write_text(json.dumps(manifest))
    arguments = ("run", "-f", "manifest.json", "--port=0")
    # The checkout's root has the engine doubles, and none of Omnistage's packages.
    with installs.running(program, folder, *arguments, PYTHONPATH=str(paths.ROOT)) as until:
        url = until(lambda output: re.search(r"Serving the model .* at (\S+)/v1\n", output))[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            yield http
