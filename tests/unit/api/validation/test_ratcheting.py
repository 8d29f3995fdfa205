"""Values that are rejected in a new spec, but tolerated in one that was accepted before."""

import pytest
import yaml

from omnistage_api import loader
from omnistage_api.errors import ManifestError
from tests.support.api.manifests import child, error_text, first_stage, problems

ACCEPTED = {"conditions": [{"type": "Accepted", "status": "True", "observedGeneration": 3}]}
UNQUOTED = child({"stage_id": 0, "env": {"A": 1, "B": True}})


def stored(manifest, generation=3):
    return manifest | {"metadata": manifest["metadata"] | {"generation": generation}, "status": ACCEPTED}


def test_a_spec_that_was_accepted_stays_so_until_it_is_edited():
    assert first_stage(stored(UNQUOTED)).env == {"A": "1", "B": "true"}
    assert len(problems(stored(UNQUOTED, generation=4))) == 2


def test_an_edit_may_keep_the_values_that_serve_but_add_none():
    served = loader.parse_fields(UNQUOTED).spec
    edited = child({"stage_id": 0, "seed": 1, "env": {"A": 1, "B": True}})
    assert loader.parse(edited, served=served).spec.deploy.stage(0).env == {"A": "1", "B": "true"}
    with pytest.raises(ManifestError) as error:
        loader.parse(child({"stage_id": 0, "env": {"A": 2, "B": True, "C": 1}}), served=served)
    assert [path[-1] for path, _ in error.value.problems] == ["A", "C"]


def test_a_file_saved_from_a_cluster_opens_and_its_edits_are_checked():
    (pipeline,) = loader.load(yaml.dump(stored(UNQUOTED)).encode())
    assert pipeline.spec == loader.parse_fields(UNQUOTED).spec
    assert "nnodes: cannot be 2" in error_text(yaml.dump(stored(child({"stage_id": 0, "nnodes": 2}))))
