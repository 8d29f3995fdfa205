"""docs/reference/status.md lists the conditions, reasons and exit codes that the code defines."""

import re
import typing

from hack import paths
from omnistage_api import wiring
from omnistage_api.v1alpha1 import status

PAGE = (paths.ROOT / "docs/reference/status.md").read_text()


def first_cells(heading):
    """Return the first cell of each table row in a section, without the tables' headers."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `?(\w+)`? \|.*\n(?!\|---)", section, re.MULTILINE))


def test_every_condition_has_a_row():
    assert first_cells("Conditions") == set(typing.get_args(status.ConditionType))


def test_every_reason_has_a_row():
    assert first_cells("Reasons") | first_cells("Events") == set(status.Reason)


def test_every_exit_code_of_a_stage_pod_has_a_row():
    codes = {str(code) for name, code in vars(wiring).items() if name.startswith("EXIT_")}
    assert first_cells("Exit codes of stage pods") == codes
