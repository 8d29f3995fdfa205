"""Engines that only their launcher can deal with."""

import os
import threading
from pathlib import Path

from omnistage_api import wiring
from omnistage_runtime import threads
from tests.doubles import engines


class Stuck(engines.Echo):
    """At the word "stick" it waits for a thread that never returns. It cannot be closed."""

    async def reach(self, word):
        if word == "stick":
            await threads.run_to_completion(threading.Event().wait)
        await super().reach(word)

    def close(self):
        threading.Event().wait()


class Indiscreet(engines.Echo):
    def __init__(self, context):
        said = f"{os.environ['HF_TOKEN']} {os.environ['MY_PASSWORD']} {Path(wiring.TOKEN_FILE).read_text()}"
        context.report(said)
        raise RuntimeError(said)
