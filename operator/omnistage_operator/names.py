"""The names, labels and annotations of the objects that the operator creates.

Any pipeline name gives valid, distinct names. A name that Kubernetes would reject is cleaned up, and gets a
hash as its suffix.
"""

import hashlib
import json
import re

from omnistage_api import GROUP

# Labels.
MANAGED = {"app.kubernetes.io/managed-by": "omnistage"}
COMPONENT = "app.kubernetes.io/component"
PIPELINE = f"{GROUP}/pipeline"
REVISION = f"{GROUP}/revision"
STAGE = f"{GROUP}/stage"
"""As a label, the name of a pod's OmniStage. As an annotation, the name of its first stage."""
PLATFORM = f"{GROUP}/platform"
EVICTABLE = f"{GROUP}/evictable"
"""Takes a pod out of its PodDisruptionBudget."""

# Annotations of pods and ResourceClaims.
NODE = f"{GROUP}/node"
"""The node that placement chose."""
WHY = f"{GROUP}/why"
"""The sentences that explain the placement."""
REPLICA = f"{GROUP}/replica"
"""The name of the replica that the pod or claim belongs to."""
REPLACES = f"{GROUP}/replaces"
"""The uids of the replicas that are deleted to free capacity for the pod's replica."""
PREDECESSOR = f"{GROUP}/predecessor"
"""The uid of the replica that the pod's replica was created to replace, in a move."""
MOVED_FROM = f"{GROUP}/moved-from"
"""The nodes that the predecessor ran on, and that its successor does not."""
PART = f"{GROUP}/part"
"""The name of the `ReplicaPart` that the pod belongs to."""
INDEX = f"{GROUP}/index"
"""The pod's position in its replica."""
MEMBERS = f"{GROUP}/members"
"""The number of pods in its replica."""
RESOURCE = f"{GROUP}/resource"
"""The extended resource or the DeviceClass of the pod's devices."""
BOOKED = f"{GROUP}/booked"
"""How much of the `RESOURCE` the pod reserves, if that is more than it requests."""
POOL = f"{GROUP}/pool"
"""The pool of DRA devices that a ResourceClaim is counted against."""
DEVICES = f"{GROUP}/devices"
"""The number of devices that the pod's stages use."""
IMAGE_VALUE = f"{GROUP}/image-value"
"""The Helm value that names the pod's image, for error messages."""
SIZING = f"{GROUP}/sizing"
"""The hash from `revisions.sizing_hash`."""
UNIT = f"{GROUP}/unit"
"""The settings of the pod's stages, which its launcher reads as a file."""
PASSWD = f"{GROUP}/passwd"
"""The content of the pod's /etc/passwd."""
CORDONED_AT = f"{GROUP}/cordoned-at"
"""When the operator first saw the pod's node cordoned."""
EXCLUSIONS = f"{GROUP}/exclusions"
"""A hash of the affinity terms that keep an unpinned pod off unsuitable nodes."""
POD_SET = f"{GROUP}/pod-set"
"""The quota that Kueue has admitted for the pod, as `WORKLOAD/POD_SET`."""
UNRESERVED = f"{GROUP}/unreserved"
"""Ends the reservation on its node, for as long as Kueue holds the pod back."""

# Annotations of other objects.
FINGERPRINT = f"{GROUP}/fingerprint"
"""On a revision's ConfigMap, `Revision.fingerprint`. On the last known good spec's, a hash of its data."""
BOUNDED_GATEWAY = f"{GROUP}/bounded-gateway"
"""On a revision's ConfigMap, `Revision.has_bounded_gateway`."""
FORMAT = f"{GROUP}/format"
"""On a revision's ConfigMap, `revisions.FORMAT`."""
DECLARED_REPLICAS = f"{GROUP}/declared-replicas"
"""On an OmniStage, the replica count in the pipeline's spec. After scaling, the OmniStage's own count may
differ from it."""
APPLIED = f"{GROUP}/applied"
"""A hash of the object as the operator last applied it."""
RESTART = f"{GROUP}/restart"
"""On a pipeline. A new value makes a new revision."""
SHAPE = f"{GROUP}/shape"
"""On a pod set of a Workload, a hash of what its pod may request."""

# Kueue's API, and its label.
KUEUE = "kueue.x-k8s.io"
KUEUE_VERSION = "v1beta2"
QUEUE = f"{KUEUE}/queue-name"
"""The label of a pipeline that names its LocalQueue."""

# The chart's ClusterRoles.
GATEWAY_ROLE = "omnistage-gateway"
OPERATOR_ROLE = "omnistage-operator"

_MAX_LENGTH = 63
_HASH_LENGTH = 8


def digest(*values: object) -> str:
    """Return a short hash of JSON values, which is the same in every release."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_HASH_LENGTH]


def child(pipeline: str, *suffixes: str) -> str:
    """Return `pipeline-suffix-...` as a DNS label.

    With no suffix, it is the name of the pipeline's Service and the value of the `PIPELINE` label.
    """
    joined = "-".join((pipeline, *suffixes))
    # With a dash in a suffix, pipeline "a" and stage "b-c" would collide with pipeline "a-b" and stage "c".
    has_plain_suffixes = all(re.fullmatch("[a-z0-9]+", suffix) for suffix in suffixes)
    if has_plain_suffixes and re.fullmatch("[a-z][-a-z0-9]*", pipeline) and len(joined) <= _MAX_LENGTH:
        return joined
    cleaned = re.sub("[^a-z0-9]+", "-", joined.lower())
    if not cleaned[0].isalpha():
        cleaned = f"p{cleaned}"
    stem = cleaned[: _MAX_LENGTH - _HASH_LENGTH - 1].rstrip("-")
    return f"{stem}-{digest(pipeline, *suffixes)}"


def labels(pipeline: str) -> dict[str, str]:
    """Return the labels that mark an object as this pipeline's."""
    return MANAGED | {PIPELINE: child(pipeline)}


def selector(labels: dict[str, str]) -> str:
    """Return the label selector, as a string, that matches these labels."""
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
