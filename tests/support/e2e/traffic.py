"""Clients that stream without a pause, never retry, and compare each response with an undisturbed one."""

import base64
import contextlib
import itertools
import json
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import httpx
import numpy as np

HANG_SECONDS = 60
MAX_REQUESTS = 2000
TOLERANCE = 1e-4

FAULTS = FAILED, CUT, WRONG, HUNG = "failed", "cut", "short or wrong", "hung"
COMPLETE = "complete"


@dataclass
class Response:
    """What a client received for one request. `error` is None if the transfer ended normally."""

    started: float = field(default_factory=time.monotonic)
    ended: float = 0
    status: int | None = None
    retry_after: str | None = None
    text: str = ""
    pcm: bytearray = field(default_factory=bytearray)
    arrivals: list = field(default_factory=list)
    """The arrival time of each audio chunk, and the number of bytes before it."""
    error: str | None = None
    hung: bool = False

    def add_audio(self, pcm):
        self.arrivals.append((time.monotonic(), len(self.pcm)))
        self.pcm += pcm

    def verdict(self, expected):
        if self.hung:
            return HUNG
        if self.error:
            return CUT if self.text or self.pcm else FAILED
        same = (self.text, len(self.pcm)) == (expected.text, len(expected.pcm))
        return COMPLETE if same and self.distance(expected) <= TOLERANCE else WRONG

    def distance(self, other):
        ours, theirs = (np.frombuffer(each.pcm, "<i2") / 32768 for each in (self, other))
        return float(np.abs(ours - theirs).max(initial=0))

    def longest_gap(self, bytes_a_second):
        """Return the longest underrun of a player that starts on the first audio."""
        return max(at - self.arrivals[0][0] - before / bytes_a_second for at, before in self.arrivals)


def connect(url, **options):
    return httpx.Client(base_url=url, timeout=HANG_SECONDS, trust_env=False, verify=False, **options)


def ask(http, path, body):
    answer = Response()
    try:
        with http.stream("POST", path, json=body) as response:
            answer.status, answer.retry_after = response.status_code, response.headers.get("Retry-After")
            if not response.is_success:
                answer.error = f"{response.status_code} {response.read().decode()}"
            elif response.headers["Content-Type"].startswith("text/event-stream"):
                _read_chat(response, answer)
            else:
                for piece in response.iter_bytes():
                    answer.add_audio(piece)
    except httpx.TransportError as error:
        answer.error, answer.hung = repr(error), isinstance(error, httpx.TimeoutException)
    answer.ended = time.monotonic()
    return answer


def _read_chat(response, answer):
    for line in response.iter_lines():
        event = json.loads(line.removeprefix("data:")) if line.startswith("data: {") else {}
        if "error" in event:
            answer.error = event["error"]["message"]
        for choice in event.get("choices", ()):
            answer.text += choice["delta"].get("content") or ""
            if data := choice["delta"].get("audio", {}).get("data"):
                answer.add_audio(base64.b64decode(data))


@dataclass
class Results:
    verdicts: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)
    distance: float = 0
    """The largest difference of a sample in a complete answer."""

    def __getitem__(self, verdict):
        return self.verdicts[verdict]


@contextlib.contextmanager
def streaming(served, clients):
    """Keeps so many streams open during the block. Each client keeps its connection, as real ones do."""
    results, done, lock = Results(), threading.Event(), threading.Lock()

    def keep_asking(delay):
        # So that at any moment, streams are at different points.
        time.sleep(delay)
        with connect(served.url) as http:
            for _ in itertools.takewhile(lambda _: not done.is_set(), range(MAX_REQUESTS)):
                answer = ask(http, *served.request)
                verdict = answer.verdict(served.expected)
                with lock:
                    results.verdicts[verdict] += 1
                    results.errors.update(filter(None, [answer.error]))
                    if verdict == COMPLETE:
                        results.distance = max(results.distance, answer.distance(served.expected))
                if answer.error:
                    time.sleep(0.5)

    seconds = min(served.expected.ended - served.expected.started, 2)
    threads = [threading.Thread(target=keep_asking, args=[seconds * n / clients]) for n in range(clients)]
    for thread in threads:
        thread.start()
    try:
        time.sleep(seconds)
        yield results
    finally:
        done.set()
        for thread in threads:
            thread.join()
