"""What the operator and `plan` do with values that kubectl changed, and with paths that no pod has."""

import json

from omnistage_api.validation import ratcheting
from tests.support.objects import GPU, cells, node
from tests.support.operator.simulated_cluster import Simulation, plan, settled

FLEET = node("a", {GPU: 8})


def with_env(**env):
    return {"stageOverrides": {"0": {"env": env}}}


def served_unchecked(monkeypatch, **spec):
    """Return a simulation whose spec has served under a release that lacked the checks."""
    manifest = cells()
    manifest["spec"] |= spec
    with monkeypatch.context() as patch:
        patch.setattr(ratcheting, "problems", lambda *_: [])
        return settled(manifest, FLEET)


def test_a_new_pipeline_with_an_unquoted_variable_starts_no_pod():
    manifest = cells()
    manifest["spec"] |= with_env(OCT=8)
    simulation = Simulation(manifest, FLEET)
    assert (simulation.settle(), simulation.reason("Accepted")) == ([], "InvalidSpec")
    assert "env.OCT: should be text" in simulation.conditions["Accepted"].message


def test_a_serving_pipeline_with_it_is_repaired_takes_edits_and_keeps_its_pods_once_it_is_quoted(monkeypatch):
    simulation = served_unchecked(monkeypatch, **with_env(COUNT=1))
    count = len(simulation.uids)
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert (len(simulation.uids), simulation.reason("Accepted")) == (count, "Valid")
    assert any("env.COUNT: should be text" in warning for warning in simulation.status.warnings)

    simulation.edit(replicas=2)
    simulation.settle()
    assert (len(simulation.uids), simulation.reason("Accepted")) == (2 * count, "Valid")

    simulation.edit(**with_env(COUNT=1, OCT=8))
    assert (simulation.settle(), simulation.reason("Accepted")) == ([], "InvalidSpec")

    simulation.edit(**with_env(COUNT="1"))
    assert (simulation.settle(), simulation.reason("Accepted")) == ([], "Valid")
    assert not any("COUNT" in warning for warning in simulation.status.warnings)


def test_an_apply_that_adds_only_a_null_changes_no_spec_and_is_reported():
    manifest = cells()
    manifest["spec"] |= {"stageOverrides": {"0": {"hf_overrides": {}}}}
    simulation = settled(manifest, FLEET)
    written = {"spec": manifest["spec"] | {"stageOverrides": {"0": {"hf_overrides": {"a": None}}}}}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(written)}
    simulation.manifest["metadata"]["annotations"] = annotations
    assert simulation.settle() == []
    assert any("hf_overrides.a" in warning and "<null>" in warning for warning in simulation.status.warnings)


def test_plan_warns_of_a_model_that_no_volume_holds():
    manifest = cells()
    manifest["spec"]["model"] = "/models/mine"
    assert any("no volume of the pod holds /models/mine" in text for text in plan(manifest, FLEET).warnings)


def test_a_huge_key_is_rejected_in_a_new_pipeline_and_a_stored_one_still_is_repaired(monkeypatch):
    huge = with_env(**{"K" * ratcheting.MAX_PATH_LENGTH: "1"})
    new = Simulation(cells(**huge), FLEET)
    assert (new.settle(), new.reason("Accepted")) == ([], "InvalidSpec")
    assert "shorten them" in new.conditions["Accepted"].message

    stored = served_unchecked(monkeypatch, **huge)
    count = len(stored.uids)
    stored.delete(stored.observed.pods[0].body)
    stored.edit(replicas=2)
    stored.settle()
    assert (len(stored.uids), stored.reason("Accepted")) == (2 * count, "Valid")
