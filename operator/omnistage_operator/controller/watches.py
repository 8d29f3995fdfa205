"""The watches, which kopf runs. It has only event handlers, so it adds no finalizer and no annotation.

kopf is embedded as its documentation advises, in a thread with an event loop of its own. In the main thread
it would take over the signals, and it would cancel the operator's other tasks when it stops.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from typing import Any, TypeAlias

import kopf

from omnistage_api import Json
from omnistage_operator import names
from omnistage_operator.capacity import cache
from omnistage_operator.controller import api_client, snapshots

Listener: TypeAlias = Callable[[Json, str | None], None]
"""Takes an object and the type of its event. The type is None for an object that a starting watch lists."""

CLUSTER_WIDE_KINDS = frozenset({"OmniPipeline", *cache.READERS})
"""Watched in every namespace."""
_OTHER_CHILD_KINDS = frozenset(snapshots.CHILD_KINDS) - CLUSTER_WIDE_KINDS
KUEUE_KINDS = frozenset({"Workload"})
"""Watched in the namespaces where pipelines are run, while Kueue is installed."""
NAMESPACED_KINDS = (_OTHER_CHILD_KINDS - KUEUE_KINDS) | {"HorizontalPodAutoscaler", "Event"}
"""Watched only in the namespaces where pipelines are run."""

_RETRY_SECONDS = 3
_STOP_SECONDS = 1


async def run(kinds: Collection[str], namespaces: Collection[str], listener: Listener) -> None:
    """Call `listener` in this event loop for each event, until cancelled. No namespaces means all.

    Raise ApiError if the cluster stops serving one of the kinds.
    """
    loop = asyncio.get_running_loop()
    stop = threading.Event()
    stopped: Future[None] = Future()
    stopped.set_running_or_notify_cancel()

    def forward(body: Json, event_type: str | None) -> None:
        # The event loop may have been closed since `stop` was set.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(listener, body, event_type)

    def run_thread() -> None:
        try:
            with _quiet_logs(stop):
                asyncio.run(_run_kopf(_registry(kinds, forward), namespaces, stop))
            raise RuntimeError("The watches have stopped.")
        except BaseException as error:
            gone = api_client.ApiError(f"One of {sorted(kinds)} is not served any more.", 404)
            stopped.set_exception(gone if _is_not_found(error) else error)

    thread = threading.Thread(target=run_thread, name="watches", daemon=True)
    thread.start()
    try:
        await asyncio.wrap_future(stopped)
    finally:
        stop.set()
        # The watches only read, so the process need not wait long for them.
        await asyncio.to_thread(thread.join, _STOP_SECONDS)


def _is_not_found(error: BaseException | None) -> bool:
    """kopf does not export the classes of its API errors."""
    return getattr(error, "status", None) == 404


@contextlib.contextmanager
def _quiet_logs(stop: threading.Event) -> Iterator[None]:
    """Drop what kopf logs in this thread about signals, about a kind that is gone, and while it stops."""
    thread = threading.get_ident()

    def is_worth_logging(record: logging.LogRecord) -> bool:
        if not record.name.startswith("kopf") or record.thread != thread:
            return True
        if record.exc_info and _is_not_found(record.exc_info[1]):
            return False
        return not stop.is_set() and "OS signals are ignored" not in record.getMessage()

    with contextlib.ExitStack() as filters:
        for handler in logging.getLogger().handlers:
            handler.addFilter(is_worth_logging)
            filters.callback(handler.removeFilter, is_worth_logging)
        yield


async def _run_kopf(
    registry: kopf.OperatorRegistry, namespaces: Collection[str], stop: threading.Event
) -> None:
    def report_unless_stopping(loop: asyncio.AbstractEventLoop, context: Json) -> None:
        if not stop.is_set():
            loop.default_exception_handler(context)

    # A watch that is stopped while it lists raises errors as it is closed.
    asyncio.get_running_loop().set_exception_handler(report_unless_stopping)
    try:
        await kopf.operator(
            registry=registry,
            settings=_settings(),
            clusterwide=not namespaces,
            namespaces=namespaces,
            standalone=True,
            stop_flag=stop,
        )
    finally:
        # A thread waits for the flag, and the event loop cannot close before that thread has ended.
        stop.set()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # An idle watch can die without an error.
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 30
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 60
    # kopf stops once these run out, and a named namespace that has been deleted must not stop the others.
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    # All NetworkPolicies are watched, because what a pipeline's own may admit depends on the others.
    for kind in _OTHER_CHILD_KINDS - {"NetworkPolicy"}:
        settings.watching.label_selectors[api_client.KINDS[kind]] = names.selector(names.MANAGED)
    settings.watching.field_selectors[api_client.KINDS["Event"]] = "reason=FailedMount"
    return settings


def _registry(kinds: Collection[str], listener: Listener) -> kopf.OperatorRegistry:
    async def on_event(**arguments: Any) -> None:
        event = arguments["event"]
        listener({**event["object"], "kind": arguments["param"]}, event["type"])

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in kinds:
        kopf.on.event(*api_client.KINDS[kind], id=kind, param=kind, registry=registry)(on_event)
    return registry
