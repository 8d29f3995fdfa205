"""The engine `snac_code2wav`, which decodes the codes of the SNAC audio codec.

Modules, from the top layer down:

- `engine`: the engine, which loads a SNAC checkpoint.
- `codec`: SNAC's decoder as a Code2Wav codec, with reproducible noise.
- `cuda_graphs`: captures the decoder's forward pass as CUDA graphs, and replays them.
"""
