"""Tensor parallelism, with vLLM's workers in processes of their own, on a tiny model with random weights."""

import pytest

from tests.support.kv_transfer import pair as pairs

pytestmark = [pytest.mark.models, pytest.mark.slow]

SPLIT = {"tensor_parallel_size": 2, "distributed_executor_backend": "mp", "kv_cache_memory_bytes": 16 << 20}


@pytest.fixture
def model(tmp_path):
    """SmolLM2's heads cannot be halved. Large weights make the answer depend on every one of these."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(
        pairs.manifest()["spec"]["model"], local_files_only=True
    )
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return str(tmp_path)


async def test_each_rank_loads_its_own_share_and_another_split_recomputes(model, caplog):
    with (
        pairs.engine(1, pairs.manifest(model=model)) as unsplit,
        pairs.started(SPLIT, SPLIT, model=model) as pair,
    ):
        question = await pair.question(200)
        expected = await pair.alone(question)
        with pairs.counting() as counted:
            assert await pair.ask(question) == expected
        assert counted == {"loaded": 199, "computed": 1, "used": 1}

        with pairs.counting() as counted:
            assert await pairs.Pair(pair.prefill, unsplit).ask(question) == expected
        assert counted == {"mismatch": 1}
        assert "ranks is 2 there and 1 here" in caplog.text
