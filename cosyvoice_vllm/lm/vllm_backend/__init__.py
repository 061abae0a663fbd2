"""Runs the LM on vLLM. No other package imports vLLM.

vLLM imports this module in each of its processes, whatever model it serves, so it stays light.
"""


def register() -> None:
    """Register our two models with vLLM. This is the `vllm.general_plugins` entry point."""
    from vllm import ModelRegistry

    from cosyvoice_vllm.lm.paged.network import PagedCosyVoice2Model

    if "CosyVoice2Model" not in ModelRegistry.get_supported_archs():
        ModelRegistry.register_model("CosyVoice2Model", f"{__name__}.model:CosyVoice2Model")
        ModelRegistry.register_model(PagedCosyVoice2Model.__name__, PagedCosyVoice2Model)
