"""Qwen3-TTS on a CPU."""

from omni_cpu.hooks import after_import


@after_import("vllm_omni.model_executor.models.qwen3_tts.qwen3_tts_talker")
def embed_in_the_configured_dtype(module):
    """The talker fixes its embeddings at bfloat16, whatever `dtype` says."""
    talker = module.Qwen3TTSTalkerForConditionalGeneration
    load = talker.load_weights

    def load_weights(self, weights):
        self._embedding_dtype = self._prompt_builder._embedding_dtype = self.vllm_config.model_config.dtype
        return load(self, weights)

    talker.load_weights = load_weights
