"""The termination message of a container."""

from omnistage_api import wiring
from omnistage_runtime.process import termination


def test_the_termination_log_keeps_the_cause_and_the_last_lines_within_the_kubelet_s_limit(tmp_path):
    (path := tmp_path / "log").touch()
    termination.write(path, "two\nlines", [f"{'é' * 100} {number}" for number in range(40)])
    cause, _, lines = path.read_text().partition(wiring.LOG_MARK)
    assert (cause, lines[-3:]) == ("two lines", " 39")
    assert 3800 < path.stat().st_size <= 4096
