"""What is asked of the pipeline: the task, the prompts, and the fields that make its answers stream."""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage.errors import INVALID, CommandError
from omnistage.generate import jobs as generate_jobs
from omnistage.generate.prompts import Prompt
from omnistage_api import Json, errors

# A model that never stops would otherwise decide how long the run takes.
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

# Each would change what is measured, or how it is read.
_FIXED = ("format", "n", "stream_options")
_CHAT_STREAM: Json = {"stream": True, "stream_options": {"include_usage": True}}


class _Task(NamedTuple):
    prompts: Sequence[str]
    settings: Json
    fields: Json


# With no --task, the first that the pipeline offers is taken, since it goes through the most stages.
_TASKS = {
    "spoken-chat": _Task(_QUESTIONS, {"max_tokens": MAX_TOKENS}, _CHAT_STREAM),
    # WAV says its own sample rate, and events say whether the answer is whole.
    "speech": _Task(_SENTENCES, {}, {"response_format": "wav", "stream_format": "sse"}),
    "chat": _Task(_QUESTIONS, {"max_tokens": MAX_TOKENS}, _CHAT_STREAM),
}


class Workload(NamedTuple):
    task: str
    settings: Json
    jobs: list[generate_jobs.Job]


def check_task(asked: str | None) -> None:
    if asked is not None and asked not in _TASKS:
        raise CommandError(
            f"--task: cannot measure {asked!r}; {errors.suggest_or_list(asked, _TASKS)}", INVALID
        )


def make(
    asked: str | None,
    server: generate_jobs.Server,
    source: str | None,
    prompts: Sequence[Prompt],
    settings: Json,
) -> Workload:
    """With no `source`, the prompts are the task's own."""
    name = _likely_task(server) if asked is None else generate_jobs.task_name(asked, server, prompts)
    task = _TASKS[name]
    if source is None:
        source, prompts = "built-in", [Prompt(n, text, False, {}) for n, text in enumerate(task.prompts, 1)]
    _check_fixed("The settings", settings)
    for prompt in prompts:
        _check_fixed(f"{source}: line {prompt.line}", prompt.settings)
    settings = task.settings | settings
    # The native runtime streams a chat's sound only as raw samples.
    format = {"format": "pcm"} if server.native and name == "spoken-chat" else {}
    jobs = generate_jobs.jobs(name, server, source, prompts, settings | format)
    return Workload(name, settings, [job._replace(body=job.body | task.fields) for job in jobs])


def _likely_task(server: generate_jobs.Server) -> str:
    for name in _TASKS:
        if name in server.tasks:
            return name
    known = f"offers {', '.join(server.tasks)}" if server.tasks else "does not say what it offers"
    remedy = "only these can be measured" if server.tasks else "name one of these with --task"
    raise CommandError(f"The model {server.model!r} {known}; {remedy}: {', '.join(_TASKS)}.", INVALID)


def _check_fixed(place: str, settings: Json) -> None:
    for key in _FIXED:
        if key in settings:
            raise CommandError(f"{place}: {key!r} is set by this command", INVALID)
