"""An engine of the double in upstream.py, with as much of vLLM's core and scheduler as the plugin watches.

The head opens a connection for each request. Its first line describes the request, and each further line is
a chunk of input. A step turns one chunk of each seated request into one line of output.
"""

import collections
import contextlib
import enum
import json
import os
import socket
import threading
import time
from types import SimpleNamespace

STEP_SECONDS = float(os.environ.get("DOUBLE_STEP_SECONDS", "0.05"))

Status = enum.Enum("Status", "WAITING WAITING_FOR_CHUNK RUNNING FINISHED_STOPPED FINISHED_ABORTED")


class BaseScheduler:
    """The diffusion engines' is only here to be hooked."""

    def initialize(self, config):
        pass


class SharedMemoryConnector:
    def __init__(self, full):
        self._full = full

    def put(self):
        return not self._full.exists(), 0, None


class Scheduler:
    def __init__(self, seats):
        self.requests, self._seats = {}, seats

    def add_request(self, request):
        self.requests[request.request_id] = request

    def schedule(self):
        seated = []
        for request in list(self.requests.values()):
            if request.left:
                self._end(request, Status.FINISHED_ABORTED)
            elif not request.inputs:
                request.status = Status.WAITING_FOR_CHUNK
            elif len(seated) < self._seats:
                request.status = Status.RUNNING
                seated.append(request.request_id)
            else:
                request.status = Status.WAITING
        return SimpleNamespace(num_scheduled_tokens=dict.fromkeys(seated, 1))

    def update_from_output(self, step, connector):
        for request in map(self.requests.get, step.num_scheduled_tokens):
            chunk, request.length = request.inputs.popleft(), request.length - 1
            if connector.put()[0]:
                with contextlib.suppress(OSError):
                    request.connection.sendall(chunk)
            if not request.length:
                self._end(request, Status.FINISHED_STOPPED)

    def _end(self, request, status):
        request.status = status
        del self.requests[request.request_id]
        with contextlib.suppress(OSError):
            request.connection.shutdown(socket.SHUT_RDWR)


class EngineCoreProc:
    def __init__(self, stage, seats, listener, folder):
        self.scheduler = Scheduler(seats)
        self.vllm_config = SimpleNamespace(
            model_config=SimpleNamespace(stage_id=stage), scheduler_config=SimpleNamespace(max_num_seqs=seats)
        )
        self._stuck, self._connector = folder / f"stuck-{stage}", SharedMemoryConnector(folder / "full")
        self._fatal = folder / f"fatal-{stage}"
        self._listener, self._arrivals, self._woken = listener, collections.deque(), threading.Event()

    def run_busy_loop(self):
        threading.Thread(target=self._accept, daemon=True).start()
        while True:
            self._woken.clear()
            while self._arrivals:
                self.scheduler.add_request(self._arrivals.popleft())
            step = self.scheduler.schedule()
            if step.num_scheduled_tokens:
                if self._fatal.exists():
                    raise RuntimeError("no kernel image is available for execution on the device")
                time.sleep(STEP_SECONDS)
                while self._stuck.exists():
                    time.sleep(0.02)
                self.scheduler.update_from_output(step, self._connector)
            else:
                self._woken.wait()

    def _accept(self):
        while True:
            threading.Thread(target=self._read, args=self._listener.accept()[:1], daemon=True).start()

    def _read(self, connection):
        with connection, connection.makefile("rb") as lines:
            request = SimpleNamespace(
                **json.loads(lines.readline()),
                status=Status.WAITING,
                inputs=collections.deque(),
                connection=connection,
                left=False,
            )
            self._arrivals.append(request)
            self._woken.set()
            with contextlib.suppress(OSError):
                for line in lines:
                    request.inputs.append(line)
                    self._woken.set()
            request.left = True
            self._woken.set()
