"""Files as editors, shells and kubectl save them, and files that exceed the limits."""

import json

import pytest
import yaml

from omnistage_api import loader, yaml_io
from tests.support.api import manifests

TEXT = manifests.FULL_FILE.read_text().replace("owner: ann", "owner: Zoë \U0001f600")
OBJECT = yaml.safe_load(TEXT)
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}}
STAGE = {"apiVersion": OBJECT["apiVersion"], "kind": "OmniStage", "spec": {"pipeline": "full"}}
STORED = OBJECT | {
    "metadata": {
        "name": "full",
        "generation": 2,
        "resourceVersion": "7",
        "labels": {},
        "managedFields": [{}],
    },
    "status": {"conditions": []},
}

SAVED = {
    "a byte order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "UTF-16 from PowerShell": f"\ufeff{TEXT}".replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16, big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "no last newline": TEXT.rstrip().encode(),
    "tabs after values": TEXT.replace("\n", "\t\n").replace("model: ", "model:\t").encode(),
    "empty documents": f"---\n# nothing\n---\n{TEXT}...\n---\n".encode(),
    "joined by cat": f"\ufeff{yaml.dump(SECRET)}".encode() + f"\ufeff---\n{TEXT}".encode(),
    "JSON": json.dumps(OBJECT, separators=(",", ":")).encode(),
    "JSON with tabs": json.dumps(OBJECT, indent="\t", ensure_ascii=False).encode(),
    "JSON from jq": f"{json.dumps(SECRET)}\n{json.dumps(OBJECT)}\n".encode(),
    "kubectl get": yaml.dump(STORED).encode(),
    "a List": yaml.dump({"apiVersion": "v1", "kind": "List", "items": [SECRET, STORED, STAGE]}).encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_every_form_gives_the_same_pipeline(data):
    (pipeline,) = loader.load(data)
    assert pipeline.spec == loader.parse(OBJECT).spec


def test_several_pipelines_keep_their_order_and_a_problem_names_its_own():
    second = TEXT.replace("name: full", "name: second")
    loaded = loader.load(f"{TEXT}---\n{second}".encode())
    assert [pipeline.metadata.name for pipeline in loaded] == ["full", "second"]
    broken = second.replace("replicas: 2", "replicas: 0")
    assert manifests.error_text(f"{TEXT}---\n{broken}").startswith("pipeline 2: spec.gateway.replicas: ")


def test_merge_keys_are_overridden_by_later_keys_at_any_depth():
    text = b"deep: {a: &a {x: 1, z: 1}, b: &b {<<: *a, x: 2}}\nc: {<<: [*b, {x: 3, w: 3}]}"
    assert yaml_io.read(text)[0]["c"] == {"x": 2, "z": 1, "w": 3}


def test_scalars_are_what_a_cluster_would_be_sent():
    (read,) = yaml_io.read(b"[2020-01-01, 1:30, 1e-5, 1e3, 2.0, y, off, '1', 1e999, ~]")
    assert json.dumps(read) == '["2020-01-01", "1:30", 1e-05, 1000, 2, true, false, "1", "1e999", null]'


UNREADABLE = {
    "empty": ("", "the file holds no OmniPipeline"),
    "other objects": (yaml.dump(SECRET), "the file holds no OmniPipeline"),
    "prose": ("404: Not Found, sorry", "unknown field"),
    "a list": ("- a", "must be a mapping of fields"),
    "a misspelt kind": (TEXT.replace("OmniPipeline", "Omnipipeline"), "kind: should be 'OmniPipeline'"),
    "another version": (TEXT.replace("v1alpha1", "v1"), "apiVersion: should be 'omnistage.io/v1alpha1'"),
    "a tab": ("a:\n\tb: 1", "line 2, column 1: a tab cannot indent YAML; use spaces"),
    "a tab after spaces": ("a:\n  b: 1\n  \tc: 1", "a tab cannot indent YAML"),
    "an indent from a web page": ("a:\n\xa0\xa0b: 1", "line 2, column 1: U+00A0 only looks like a space"),
    "a space from a web page": ("a:\xa01\nb: 1", "U+00A0 only looks like a space"),
    "such a space long before the error": ("a:\xa0 1\n\n# b\nc: 1", "line 1, column 1: U+00A0 only looks"),
    "such a space before a value": ("a: \xa0true", "line 1, column 4: U+00A0 only looks like a space"),
    "such a space after a value": ("a: 1\nb: true\u3000", "line 2, column 4: U+3000 only looks like a space"),
    "such a space before a comment": ("a: 1\u202f# b", "U+202F only looks like a space"),
    "such a space after a dash": ("a:\n  -\xa0b", "U+00A0 only looks like a space"),
    "a space of no width": ("a: b\u200b", "U+200B only looks like a space"),
    "such a space in text, and another error": ('a: "b:\xa0c"\n\nd: [', "not valid YAML"),
    "a key that is another number": ("010: a", "YAML reads the key 010 as 8; quote it"),
    "a fence from a chat": ("```yaml\na: 1\n```", "the file holds a Markdown fence; remove it"),
    "an open quote": ('a: "b\n', "not valid YAML"),
    "Latin-1": ("a: 1\nb: é".encode("latin-1"), "line 2: not text; save the file as UTF-8"),
    "UTF-16 with no mark": ("a: 1".encode("utf-16-le"), "save the file as UTF-8"),
    "UTF-16 cut short": ("a: 1".encode("utf-16")[:-1], "save the file as UTF-8"),
    "a key twice": ("a: 1\nb: 1\na: 2", "line 3, column 1: 'a' is set twice"),
    "a key twice in JSON": ('{"a": 1,\n "a": 2}', "line 2, column 2: 'a' is set twice"),
    "a key that is a boolean": ("n: 2", "YAML reads the key n as false; quote it"),
    "an unrendered template": ("a: {{ name }}", "fill in the {{ template }}"),
    "a key above its merge": ("a: &a {x: 1}\nb: {x: 2, <<: *a}", "move << above it"),
    "a merge of text": ("<<: a", "<< merges only mappings"),
    "an alias with no anchor": ("a: *b", "*b has no anchor"),
    "an alias of itself": ("a: &a [*a]", "*a has no anchor that ends before it"),
}


@pytest.mark.parametrize(("data", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_says_why(data, message):
    assert message in manifests.error_text(data)


def chained(link, count):
    return "a0: &a0 [x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(count)
    )


# Expanded or walked in full, all but the first two of these would exhaust the stack or the memory.
TOO_MUCH = {
    "bytes": ("#" * (yaml_io.MAX_BYTES + 1), "the file is larger than 1 MiB"),
    "depth": ("[" * 33 + "]" * 33, "nested more than 32 levels"),
    "depth that some releases of libyaml stop first": ("[" * 100_000 + "]" * 100_000, "nest"),
    "depth through aliases": (chained("[" * 20 + "@" + "]" * 20, 90), "nested more than 32 levels"),
    "values through aliases": (chained("[@, @, @, @, @, @, @, @, @]", 25), "more than 100,000 values"),
    "text through aliases": (
        f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 90_000}]",
        "aliases make the file larger",
    ),
}


@pytest.mark.parametrize(("text", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_file_past_a_limit_is_rejected(text, message):
    assert message in manifests.error_text(text)


def test_a_file_at_the_limits_is_read():
    nested = "[" * yaml_io.MAX_DEPTH + "]" * yaml_io.MAX_DEPTH
    assert yaml_io.read(f"{nested} ".ljust(yaml_io.MAX_BYTES, "#").encode()) == [json.loads(nested)]
