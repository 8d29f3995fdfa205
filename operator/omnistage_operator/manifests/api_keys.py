"""Mounts the Secret of API keys in a gateway pod, and finds out which Secret a pod has."""

from omnistage_api import Json
from omnistage_api.v1alpha1 import pod_templates
from omnistage_api.v1alpha1.pipeline import SecretKey

_VOLUME = "api-keys"
_DIRECTORY = "/etc/omnistage-keys"
_FILE = "keys"
_FLAG = f"--api-keys={_DIRECTORY}/{_FILE}"


def mounted(pod: Json, secret: SecretKey | None) -> Json:
    """Return the gateway's pod template, changed to require the keys of `secret` if there is one.

    The Secret is mounted as a whole directory, because the kubelet never updates a file mounted by itself.
    """
    if secret is None:
        return pod
    (gateway,) = (container for container in pod["spec"]["containers"] if container["name"] == "gateway")
    arguments = gateway["args"] if _FLAG in gateway["args"] else [*gateway["args"], _FLAG]
    mount = {"name": _VOLUME, "mountPath": _DIRECTORY, "readOnly": True}
    container = {"name": "gateway", "args": arguments, "volumeMounts": [mount]}
    source = {"secretName": secret.name, "items": [{"key": secret.key, "path": _FILE}]}
    volume = {"name": _VOLUME, "secret": source}
    return pod_templates.merge(pod, {"spec": {"containers": [container], "volumes": [volume]}})


def secret_of(pod: Json) -> SecretKey | None:
    """Return the Secret whose keys a gateway pod or pod template requires, or None if it requires none."""
    for volume in pod["spec"].get("volumes", []):
        source = volume.get("secret", {})
        if volume["name"] == _VOLUME and source.get("items"):
            return SecretKey.model_construct(name=source["secretName"], key=source["items"][0]["key"])
    return None
