"""OpenAI's voice names, which many clients hard-code. Both runtimes map them to the default voice."""

NAMES = frozenset("alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split())  # noqa: SIM905
