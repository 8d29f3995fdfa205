"""The workload of a run: the task, the prompts, and the request fields that make the responses stream."""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage.errors import INVALID, CommandError
from omnistage.generate import jobs
from omnistage.generate.jobs import PromptJob, ServedModel
from omnistage.generate.prompts import PromptLine
from omnistage_api import Json, errors

# Without a limit, a model that never stops would decide how long the run takes.
MAX_TOKENS = 128

_SENTENCES = (
    "Your parcel left the depot this morning, and should be with you before six.",
    "Thanks for waiting.",
    "The next train to the airport leaves from platform four in eleven minutes. It stops at every station.",
    "I could not find that booking. Could you read me the number once more?",
    "Rain will spread from the west overnight and clear by noon, leaving a cold, bright afternoon.",
    "Turn left at the bakery, then follow the river.",
    "Warm the oil in a wide pan, add the onions, and stir until they are soft. Then pour in the stock, "
    "cover the pan, and leave it on a low heat for twenty minutes.",
    "Your appointment has been moved to Thursday at half past nine.",
    "The keeper climbed the stairs, lit the lamp, and watched the last boat come in through the fog.",
    "Is there anything else that I can help you with today?",
)
_QUESTIONS = (
    "Why is the sky blue? Answer in two sentences.",
    "Suggest a quick dinner for two.",
    "How does a bicycle stay upright? Keep it short.",
    "Give me three tips for sleeping better.",
    "What causes the tides?",
    "Tell me a very short story about a lighthouse.",
    "How do I get a coffee stain out of a shirt?",
    "Explain compound interest to a child.",
    "What should I pack for a weekend in the mountains?",
    "Describe autumn in a few sentences.",
)

# The user may not set these, because each would change what is measured or how the response is read.
_RESERVED_SETTINGS = ("format", "n", "stream_options")
_CHAT_STREAM: Json = {"stream": True, "stream_options": {"include_usage": True}}


class _BenchTask(NamedTuple):
    default_prompts: Sequence[str]
    default_settings: Json
    streaming_fields: Json


# With no --task, the first of these tasks that the pipeline offers is used, since earlier tasks run more
# stages.
_TASKS = {
    "spoken-chat": _BenchTask(_QUESTIONS, {"max_tokens": MAX_TOKENS}, _CHAT_STREAM),
    # A WAV header gives the sample rate, and events show whether the response is complete.
    "speech": _BenchTask(_SENTENCES, {}, {"response_format": "wav", "stream_format": "sse"}),
    "chat": _BenchTask(_QUESTIONS, {"max_tokens": MAX_TOKENS}, _CHAT_STREAM),
}


class BenchWorkload(NamedTuple):
    """The requests that a run repeats, with the task and the settings that they were built from."""

    task: str
    settings: Json
    jobs: list[PromptJob]


def check_task(requested: str | None) -> None:
    """Raise a `CommandError` if `--task` names a task that cannot be measured."""
    if requested is not None and requested not in _TASKS:
        remedy = errors.suggest_or_list(requested, _TASKS)
        raise CommandError(f"--task: cannot measure {requested!r}; {remedy}", INVALID)


def build(
    requested_task: str | None,
    model: ServedModel,
    source: str | None,
    prompts: Sequence[PromptLine],
    settings: Json,
) -> BenchWorkload:
    """Return the workload for the prompts of the file `source`, or for built-in prompts if that is None."""
    name = (
        _default_task(model) if requested_task is None else jobs.choose_task(requested_task, model, prompts)
    )
    task = _TASKS[name]
    if source is None:
        source = "built-in"
        prompts = [
            PromptLine(line, text, is_file=False, settings={})
            for line, text in enumerate(task.default_prompts, 1)
        ]
    _check_reserved("The settings", settings)
    for prompt in prompts:
        _check_reserved(f"{source}: line {prompt.line}", prompt.settings)
    settings = task.default_settings | settings
    # The native runtime streams a chat's audio only as raw samples.
    format = {"format": "pcm"} if model.is_native and name == "spoken-chat" else {}
    plain_jobs = jobs.build(name, model, source, prompts, settings | format)
    streaming_jobs = [job._replace(body=job.body | task.streaming_fields) for job in plain_jobs]
    return BenchWorkload(name, settings, streaming_jobs)


def _default_task(model: ServedModel) -> str:
    for name in _TASKS:
        if name in model.tasks:
            return name
    if model.tasks:
        problem = f"offers {', '.join(model.tasks)}; only these can be measured"
    else:
        problem = "does not say what it offers; name one of these with --task"
    raise CommandError(f"The model {model.name!r} {problem}: {', '.join(_TASKS)}.", INVALID)


def _check_reserved(location: str, settings: Json) -> None:
    for key in _RESERVED_SETTINGS:
        if key in settings:
            raise CommandError(f"{location}: {key!r} is set by this command", INVALID)
