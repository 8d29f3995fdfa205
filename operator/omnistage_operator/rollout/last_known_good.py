"""Stores the last known good spec, which is the most recent one that became fully ready.

It is kept in a ConfigMap, because the operator never writes a pipeline's own spec. Its replicas are repaired
while an edit is invalid or being rolled out, and a rollback returns to it.
"""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from omnistage_api import Json, catalogue, loader
from omnistage_api.errors import ManifestError
from omnistage_api.resolution.catalogue_snapshot import CatalogueSnapshot
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout.vendors import Vendors

_SUFFIX = "served"
_FILE = "served.json"


class _Stored(BaseModel):
    """The content of the ConfigMap's file, which other releases read too."""

    format: Literal[1]
    revision: str
    restart: str | None
    spec: Json
    catalogue: CatalogueSnapshot
    vendors: dict[str, list[str]] = {}


class LastKnownGood(NamedTuple):
    """The last known good spec, and its revision."""

    revision: str
    pipeline: OmniPipeline
    """Its spec resolves against the catalogue as it was when the spec served."""
    vendors: Vendors
    """The platforms that its stages last ran on. They are stored because a pipeline may have no pods to read
    them from."""


class UnreadableError(Exception):
    """The ConfigMap exists, but does not hold a spec that this release can use."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The ConfigMap {name} was edited, or written by a newer release, so there is nothing to roll "
            "back to. It is written again once the current spec has served."
        )


def build(revision: Revision, written: Json, vendors: Vendors) -> Json:
    """Return the ConfigMap. `written` is the revision's spec, as the API server has it."""
    stored = _Stored(
        format=1,
        revision=revision.id,
        restart=revision.pipeline.metadata.annotations.get(names.RESTART),
        spec=written,
        catalogue=CatalogueSnapshot.of(revision.pipeline.spec),
        vendors={name: list(platforms) for name, platforms in vendors.items()},
    )
    body = common.child_object(revision, "v1", "ConfigMap", revision.name(_SUFFIX))
    text = stored.model_dump_json()
    body["metadata"]["annotations"] = {names.FINGERPRINT: names.digest(text)}
    return body | {"data": {_FILE: text}}


def read(pipeline: Json, observed: ObservedState) -> LastKnownGood | None:
    """Return the last known good spec, or None if no spec has served. May raise UnreadableError.

    A ConfigMap that belongs to a deleted pipeline of the same name is ignored.
    """
    name = names.child(kube.name_of(pipeline), _SUFFIX)
    config_map = observed.find("ConfigMap", name)
    if not config_map or not kube.is_owned(config_map, pipeline):
        return None
    text = config_map.get("data", {}).get(_FILE, "")
    if kube.annotation(config_map, names.FINGERPRINT) != names.digest(text):
        raise UnreadableError(name)
    try:
        stored = _Stored.model_validate_json(text)
        annotations = {} if stored.restart is None else {names.RESTART: stored.restart}
        metadata = pipeline["metadata"] | {"annotations": annotations}
        document = pipeline | {"metadata": metadata, "spec": stored.spec}
        # The spec has served, so it is not validated against the checks that a later release has added.
        known = stored.catalogue.over(catalogue.current(), loader.parse_fields(document).spec)
        return LastKnownGood(stored.revision, loader.parse_fields(document, known), stored.vendors)
    except (ManifestError, ValueError):
        raise UnreadableError(name) from None
