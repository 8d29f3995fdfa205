"""The gateway's own metrics, and those that it gathers from its cells."""

import prometheus_client
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import Response


def values(page, name):
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    return {tuple(sorted(s.labels.items())): s.value for s in samples if s.name == name}


def publish(cell, waiting, model):
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.Gauge("vllm:waiting", "Waiting.", ["model"], registry=registry).labels(model).set(
        waiting
    )
    prometheus_client.Histogram("seconds", "Time.", buckets=[1], registry=registry).observe(waiting)

    async def answer(request):
        return Response(prometheus_client.generate_latest(registry), media_type="text/plain")

    cell.answer = answer


async def test_the_cells_metrics_are_one_valid_page_with_a_label_for_the_cell(proxy_servers):
    a, b, dead, other = [await proxy_servers.cell(name) for name in ("a", "b", "dead", "other")]
    odd = 'a "b"} {c,\n\\'
    publish(a, 1, "m")
    publish(b, 2, odd)
    dead.die()
    page = await proxy_servers.gateway(a, b, dead, other.head._replace(own_revision=False)).text(
        "/metrics/cells"
    )
    assert values(page, "vllm:waiting") == {
        (("cell", "a"), ("model", "m")): 1,
        (("cell", "b"), ("model", odd)): 2,
    }
    assert values(page, "seconds_sum") == {(("cell", "a"),): 1, (("cell", "b"),): 2}
    assert values(page, "omnistage_cell_up") == {
        (("cell", "a"),): 1,
        (("cell", "b"),): 1,
        (("cell", "dead"),): 0,
    }
    families = [(family.name, family.type) for family in text_string_to_metric_families(page)]
    assert len(families) == len(dict(families))
    assert ("seconds", "histogram") in families


async def test_requests_are_counted_by_route_and_outcome(proxy_servers):
    gateway = proxy_servers.gateway(cell := await proxy_servers.cell("a"))
    before = values(await gateway.text("/metrics"), "omnistage_requests_total")
    await gateway.json("POST", "/v1/images/generations")
    await gateway.json("POST", "/v1/audio/voices")
    assert values(await gateway.text("/metrics"), "omnistage_cells_ready") == {(): 1}
    cell.die()
    await gateway.json("POST", "/v1/images/generations")
    after = values(await gateway.text("/metrics"), "omnistage_requests_total")
    grown = {(key[1][1], key[0][1]): count - before.get(key, 0) for key, count in after.items()}
    assert {key: count for key, count in grown.items() if count} == {
        ("images", "finished"): 1,
        ("images", "failed"): 1,
        ("voices", "refused"): 1,
    }
