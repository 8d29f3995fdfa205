"""Every Python name that the release's docs and examples show is still there."""

import dataclasses
import importlib
import inspect
import logging

import pytest

# By module, under omnistage_runtime. A class is followed by the members that the docs show.
NAMES = {
    "chunks": {"Chunk": "text tensors meta source mark", "Mark": "state after", "audio": ""},
    "engines": {
        "Engine": "generate admit hold rehearsal rehearsals resumption take_up check close model_config"
        " tokenizer abilities voice_names edits concurrency steps meter",
        "Context": "stage settings report",
    },
    "engines.weights": {"fetch": ""},
    "engines.meters": {"Meter": "set waited"},
    "engines.arguments": {"parse": ""},
    "engines.code2wav": {
        "Codec": "layout decode prepare",
        "Layout": "",
        "Code2Wav": "",
        "Arguments": "",
        "Excerpt": "codes start seed",
        "Shape": "",
    },
    "processors": {
        "prompt": "",
        "chunks": "",
        "payload": "",
        "repeatable": "",
        "Context": "request_id params own target tokenizer token_id",
        "Model": "stage config integer",
    },
    "processors.codes": {"frames": "", "wrap": "", "flatten": ""},
    "processors.sentences": {"split": ""},
    "processors.spoken": {"split": ""},
    "processors.transcripts": {"fill": ""},
    "prompts": {"ArPrompt": "token_ids messages text sampling", "DiffusionPrompt": ""},
    "errors": {"RequestError": "", "BusyError": "", "StartError": "", "ModelUnavailableError": ""},
    "resuming": {"Way": "REPEAT CONTINUE SEEK", "seed": "", "Past": "said mark state"},
    "media.files": {"is_file": ""},
    "media.decode": {"image": "", "video": "", "sound": ""},
    "media.frames": {"stack": ""},
    "tensors": {"to_torch": ""},
    "warmup": {"is_synthetic": ""},
}


def members(owner):
    """Return its attributes, with the fields that only an instance has."""
    annotated = {name for base in inspect.getmro(owner) for name in inspect.get_annotations(base)}
    fields = {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else set()
    return {*dir(owner), *annotated, *fields}


@pytest.mark.parametrize("module", NAMES)
def test_the_runtime_s_names_import(module):
    imported = importlib.import_module(f"omnistage_runtime.{module}")
    for name, shown in NAMES[module].items():
        found = getattr(imported, name)
        if shown:
            assert set(shown.split()) - members(found) == set()


def test_the_api_s_names_import():
    from omnistage_api import Json, crd, wiring

    assert Json is not None
    assert 'if __name__ == "__main__"' in inspect.getsource(crd)
    assert "engine_args" in wiring.StageSettings.model_fields


def test_requests_are_logged_under_the_documented_name():
    importlib.import_module("omnistage_runtime.gateway.server")
    assert "omnistage_runtime.requests" in logging.Logger.manager.loggerDict
