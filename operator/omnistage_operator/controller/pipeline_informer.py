"""The informer of the pipelines and their children. Reconciles and the autoscaler read from it.

A pipeline's key is its namespace and the value of the label that its children have. HorizontalPodAutoscalers,
and NetworkPolicies that Omnistage did not create, concern every pipeline of their namespace.
"""

from collections.abc import AsyncIterator

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import snapshots
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.snapshots import ReconcileSnapshot
from omnistage_operator.settings import Settings

_UNLABELLED_KINDS = ("NetworkPolicy", "HorizontalPodAutoscaler")
_KINDS = {"OmniPipeline", *snapshots.CHILD_KINDS, *_UNLABELLED_KINDS}
_WHOLE_NAMESPACE = ""


class PipelineInformer:
    """A cache of the pipelines and their children, indexed by pipeline. Readers must not change an object."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._objects: dict[NamespacedName, dict[str, Json]] = {}
        """By the pipeline's key, and then by uid."""
        self._key_by_uid: dict[str, NamespacedName] = {}
        self._seen_during_relist: set[str] | None = None

    def see(self, body: Json, gone: bool = False) -> set[NamespacedName]:
        """Record a watch event. Return the keys of the pipelines that must be reconciled because of it."""
        if body["kind"] not in _KINDS or not self._settings.serves(body["metadata"]["namespace"]):
            return set()
        uid = body["metadata"]["uid"]
        if self._seen_during_relist is not None:
            self._seen_during_relist.add(uid)
        old_key = self._key_by_uid.get(uid)
        new_key = None if gone else _key_of(body)
        if old_key and old_key == new_key and _is_same_version(self._objects[old_key][uid], body):
            return set()
        if old_key:
            self._remove(old_key, uid)
        if new_key:
            self._key_by_uid[uid] = new_key
            self._objects.setdefault(new_key, {})[uid] = _without_managed_fields(body)
        if body["kind"] == "HorizontalPodAutoscaler":
            return set()
        return self._affected_by(old_key) | self._affected_by(new_key)

    async def relist(self, api: ApiClient) -> list[tuple[Json, bool]]:
        """List every object, and return the watch events that bring the cache up to date.

        An expired watch never reports the deletions that it missed. An object with an event of its own during
        the listing is left to its watch. The caller must pass the events to `see` before it awaits anything.
        """
        seen: set[str] = set()
        self._seen_during_relist = seen
        try:
            listed = {body["metadata"]["uid"]: body async for body in self._list_all(api)}
        finally:
            self._seen_during_relist = None
        events = []
        for uid, key in self._key_by_uid.items():
            if uid not in listed and uid not in seen:
                events.append((self._objects[key][uid], True))
        events += [(body, False) for uid, body in listed.items() if uid not in seen]
        return events

    def keys(self) -> set[NamespacedName]:
        """Return the keys that have a pipeline or any children."""
        return {key for key in self._objects if key[1] != _WHOLE_NAMESPACE}

    def key_of(self, uid: str) -> NamespacedName | None:
        """Return the key of the pipeline that a cached object belongs to."""
        return self._key_by_uid.get(uid)

    def pipeline(self, key: NamespacedName) -> Json | None:
        """Return the pipeline, or None if it is gone or terminating."""
        # If a watch has missed a deletion, the newest is the one that exists.
        for body in reversed(self.objects(key)):
            if body["kind"] == "OmniPipeline" and not kube.is_terminating(body):
                return body
        return None

    def objects(self, key: NamespacedName) -> list[Json]:
        """Return the pipeline, and every object that has its label."""
        return list(self._objects.get(key, {}).values())

    def hpas(self, namespace: str) -> list[Json]:
        shared = self.objects((namespace, _WHOLE_NAMESPACE))
        return [body for body in shared if body["kind"] == "HorizontalPodAutoscaler"]

    def snapshot(self, key: NamespacedName) -> ReconcileSnapshot | None:
        """Return what a reconcile reads, or None if the pipeline is gone or terminating."""
        pipeline = self.pipeline(key)
        if not pipeline:
            return None
        return snapshots.from_objects(pipeline, self.objects(key) + self.objects((key[0], _WHOLE_NAMESPACE)))

    def _remove(self, key: NamespacedName, uid: str) -> None:
        del self._key_by_uid[uid]
        del self._objects[key][uid]
        if not self._objects[key]:
            del self._objects[key]

    def _affected_by(self, key: NamespacedName | None) -> set[NamespacedName]:
        if key is None:
            return set()
        namespace, name = key
        if name != _WHOLE_NAMESPACE:
            return {key}
        return {other for other in self.keys() if other[0] == namespace}

    async def _list_all(self, api: ApiClient) -> AsyncIterator[Json]:
        async for pipeline in api.list_objects("OmniPipeline"):
            yield _without_managed_fields(pipeline)
        for namespace in self._settings.namespaces or [""]:
            try:
                for kind in sorted(_KINDS - {"OmniPipeline"}):
                    query = {} if kind in _UNLABELLED_KINDS else {"labelSelector": names.PIPELINE}
                    async for body in api.list_objects(kind, namespace, **query):
                        yield _without_managed_fields(body)
            except ApiError as error:
                # The operator's Role in a named namespace is deleted with the namespace.
                if not (namespace and error.status == 403):
                    raise


def pipeline_key(pipeline: Json) -> NamespacedName:
    return pipeline["metadata"]["namespace"], names.child(kube.name_of(pipeline))


def _key_of(body: Json) -> NamespacedName | None:
    if body["kind"] == "OmniPipeline":
        return pipeline_key(body)
    namespace = body["metadata"]["namespace"]
    if body["kind"] == "HorizontalPodAutoscaler" or snapshots.is_other_policy(body):
        return namespace, _WHOLE_NAMESPACE
    label = kube.label(body, names.PIPELINE)
    return (namespace, label) if label else None


def _is_same_version(first: Json, second: Json) -> bool:
    return bool(first["metadata"].get("resourceVersion") == second["metadata"].get("resourceVersion"))


def _without_managed_fields(body: Json) -> Json:
    """They are about half of an object's size, and nothing reads them."""
    metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    return body | {"metadata": metadata}
