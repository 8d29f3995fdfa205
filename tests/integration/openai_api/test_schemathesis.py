"""Requests that schemathesis generates from the gateway's own OpenAPI schema get no 5xx.

Generated names and files would all be rejected at once. So the field that an error names is given a real
value, or dropped, and the request is sent again until it reaches the stages. The manifest allows no media
host, so no generated URL is ever fetched.
"""

import asyncio
import collections
import contextlib
import re

import pytest
import schemathesis
from schemathesis.engine import events, from_schema

from tests.support.runtime import all_routes, in_process, payloads, waits

SEED = 1
FILES = {
    "image": "image images url reference_image mask mask_image image_reference first_frame last_frame",
    "video": "input_reference input_references video_reference",
    "audio": "file audio_reference",
}


class RequestFixer:
    def __init__(self, folder, kept_video, spare_video):
        files = {"image": all_routes.image(), "video": all_routes.video(folder), "audio": all_routes.AUDIO}
        parts = [
            {"type": f"{kind}_url", f"{kind}_url": {"url": all_routes.url(files[kind])}} for kind in files
        ]
        self._real = {
            "model": "doubles",
            "prompt": "a cat",
            "input": "hi",
            "messages": payloads.user_messages(parts),
        }
        self._files = {name: files[kind] for kind, names in FILES.items() for name in names.split()}
        self._names = {
            "GET": {"name": "doubles", "video_id": kept_video},
            "DELETE": {"video_id": spare_video},
        }
        self.statuses, self.faults = collections.defaultdict(collections.Counter), []

    @contextlib.contextmanager
    def hooked(self):
        @schemathesis.hook
        def after_call(context, case, response):
            self.statuses[case.operation.label][response.status_code] += 1
            # A stream that fails has already sent its status.
            if response.status_code >= 500 or b'"type":"server_error"' in response.content:
                self.faults.append((case.operation.label, response.content[-300:], repr(case.body)[:1000]))
            elif response.status_code >= 400 and case.method == case.operation.method.upper():
                self._resend(case, response.json()["error"]["param"] or "")

        try:
            yield
        finally:
            schemathesis.hooks.GLOBAL_HOOK_DISPATCHER.unregister(after_call)

    def _resend(self, case, param):
        names = {key: self._names[case.method][key] for key in case.path_parameters or ()}
        body = self._fixed(case, re.match(r"[^.[]*", param)[0]) if isinstance(case.body, dict) else case.body
        if body != case.body or names != (case.path_parameters or {}):
            case.operation.Case(
                path_parameters=names, query=case.query, body=body, media_type=case.media_type
            ).call()

    def _fixed(self, case, field):
        real = self._real.get(field, file := self._files.get(field))
        if file and case.media_type == "application/json":
            real = all_routes.url(file)
        others = {key: value for key, value in case.body.items() if key != field}
        return others if real is None else others | {field: real}


def run(address, phases, examples):
    """What schemathesis itself could not do, such as get an answer."""
    settings = {
        "seed": SEED,
        "request-timeout": waits.TIMEOUT_SECONDS,
        "suppress-health-check": ["all"],
        "cache": {"enabled": False},
        "checks": {"enabled": False, "not_a_server_error": {"enabled": True}},
        "generation": {"max-examples": examples, "database": "none", "no-shrink": True},
        "phases": {"enabled": False} | {phase: {"enabled": True} for phase in phases},
    }
    config = schemathesis.Config.from_dict(settings)
    schema = schemathesis.openapi.from_url(f"{address}/openapi.json", config=config)
    errors = events.NonFatalError | events.FatalError
    return [event for event in from_schema(schema).execute() if isinstance(event, errors)]


@pytest.mark.parametrize(
    ("phases", "examples"),
    [
        pytest.param(["fuzzing"], 25, id="short", marks=pytest.mark.processes),
        pytest.param(["coverage", "fuzzing"], 200, id="long", marks=pytest.mark.slow),
    ],
)
async def test_no_request_is_a_server_error(serve, tmp_path, monkeypatch, caplog, phases, examples):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    pipeline = await serve(
        all_routes.manifest(painter=all_routes.SmallPainter, filmer=all_routes.SmallFilmer)
    )
    videos = [(await pipeline.http.post("/v1/videos", json={"prompt": "a cat"})).json()["id"] for _ in "ab"]
    with (fixer := RequestFixer(tmp_path, *videos)).hooked():
        errors = await asyncio.to_thread(run, f"http://{in_process.HOST}:{pipeline.port}", phases, examples)
    await waits.until(lambda: not pipeline.active(), 10 * waits.TIMEOUT_SECONDS)

    print(*(f"{label}: {dict(counts)}" for label, counts in fixer.statuses.items()), sep="\n")
    assert (fixer.faults, errors) == ([], [])
    # A video job that fails does so after its request has been answered.
    assert [record.message for record in caplog.records if record.name.startswith("omnistage")] == []
    listed = [route for route in all_routes.routes(pipeline) if route.include_in_schema]
    operations = {f"{method} {route.path_format}" for route in listed for method in route.methods}
    assert {label for label, counts in fixer.statuses.items() if counts[200]} == operations
    assert pipeline.ended("finished").keys() == pipeline.stages.keys()
