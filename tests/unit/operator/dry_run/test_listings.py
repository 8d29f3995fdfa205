"""A listing that is larger than the reader's window gives the same objects, and the same errors."""

import io
import json

import pytest
import yaml

from omnistage_api.errors import ManifestError
from omnistage_operator.dry_run import listings
from tests.support.objects import node, tenant

WINDOW = 40_000
NODES = [node(f"n{index}", labels={"city": "Zürich 東京"}) for index in range(250)]
LISTING = {"apiVersion": "v1", "items": NODES, "kind": "List", "metadata": {}}
BARE = [{key: value for key, value in body.items() if key != "kind"} for body in NODES]
INDENTED = json.dumps(LISTING, indent=4, ensure_ascii=False)
HALVES = [LISTING | {"items": NODES[:100]}, LISTING | {"items": NODES[100:]}]
SAVED = {
    "json": lambda: INDENTED.encode(),
    "powershell json": lambda: INDENTED.replace("\n", "\r\n").encode("utf-16"),
    "appended json": lambda: "\n".join(map(json.dumps, HALVES)).encode(),
    "json lines": lambda: "\n".join(map(json.dumps, NODES)).encode(),
    "only the items": lambda: json.dumps(NODES).encode(),
    "from the API": lambda: json.dumps({"kind": "NodeList", "items": BARE}).encode(),
    "from the API, with sorted keys": lambda: json.dumps({"items": BARE, "kind": "NodeList"}).encode(),
    "appended yaml": lambda: "".join(yaml.dump(half, Dumper=yaml.CSafeDumper) for half in HALVES).encode(),
}


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(listings, "MAX_OBJECT_SIZE", WINDOW)


def read(data):
    return [body | {"kind": kind} for kind, body in listings.objects(io.BytesIO(data))]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_objects(form):
    data = SAVED[form]()
    assert len(data) > WINDOW
    assert read(data) == NODES


@pytest.mark.parametrize("form", ["json", "appended yaml"])
def test_an_object_is_yielded_before_the_file_has_been_read(form):
    file = io.BytesIO(SAVED[form]() * 4)
    next(listings.objects(file))
    assert file.tell() < 3 * WINDOW < len(file.getvalue())


def test_a_syntax_error_names_its_line():
    before, _, after = INDENTED.partition('"n200"')
    with pytest.raises(ManifestError, match=f"line {len(before.splitlines())}: Expecting value"):
        read(f"{before}n200{after}".encode())


@pytest.mark.parametrize("end", ["{", '"name": "n2', "},", "}\n    ]", '"List",'])
def test_json_that_was_cut_off_is_an_error(end):
    with pytest.raises(ManifestError, match="not valid JSON"):
        read(INDENTED[: INDENTED.rindex(end) + len(end)].encode())


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_an_object_that_is_too_large_is_an_error(dump):
    pod = tenant("large", "a", {}) | {"data": ["x" * 100] * (WINDOW // 30)}
    with pytest.raises(ManifestError, match="an object is larger than"):
        read(dump({"items": [pod]}).encode())


def test_a_small_file_may_be_json_that_was_edited_by_hand():
    assert read(b'{"items": [{"kind": "Node"},], # A comment.\n}') == [{"kind": "Node"}]
