"""Posts Kubernetes events about a pipeline, and logs them."""

import logging
import uuid
from datetime import datetime

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiClient, ApiError

logger = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 1024


class EventRecorder:
    """Posts the events of one pipeline. An event that cannot be posted is only logged."""

    def __init__(self, api: ApiClient, pipeline: Json, now: datetime) -> None:
        self._api = api
        self._pipeline = pipeline
        self._timestamp = kube.timestamp(now)

    async def normal(self, reason: str, message: str) -> None:
        await self._post("Normal", reason, message)

    async def warning(self, reason: str, message: str) -> None:
        await self._post("Warning", reason, message)

    async def _post(self, event_type: str, reason: str, message: str) -> None:
        metadata = self._pipeline["metadata"]
        name = metadata["name"]
        namespace = metadata["namespace"]
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{names.child(name)}.{uuid.uuid1()}", "namespace": namespace},
            "involvedObject": {
                "apiVersion": self._pipeline["apiVersion"],
                "kind": self._pipeline["kind"],
                "name": name,
                "namespace": namespace,
                "uid": metadata["uid"],
            },
            "type": event_type,
            "reason": reason,
            "message": message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": "omnistage"},
            "firstTimestamp": self._timestamp,
            "lastTimestamp": self._timestamp,
            "count": 1,
        }
        try:
            await self._api.create(event)
        except ApiError as error:
            logger.warning("Cannot post an event: %s", error)
        # This comes last, because the write raises if the event was decided from a stale snapshot.
        logger.info("%s/%s: %s: %s", namespace, name, reason, message)
