"""Adds the pipeline in `omni_cpu.ar_diffusion` to the registries before the command line reads them."""

from omni_cpu.hooks import after_import

WRITER = ("TinyWriter", "omni_cpu.ar_diffusion_writer:Writer")


@after_import("vllm_omni.config.pipeline_registry")
def register_pipeline(registry):
    from omni_cpu import ar_diffusion

    registry.register_pipeline(ar_diffusion.PIPELINE)


@after_import("vllm.model_executor.models.registry")
def register_with_vllm(registry):
    registry.ModelRegistry.register_model(*WRITER)


@after_import("vllm_omni.model_executor.models.registry")
def register_with_vllm_omni(registry):
    registry.OmniModelRegistry.register_model(*WRITER)


@after_import("vllm_omni.diffusion.diffusion_engine")
def warm_up_on_a_small_image(module):
    """The painter would spend 20 seconds on the 512 pixels that upstream asks for."""
    make_request = module.DiffusionEngine._make_dummy_request

    def make_small_request(self, **settings):
        if self.od_config.model_class_name == "DiffusersAdapterPipeline":
            settings |= {"height": 32, "width": 32}
        return make_request(self, **settings)

    module.DiffusionEngine._make_dummy_request = make_small_request
