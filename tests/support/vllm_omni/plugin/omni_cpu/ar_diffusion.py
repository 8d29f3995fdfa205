"""The smallest AR to diffusion pipeline: a Llama writes a caption, and Stable Diffusion paints it."""

from vllm_omni.config.stage_config import PipelineConfig, StageExecutionType, StagePipelineConfig

PIPELINE = PipelineConfig(
    model_type="ar_diffusion",
    stages=(
        StagePipelineConfig(
            stage_id=0,
            model_stage="writer",
            execution_type=StageExecutionType.LLM_AR,
            final_output=True,
            final_output_type="text",
            engine_output_type="text",
            owns_tokenizer=True,
            model_arch="TinyWriter",
            model_subdir="writer",
            tokenizer_subdir="writer",
            prompt_transform_func=f"{__name__}.without_image_settings",
        ),
        StagePipelineConfig(
            stage_id=1,
            model_stage="painter",
            execution_type=StageExecutionType.DIFFUSION,
            input_sources=(0,),
            final_output=True,
            final_output_type="image",
            model_arch="DiffusersAdapterPipeline",
            custom_process_input_func=f"{__name__}.caption",
        ),
    ),
)


def without_image_settings(prompt, sampling_params):
    """The API adds the image's size for a multimodal processor, which the writer lacks."""
    if isinstance(prompt, dict):
        prompt.pop("mm_processor_kwargs", None)
    return prompt


def caption(source_outputs, prompt=None, requires_multimodal_data=False):
    """The painter sees only what the writer wrote, never the user's prompt."""
    written = source_outputs[0].outputs[0]
    return {"prompt": getattr(written, "cumulative_text", None) or written.text}
