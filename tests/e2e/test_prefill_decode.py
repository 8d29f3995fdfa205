"""deploy/prefill-decode.yaml, unchanged and on real weights: a KV cache goes from one pod to another."""

import httpx
import pytest

from hack.demo import conversation
from hack.sandbox.relay import relay
from omnistage_api import wiring
from tests.support.kv_transfer import pair
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.nodes

TOKENS = 16
# Less than one block of the cache, and more than one.
QUESTIONS = [pair.QUESTION, "The sea and the sky are blue. " * 20 + "What is the capital of France?"]


def in_one_piece(name):
    """Each question's greedy answer and its prompt's length, from the model in transformers."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, local_files_only=True, dtype="float32")
    for question in QUESTIONS:
        prompt = tokenizer.apply_chat_template(
            user_messages(question), add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        given = prompt["input_ids"].shape[1]
        made = model.generate(**prompt, do_sample=False, max_new_tokens=TOKENS)[0, given:]
        yield tokenizer.decode(made, skip_special_tokens=True), given, len(made)


def in_two_stages(url):
    with conversation.connect(url) as client:
        for question in QUESTIONS:
            answer = client.chat.completions.create(
                model="chat", messages=user_messages(question), temperature=0, max_tokens=TOKENS
            )
            yield (
                answer.choices[0].message.content,
                answer.usage.prompt_tokens,
                answer.usage.completion_tokens,
            )


def test_the_decode_pod_answers_as_the_whole_model_without_recomputing_the_prompt(space):
    space.kubectl("apply", "--filename", pair.FILE)
    expected = list(in_one_piece(pair.manifest()["spec"]["model"]))
    space.patience = 900
    space.condition("Ready", "Serving", "prefill-decode")
    pods = space.by_stage("prefill-decode")
    assert pods.keys() == {"prefill", "decode"}

    with space.cluster.forward(space.name, "prefill-decode", 8000) as url:
        assert list(in_two_stages(f"{url}/v1")) == expected

    with relay(space.cluster.node_network, (pods["decode"]["status"]["podIP"], wiring.http_port(1))) as port:
        page = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text
    # Only each prompt's last token is computed. The warm-up's tokens would show here too.
    loaded = sum(given - 1 for _, given, _ in expected)
    assert +pair.tally(page) == {"loaded": loaded, "computed": 2, "used": 2}
