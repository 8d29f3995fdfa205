"""Sends each allowed route its way, and counts how the request ended."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from omnistage_api.cells.routes import Route, Way
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import metrics, visits
from omnistage_runtime.gateway.cells import ownership, placing, relay, sockets, videos
from omnistage_runtime.gateway.cells.call import Call
from omnistage_runtime.gateway.cells.fleet import Cell, CellError, Fleet, UntouchedError
from omnistage_runtime.gateway.options import Options

Sender = Callable[[Call], Awaitable[web.StreamResponse]]


def handler(route: Route, fleet: Fleet, keeps_voices: bool, options: Options) -> Handler:
    send = _refuse_voice if route.way is Way.VOICE and not keeps_voices else _SENDERS[route.way]

    async def handle(request: web.Request) -> web.StreamResponse:
        keyed = options.keys is not None
        call = Call(request, route, fleet, request.match_info.get("id", ""), keyed, options.media_hosts)
        started = time.monotonic()
        try:
            with metrics.ACTIVE.labels(route.label).track_inprogress():
                return await send(call)
        except RequestError as error:
            call.broke(error)
            raise
        finally:
            if not call.outcome:
                visits.note_leaving()
            metrics.ENDED.labels(route.label, call.outcome or visits.interruption()).inc()
            metrics.SECONDS.labels(route.label).observe(time.monotonic() - started)

    return handle


async def _to_any(call: Call) -> web.StreamResponse:
    body = await relay.upload(call.request)
    whole = not isinstance(body, AsyncIterator)

    async def send(cells: Iterable[Cell], has_choice: placing.Question) -> web.StreamResponse:
        async with relay.ask(call, cells, body) as (cell, answer):
            if answer.status == 503 and whole and await has_choice():
                raise UntouchedError(f"The cell {cell.name} cannot take this request. Try again shortly.")
            return await relay.deliver(call, cell, answer)

    return await placing.anywhere(call, send, repeatable=whole and call.route.repeatable)


async def _socket(call: Call) -> web.StreamResponse:
    sockets.check(call)
    return await placing.anywhere(call, lambda cells, _: sockets.forward(call, cells), repeatable=True)


async def _to_owner(call: Call) -> web.StreamResponse:
    call.id, owner = ownership.resolve(call.id, call.fleet)
    async with relay.ask(call, [owner], await relay.upload(call.request)) as (cell, answer):
        return await relay.deliver(call, cell, answer)


async def _search(call: Call) -> web.StreamResponse:
    """For ids that come inside streams, where the gateway does not rewrite them."""
    failure = None
    for candidate in sorted(call.fleet.cells.values(), key=lambda cell: not cell.head.ready):
        try:
            async with relay.ask(call, [candidate], body=None) as (cell, answer):
                if answer.status != 404:
                    return await relay.deliver(call, cell, answer)
        except CellError as error:
            if call.begun:
                raise
            failure = error if candidate.head.ready else failure
    raise failure or RequestError(f"No cell holds {call.id!r}.", 404, code="not_found")


async def _refuse_voice(call: Call) -> web.StreamResponse:
    raise RequestError(
        "An uploaded voice would reach only one cell, and be lost with it. "
        "Set spec.voices.claimName to a volume that the cells share, or send ref_audio with each request.",
        code="voices_not_kept",
    )


_SENDERS: dict[Way, Sender] = {
    Way.ANY: _to_any,
    Way.VOICE: _to_any,
    Way.CREATE: _to_any,
    Way.OWNER: _to_owner,
    Way.SEARCH: _search,
    Way.VIDEOS: videos.listing,
    Way.SOCKET: _socket,
    Way.DUPLEX: _socket,
}
