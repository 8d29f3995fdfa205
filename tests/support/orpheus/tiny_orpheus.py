"""A Llama with random weights and Orpheus's kind of vocabulary, shaped so that it speaks in whole frames.

Half of its hidden state counts the tokens said so far, and allows four codes next, or the end after the last
frame. The other half is random attention over the prompt, which chooses among those four.
"""

import itertools

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Engine

CODEBOOK_SIZE, FRAMES, WIDTH = 64, 16, 7
BEGIN, END_TEXT, CUSTOM = 256, 257, 258
START_SPEECH, END_SPEECH, START_HUMAN, END_HUMAN, START_AI = range(CUSTOM + 1, CUSTOM + 6)
FIRST_CODE = CUSTOM + 10
_CHOICES = CODEBOOK_SIZE // FRAMES
_COUNTER = 128


def tokenizer():
    """A token for each byte, Llama's special tokens, and Orpheus's own, which are not marked special."""
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    core.add_tokens([f"<custom_token_{n}>" for n in range(10 + WIDTH * CODEBOOK_SIZE)])
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", BEGIN)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|begin_of_text|>", eos_token="<|eot_id|>"
    )


def write(folder):
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=FIRST_CODE + WIDTH * CODEBOOK_SIZE,
        hidden_size=2 * _COUNTER,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=4096,
        initializer_range=0.1,
        bos_token_id=BEGIN,
        eos_token_id=END_TEXT,
    )
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config)
        _teach_to_count(model)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def _teach_to_count(model):
    (layer,), embedding, head = model.model.layers, model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, :_COUNTER] = head[:, :_COUNTER] = 0
    layer.self_attn.o_proj.weight[:_COUNTER] = layer.mlp.down_proj.weight[:_COUNTER] = 0
    starts = [
        FIRST_CODE + place * CODEBOOK_SIZE + frame * _CHOICES
        for frame in range(FRAMES)
        for place in range(WIDTH)
    ]
    steps = [[START_SPEECH], *(list(range(start, start + _CHOICES)) for start in starts), [END_SPEECH]]
    for count, (said, allowed) in enumerate(itertools.pairwise(steps)):
        embedding[said, count], head[allowed, count] = 1, 100


def load(folder):
    import transformers

    return transformers.LlamaForCausalLM.from_pretrained(folder)


def say(model, prompt):
    """The tokens that transformers itself generates, greedily, with the one that ends them."""
    import torch

    made = model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=1000, eos_token_id=END_SPEECH
    )
    return made[0, len(prompt) :].tolist()


class Talker(Engine):
    """The model on transformers, for tests that cannot wait for vLLM."""

    def __init__(self, context):
        super().__init__(context)
        self._model = load(context.stage.model)
        self.model_config, self.tokenizer = {"bos_token_id": BEGIN, "voices": ["tara"]}, tokenizer()

    async def generate(self, params, inputs):
        async for prompt in inputs:
            *codes, last = say(self._model, prompt.token_ids)
            for token in codes:
                yield Chunk(meta={"token_ids": [token]})
            yield Chunk(meta={"token_ids": [last], "finish_reason": "stop"})
