"""Collects the counts of each scenario, checks them against their goals, and prints them at the end."""

import pytest

from tests.support.e2e import devices, traffic


class Counts:
    def __init__(self, record):
        self._record, self.missed = record, []

    def show(self, what, value):
        self._note(what, value, "")

    def require(self, what, value, *, least=None, most=None, detail=""):
        holds = (least is None or value >= least) and (most is None or value <= most)
        bounds = [f"{word} {n:g}" for word, n in (("at least", least), ("at most", most)) if n is not None]
        goal = f"{least or 0:g}" if most == (least or 0) else ", ".join(bounds)
        self._note(what, value, goal if holds else f"{goal}  MISSED")
        if not holds:
            self.missed.append(f"{what}: {value}, where {goal} is wanted. {detail}")

    def streams(self, results, of="", allowing=()):
        self.require(f"{of}streams complete", results[traffic.COMPLETE], least=1)
        for verdict in traffic.FAULTS:
            if verdict in allowing:
                self.show(f"{of}{verdict}, with an error", results[verdict])
            else:
                self.require(f"{of}{verdict}", results[verdict], most=0, detail=str(dict(results.errors)))
        for error, count in results.errors.most_common(3):
            self.show(f"  {error[:150]}", count)

    def _note(self, what, value, goal):
        self._record("count", (what, f"{value:.3g}" if isinstance(value, float) else str(value), goal))


@pytest.fixture
def counts(record_property):
    return Counts(record_property)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A scenario runs to its end, so that all of its counts are known, and fails if any was missed."""
    result = yield
    assert not (missed := pyfuncitem.funcargs["counts"].missed), "\n".join(missed)
    return result


def pytest_terminal_summary(terminalreporter):
    reports = [each for outcome in ("passed", "failed") for each in terminalreporter.getreports(outcome)]
    counted = [each for each in reports if any(key == "count" for key, _ in each.user_properties)]
    if counted:
        terminalreporter.section("chaos: what was counted, and the goal")
    for report in sorted(counted, key=lambda each: each.start):
        terminalreporter.line(report.head_line.removeprefix("test_").replace("_", " "))
        for _, (what, value, goal) in report.user_properties:
            terminalreporter.line(f"    {what:<58}{value:>9}   {goal}".rstrip(), red="MISSED" in goal)


@pytest.fixture(scope="package", autouse=True)
def _spare_devices(cluster):
    with devices.on_every_node(cluster, gpus=8):
        yield
