"""One request's part in one stage, from its announcement to its one ending."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import flow, messages
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.engines import Engine
from omnistage_runtime.errors import RequestError
from omnistage_runtime.stage import metrics
from omnistage_runtime.stage.targets import Targets

logger = logging.getLogger(__name__)


@dataclass
class Job:
    announcement: messages.Announce
    gateway: Link
    inbox: flow.Inbox
    engine: Engine
    targets: Targets
    async_chunk: bool

    async def run(self) -> None:
        """Serve the request, and tell the gateway how it ended. Cancelling this is how it is aborted."""
        stage, ticket = self.engine.context.stage.model_stage, self.announcement.ticket
        outcome = "failed"
        try:
            with metrics.ACTIVE.labels(stage).track_inprogress(), metrics.SECONDS.labels(stage).time():
                await self._serve()
            outcome = "finished"
        except asyncio.CancelledError:
            outcome = "aborted"
            raise
        except RequestError as error:
            self.gateway.send(messages.Failed(ticket, error.message, error.status, error.param, error.code))
        except Exception as error:
            logger.exception("Request %s failed", ticket.request)
            message = f"The stage {stage} failed with {type(error).__name__}; its log has the details."
            self.gateway.send(messages.Failed(ticket, message, 500, None, "stage_failed"))
        finally:
            metrics.ENDED.labels(stage, outcome).inc()

    async def _serve(self) -> None:
        request, stage = self.announcement, self.engine.context.stage
        self.engine.admit(request.params)
        links = [await self.targets.link(address) for address in request.targets.values()]
        with contextlib.ExitStack() as stack:
            outlets = [
                stack.enter_context(flow.Outlet(link, request.ticket, stage.stage_id))
                for link in (*links, self.gateway)
            ]
            listeners = outlets if request.emit else outlets[:-1]
            self.gateway.send(messages.Accepted(request.ticket, stage.stage_id))
            # An engine may answer without reading its input, and must not overtake the announcements.
            await self.inbox.begun.wait()
            inputs = self._inputs()
            async with contextlib.aclosing(self.engine.generate(request.params, inputs)) as outputs:
                async for chunk in outputs:
                    metrics.CHUNKS.labels(stage.model_stage).inc()
                    for outlet in listeners:
                        await outlet.send(chunk)
            # An engine may stop reading early, but its feeder needs credit in order to finish.
            async for _ in inputs:
                pass
            for outlet in outlets:
                outlet.end()

    async def _inputs(self) -> AsyncIterator[Chunk]:
        held: list[Chunk] = []
        async for _, chunk in self.inbox.chunks():
            if self.async_chunk:
                yield chunk
            else:
                held.append(chunk)
        for chunk in held:
            yield chunk
