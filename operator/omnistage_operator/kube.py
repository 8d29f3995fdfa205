"""Reads the metadata and the conditions of a Kubernetes object that is held as JSON."""

from datetime import datetime

from omnistage_api import Json


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def label(body: Json, key: str) -> str:
    """Return the value of a label, or an empty string if the object lacks it."""
    return str((body["metadata"].get("labels") or {}).get(key, ""))


def annotation(body: Json, key: str) -> str:
    """Return the value of an annotation, or an empty string if the object lacks it."""
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def is_terminating(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def controller_reference(body: Json) -> Json:
    """Return the owner reference of the object's controller, or an empty dict if it has none."""
    owners = body["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), {})


def is_owned(body: Json, by: Json) -> bool:
    """Return whether `by` is the controller of the object."""
    return bool(controller_reference(body).get("uid") == by["metadata"].get("uid"))


def condition(body: Json, type_: str) -> Json:
    """Return the status condition of this type, or an empty dict if the object has none."""
    conditions = body.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == type_), {})


def timestamp(moment: datetime) -> str:
    """Return a time in UTC as Kubernetes writes it."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
