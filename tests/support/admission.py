"""The objects that configure a namespace's admission, as plain JSON."""


def limit_range(**rule):
    spec = {"limits": [{"type": "Container"} | rule]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "tight"}, "spec": spec}


def resource_quota(hard):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}
