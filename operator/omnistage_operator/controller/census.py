"""Finds the deletions that a lapsed watch has missed, for a listener that keeps what it is told."""

from collections.abc import Collection

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiClient, ApiError


class Census:
    def __init__(self, kinds: Collection[str], namespaces: Collection[str]) -> None:
        """With no namespaces, in all. Of pods, only pipelines' own count."""
        self._kinds, self._namespaces = kinds, namespaces
        self._known: dict[str, Json] = {}

    def see(self, body: Json, gone: bool) -> bool:
        """Returns whether it is an object that counts, or did until now."""
        metadata = body["metadata"]
        known = self._known.pop(metadata["uid"], None)
        counts = (
            body["kind"] in self._kinds
            and (not self._namespaces or metadata["namespace"] in self._namespaces)
            and (body["kind"] != "Pod" or bool(kube.label(body, names.PIPELINE)))
        )
        if counts and not gone:
            own = {key: metadata[key] for key in ("namespace", "name", "uid")}
            self._known[metadata["uid"]] = {"kind": body["kind"], "metadata": own}
        return counts or bool(known)

    async def vanished(self, api: ApiClient) -> list[Json]:
        """What was known before a listing, and is not in it. Each has only its kind, name and uid."""
        missing = dict(self._known)
        for kind in self._kinds if missing else ():
            query = {"labelSelector": names.PIPELINE} if kind == "Pod" else {}
            for namespace in self._namespaces or [""]:
                try:
                    async for body in api.list_objects(kind, namespace, **query):
                        missing.pop(body["metadata"]["uid"], None)
                except ApiError as error:
                    # A named namespace that is deleted takes the operator's Role with it.
                    if not (namespace and error.status == 403):
                        raise
        for uid in missing:
            self._known.pop(uid, None)
        return list(missing.values())
