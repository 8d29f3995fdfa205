"""Builds the entries of EndpointSlices, and lists the stage replicas that the gateway finds in slices."""

from omnistage_runtime.gateway.native import stage_endpoints


def stage_replicas(*slices):
    return sorted(
        (endpoint.stage_id, *endpoint.address, endpoint.ready)
        for endpoint in stage_endpoints.from_slices(slices, "r1")
    )


def pod(address, **conditions):
    return {"addresses": [address], "conditions": conditions}
