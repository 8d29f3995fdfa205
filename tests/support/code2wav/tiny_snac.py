"""A SNAC checkpoint with random weights, in the layout of hubertsiuzdak/snac_24khz.

Only the widths are smaller. The rates, strides and kernels, which decide what a window needs, are the same.
"""

import json

SNAC_24KHZ = {
    "sampling_rate": 24000,
    "encoder_dim": 48,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 1024,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "codebook_size": 4096,
    "codebook_dim": 8,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}
TINY = SNAC_24KHZ | {"encoder_dim": 2, "decoder_dim": 64}


def write(folder, **changes):
    """Write config.json, with these changes, and pytorch_model.bin. Returns the folder."""
    import snac
    import torch

    config = TINY | changes
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = snac.SNAC(**config)
    # As initialised, each layer damps its input, and the sound would hardly depend on the codes.
    for layer in model.decoder.modules():
        if isinstance(layer, torch.nn.ConvTranspose1d):
            layer.parametrizations.weight.original0.data *= 2
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder
