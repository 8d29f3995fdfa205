"""The engine `diffusers`, which runs a diffusers pipeline as one stage, or split over several.

A pipeline has three *parts*: the encoder, the denoiser and the decoder. A stage runs one or more of them.
A *sample* is one image or video of a request. A *workflow* is one of a pipeline's tasks, such as inpainting.
A workflow's *triggers* are the media inputs that select it, such as `image` and `mask_image`.
*Blocks* are the steps of a pipeline in Modular Diffusers. In this package, "pipeline" means a diffusers
pipeline, and not an OmniPipeline.

Modules, from the top layer down:

- `engine`: runs a request through this stage's parts.
- `loading`: reads the stage's engine arguments, and loads its parts of the model.
- `requests`: validates a request, and chooses its workflow.
- `modular`: a pipeline with modular blocks, which can be split into parts.
- `monolithic`: a pipeline without modular blocks, which runs in one stage.
- `model`: the interface that `modular` and `monolithic` implement.
- `checkpoint`: a checkpoint's index, and the download of its components.
- `families`: the table of model families, with FLUX.2 [klein] and Z-Image.
- `minimax`: the family MiniMax-H3.
- `minimax_files`: the keyframes and reference files of MiniMax-H3.
- `minimax_settings`: the video sizes and lengths of MiniMax-H3.
- `state_codec`: serializes the samples' state between two stages.
- `family`: maps requests to a pipeline's inputs, and its outputs to chunks.
- `outputs`: converts decoded frames to image and video chunks.
- `video_length`: converts and validates the length of a video.
- `settings`: the generation settings of a request.
- `step_batching`: continuous batching of denoising steps.
- `batched_calls`: merges several calls of a transformer into one.
- `slots`: limits the requests that run at once.
- `progress`: reports progress to the client and to the stall watchdog.
"""
