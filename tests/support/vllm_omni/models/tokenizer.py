"""A tokenizer that needs no training and no download."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast


def write(folder, words=(), special=(), ids=None, **settings):
    """One token for each byte, then one for each of `words` and `special`. `settings` go to transformers.

    `ids` numbers those of them whose ids a model's code takes for granted.
    """
    core = Tokenizer(models.BPE(vocab=_vocabulary(ids or {}), merges=[]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_tokens(list(words))
    core.add_special_tokens(list(special))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, **settings)
    tokenizer.save_pretrained(folder)
    return tokenizer


def _vocabulary(ids):
    known = dict(enumerate(sorted(pre_tokenizers.ByteLevel.alphabet())))
    known |= {n: token for token, n in ids.items()}
    return {known.get(n, f"<{n}>"): n for n in range(max(known) + 1)}
