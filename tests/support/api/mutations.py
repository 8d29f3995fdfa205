"""Random edits of a manifest, from a fixed seed, for tests of what must hold for any input."""

import copy
import random

from tests.support.api import manifests

_VALUES = [
    *(manifests.REMOVED, None, True, False, 0, 1, 2, 3, -1, 15, 0.5, 2**40, 1e30),
    *("", " ", "0", "2", "0,1", "1,1", "cpu", "cuda", "true", "text", "audio", "messages", "codes", "1Gi"),
    *("vllm", "piper_acoustic", "my.Engine", "thinker", "a=b", "é\u2028\U0001f600", "x" * 600),
    *([], [0], [None], [[]], [{}], [{"name": []}], [{"name": "stage"}], [{"stage_id": 3}]),
    *({}, {"": 1}, {"name": None}, {"stages": []}, {"stage_id": 1}, {"env": [{}]}),
    *({"devices": "2,3"}, {"num_replicas": 2}, {"ulysses_degree": 2}, {"use_hsdp": True}, {"name": "Other"}),
    *("PerStage", "SinglePod", "npu", "v2", "bagel", "bagel.yaml", "vllm-omni", "diffusion"),
]
_KEYS = [
    *("env", "ports", "volumes", "tolerations", "containers", "devices", "num_replicas", "engine", "cpu"),
    *("runtime", "engine_args", "engine_extras", "parallel_config", "omni_kv_config", "hsdp_shard_size"),
]
_TOKENS = [
    *(b"\t", b"\n", b"\r", b"\x00", b"\xff", b"\xef\xbb\xbf", b"\xc2\xa0", b"\n---\n", b"%YAML 9.9\n", b"? "),
    *(b"[", b"]", b"{", b"}", b'"', b"'", b": ", b"- ", b"#", b"|", b"&a ", b"*a", b"*template", b"<<: "),
    *(
        b"!!bool ",
        b"!!int ",
        b"!!map ",
        b"!!binary ",
        b"!!set ",
        b"!%ff ",
        b"!x!y ",
        b'"\\ud800"',
        b"9" * 5000,
    ),
]


def _places(node, steps):
    yield steps, node
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from _places(node[key], [*steps, key])


def objects(count, file=manifests.FULL_FILE):
    """The manifest, each time with one or two values of its spec replaced, removed or added."""
    chance = random.Random(1)
    for _ in range(count):
        manifest = manifests.full(file=file)
        for _ in range(chance.randint(1, 2)):
            steps, node = chance.choice(list(_places(manifest["spec"], ["spec"]))[1:])
            value = chance.choice(_VALUES)
            if value is not manifests.REMOVED:
                value = copy.deepcopy(value)
                if isinstance(node, dict) and chance.random() < 0.6:
                    steps = [*steps, chance.choice(_KEYS)]
            manifests.put(manifest, steps, value)
        yield manifest


def files(data, count):
    """`data`, each time with a few bytes replaced by something that means much to a parser."""
    chance = random.Random(1)
    starts = [0, *(at + 1 for at, byte in enumerate(data) if byte in b" \n")]
    for _ in range(count):
        at = chance.choice(starts)
        yield data[:at] + chance.choice(_TOKENS) + data[at + chance.choice((0, 0, 1, 8, len(data))) :]
