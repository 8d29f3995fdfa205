from datetime import datetime

from omnistage_api import Json


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def label(body: Json, key: str) -> str:
    return str((body["metadata"].get("labels") or {}).get(key, ""))


def annotation(body: Json, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def is_terminating(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def controller_reference(body: Json) -> Json:
    return next(
        (each for each in body["metadata"].get("ownerReferences") or () if each.get("controller")), {}
    )


def is_owned(body: Json, by: Json) -> bool:
    return bool(controller_reference(body).get("uid") == by["metadata"].get("uid"))


def condition(body: Json, type_: str) -> Json:
    listed = body.get("status", {}).get("conditions") or []
    return next((each for each in listed if each["type"] == type_), {})


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
