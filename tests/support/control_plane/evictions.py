"""The Eviction API of a real cluster."""

from tests.support.kube import name

REFUSED = 429


def evict(space, pod, dry_run=True):
    """Whether the pod may be evicted now. Two budgets on one pod are an error."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}}
    path = f"/api/v1/namespaces/{space.name}/pods/{name(pod)}/eviction"
    answer = space.http.post(path, json=body, params={"dryRun": "All"} if dry_run else {})
    return answer.status_code != REFUSED and bool(answer.raise_for_status())
