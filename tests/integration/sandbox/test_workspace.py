"""A cluster's workspace reports a failed component at once, with the end of its log."""

import pytest

from hack.sandbox import SandboxError
from hack.sandbox.workspace import open_workspace

BROKEN = ["sh", "-c", "echo no such flag >&2; exit 3"]


def test_a_wait_ends_when_a_component_dies():
    with open_workspace(with_cgroups=False) as workspace:
        workspace.start("broken", BROKEN)

        with pytest.raises(SandboxError, match=r"(?s)broken exited with status 3.*no such flag"):
            workspace.wait_for("what never happens", lambda: False)


def test_logs_outlive_the_state():
    with open_workspace(with_cgroups=False) as workspace:
        workspace.run("greeter", ["echo", "hello"])
        assert workspace.state.exists()

    assert not workspace.state.exists()
    assert (workspace.logs / "greeter.log").read_text() == "hello\n"
