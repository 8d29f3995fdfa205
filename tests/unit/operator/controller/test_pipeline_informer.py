"""The cache of pipelines and their children, as watch events and listings overtake each other."""

from omnistage_operator import names
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.pipeline_informer import PipelineInformer
from omnistage_operator.settings import Settings

DEMO = ("ours", "demo")


def child(name, namespace="ours", pipeline="demo", kind="Pod", version="1"):
    labels = names.labels(pipeline) if pipeline else {}
    metadata = {"name": name, "uid": name, "namespace": namespace, "resourceVersion": version}
    return {"kind": kind, "metadata": metadata | {"labels": labels}}


async def test_only_what_was_known_before_the_listing_and_is_not_in_it_is_reported_as_deleted():
    informer = PipelineInformer(Settings(namespaces=["ours", "deleted"]))
    ours = [child("kept"), child("missed"), child("swept", "deleted")]
    others = [child("elsewhere", "theirs"), child("tenant", pipeline=None)]
    assert [body for body in ours + others if informer.see(body)] == ours

    class Listing:
        async def list_objects(self, kind, namespace=None, **query):
            if namespace == "deleted":
                raise ApiError("forbidden", 403)
            if kind == "Pod":
                informer.see(child("new"))
                informer.see(child("just-deleted"), gone=True)
                yield child("kept")
                yield child("just-deleted")

    events = [(body["metadata"]["name"], gone) for body, gone in await informer.relist(Listing())]
    assert events == [("missed", True), ("swept", True), ("kept", False)]


def test_an_event_concerns_its_pipeline_only_if_the_object_has_changed():
    informer = PipelineInformer(Settings())
    events = [child("pod"), child("pod"), child("pod", version="2"), child("pod", pipeline=None, version="3")]
    assert [informer.see(body) for body in events] == [{DEMO}, set(), {DEMO}, {DEMO}]
    assert informer.objects(DEMO) == []


def test_a_network_policy_of_someone_else_concerns_every_pipeline_of_its_namespace():
    informer = PipelineInformer(Settings())
    for name, namespace in (("demo", "ours"), ("other", "ours"), ("far", "theirs")):
        informer.see(child(name, namespace, pipeline=None, kind="OmniPipeline"))
    policy = child("deny", pipeline=None, kind="NetworkPolicy")
    assert informer.see(policy) == {DEMO, ("ours", "other")}
    assert informer.snapshot(DEMO).other_policies == [policy]
    assert informer.snapshot(("theirs", "far")).other_policies == []
