"""OpenAI's voice names, which many clients hard-code. Both runtimes read them as a model's default voice."""

NAMES = frozenset("alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split())  # noqa: SIM905
