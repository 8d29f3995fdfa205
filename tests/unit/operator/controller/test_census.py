"""What the autoscaler is told after a watch has lapsed."""

from omnistage_operator import names
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.census import Census


def pod(name, namespace="ours", pipeline="demo"):
    labels = names.labels(pipeline) if pipeline else {}
    return {"kind": "Pod", "metadata": {"name": name, "uid": name, "namespace": namespace, "labels": labels}}


async def test_only_what_was_known_before_the_listing_and_is_not_in_it_has_vanished():
    census = Census(["Pod"], ["ours", "deleted"])
    ours = [pod("kept"), pod("missed"), pod("swept", "deleted")]
    others = [pod("elsewhere", "theirs"), pod("tenant", pipeline=None)]
    assert [body for body in ours + others if census.see(body, gone=False)] == ours

    class Listing:
        async def list_objects(self, _, namespace, **query):
            if namespace == "deleted":
                raise ApiError("forbidden", 403)
            census.see(pod("new"), gone=False)
            yield pod("kept")

    assert [body["metadata"]["name"] for body in await census.vanished(Listing())] == ["missed", "swept"]
