"""The fixture that gives the chat tests a pipeline with a scripted stage."""

import pytest

from tests.support.chat import chat_pipelines


@pytest.fixture
def stage(serve):
    """Starts doubles whose thinker is an Actor with this script."""
    return lambda *script, **options: serve(chat_pipelines.manifest(script, **options))
