"""The spec that last served, kept in a ConfigMap, since the operator never writes a pipeline's own.

It goes on healing while an edit is invalid or on trial, and is what a rollback returns to.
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
    format: Literal[1]
    revision: str
    restart: str | None
    spec: Json
    catalogue: CatalogueSnapshot
    vendors: dict[str, list[str]] = {}


class LastKnownGood(NamedTuple):
    """The spec that last served, and its revision."""

    revision: str
    pipeline: OmniPipeline
    """It resolves against the catalogue as it was."""
    vendors: Vendors
    """Where its stages last ran, which a sleeping or suspended pipeline has no pods to show."""


class UnreadableError(Exception):
    """The ConfigMap exists, but does not hold a spec that this release can use."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The ConfigMap {name} was edited, or written by a newer release, so there is nothing to roll "
            "back to. It is written again once the current spec has served."
        )


def build(revision: Revision, written: Json, vendors: Vendors) -> Json:
    """`written` is the revision's spec, as the API server has it."""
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
    """None until a spec has served. A deleted namesake's does not count."""
    name = names.child(kube.name_of(pipeline), _SUFFIX)
    if not (body := observed.find("ConfigMap", name)) or not kube.is_owned(body, pipeline):
        return None
    text = body.get("data", {}).get(_FILE, "")
    if kube.annotation(body, names.FINGERPRINT) != names.digest(text):
        raise UnreadableError(name)
    try:
        stored = _Stored.model_validate_json(text)
        restart = {} if stored.restart is None else {names.RESTART: stored.restart}
        document = pipeline | {
            "metadata": pipeline["metadata"] | {"annotations": restart},
            "spec": stored.spec,
        }
        # It has served, so the checks that a later release has added are not held against it.
        known = stored.catalogue.over(catalogue.current(), loader.parse_fields(document).spec)
        return LastKnownGood(stored.revision, loader.parse_fields(document, known), stored.vendors)
    except (ManifestError, ValueError):
        raise UnreadableError(name) from None
