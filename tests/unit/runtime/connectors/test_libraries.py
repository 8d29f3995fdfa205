"""The table of transfer libraries. `test_conformance` runs the real libraries, in slow tests."""

import runpy
import sys
from unittest import mock

import pytest

from omnistage_runtime.connectors import libraries


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("connector", libraries.TABLE)
def test_each_row_names_the_class_for_its_connector(connector, monkeypatch):
    for package in ("mooncake", "nixl"):
        monkeypatch.setitem(sys.modules, package, mock.Mock())
    info = libraries.TABLE[connector]
    assert runpy.run_module(info.module)[info.class_name].connector == connector
