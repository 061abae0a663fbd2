"""CosyVoice3's flow and vocoder."""

from cosyvoice_vllm.acoustic.cosyvoice3.flow import Encoder, Estimator
from cosyvoice_vllm.acoustic.cosyvoice3.vocoder import Causal
from cosyvoice_vllm.acoustic.model import Networks

NETWORKS = Networks(Encoder, Estimator, Causal)
