"""The names, labels and annotations of what the operator creates.

Any pipeline name gives valid, distinct names. One that Kubernetes would refuse is tidied, and gains a hash.
"""

import hashlib
import json
import re

from omnistage_api import GROUP

MANAGED = {"app.kubernetes.io/managed-by": "omnistage"}
COMPONENT = "app.kubernetes.io/component"
PIPELINE = f"{GROUP}/pipeline"
REVISION = f"{GROUP}/revision"
STAGE = f"{GROUP}/stage"
PLATFORM = f"{GROUP}/platform"
EVICTABLE = f"{GROUP}/evictable"

NODE = f"{GROUP}/node"
WHY = f"{GROUP}/why"
REPLICA = f"{GROUP}/replica"
REPLACES = f"{GROUP}/replaces"
PART = f"{GROUP}/part"
INDEX = f"{GROUP}/index"
MEMBERS = f"{GROUP}/members"
RESOURCE = f"{GROUP}/resource"
BOOKED = f"{GROUP}/booked"
POOL = f"{GROUP}/pool"
DEVICES = f"{GROUP}/devices"
IMAGE_VALUE = f"{GROUP}/image-value"
SIZING = f"{GROUP}/sizing"
UNIT = f"{GROUP}/unit"
FINGERPRINT = f"{GROUP}/fingerprint"
BOUNDED_GATEWAY = f"{GROUP}/bounded-gateway"
FORMAT = f"{GROUP}/format"
DECLARED_REPLICAS = f"{GROUP}/declared-replicas"
APPLIED = f"{GROUP}/applied"
PASSWD = f"{GROUP}/passwd"
RESTART = f"{GROUP}/restart"
CORDONED_AT = f"{GROUP}/cordoned-at"
EXCLUSIONS = f"{GROUP}/exclusions"

GATEWAY_ROLE = "omnistage-gateway"
OPERATOR_ROLE = "omnistage-operator"

_MAX_LENGTH = 63
_HASH_LENGTH = 8


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_HASH_LENGTH]


def child(pipeline: str, *suffixes: str) -> str:
    """`pipeline-suffix-...` as a DNS label. With no suffix, the Service's name and the pipeline's label."""
    wanted = "-".join((pipeline, *suffixes))
    # With a dash in a suffix, pipeline "a" and stage "b-c" would meet pipeline "a-b" and stage "c".
    plain = all(re.fullmatch("[a-z0-9]+", suffix) for suffix in suffixes)
    if plain and re.fullmatch("[a-z][-a-z0-9]*", pipeline) and len(wanted) <= _MAX_LENGTH:
        return wanted
    tidy = re.sub("[^a-z0-9]+", "-", wanted.lower())
    stem = (tidy if tidy[0].isalpha() else f"p{tidy}")[: _MAX_LENGTH - _HASH_LENGTH - 1].rstrip("-")
    return f"{stem}-{digest(pipeline, *suffixes)}"


def labels(pipeline: str) -> dict[str, str]:
    """What marks an object as this pipeline's."""
    return MANAGED | {PIPELINE: child(pipeline)}


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
