"""vLLM's Llama, which ignores the extra arguments that vLLM-Omni's runner passes to its own models."""

from vllm.model_executor.models.llama import LlamaForCausalLM


class Writer(LlamaForCausalLM):
    def forward(self, input_ids, positions, intermediate_tensors=None, inputs_embeds=None, **_):
        return super().forward(input_ids, positions, intermediate_tensors, inputs_embeds)

    def compute_logits(self, hidden_states, *_, **__):
        return super().compute_logits(hidden_states)
