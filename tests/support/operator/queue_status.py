"""A pipeline whose status says that it has been in the queue for five hours."""

from datetime import UTC, datetime, timedelta

from omnistage_operator import kube
from tests.support.objects import GPU, pipeline


def waiting(name, created="2030-01-01", position=1, priority_class=None, reserved=None, namespace="team"):
    body = pipeline(name, **({"priorityClassName": priority_class} if priority_class else {}))
    body["metadata"] |= {"namespace": namespace, "creationTimestamp": f"{created}T00:00:00Z"}
    queue = {
        "position": position,
        "since": kube.timestamp(datetime.now(UTC) - timedelta(hours=5)),
        "waitingFor": "Reservation" if reserved else "Capacity",
        "message": "It waits for capacity.",
        "reservations": [
            {"node": node_name, "resources": {GPU: str(count), "cpu": "2"}}
            for node_name, count in (reserved or {}).items()
        ],
    }
    placed = {"type": "Placed", "status": "False", "reason": "NoRoom", "message": f"{name} needs 8 devices."}
    return body | {"status": {"queue": queue, "conditions": [placed]}}
