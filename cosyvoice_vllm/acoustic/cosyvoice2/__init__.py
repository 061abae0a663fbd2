"""CosyVoice2's flow and vocoder."""

from cosyvoice_vllm.acoustic.cosyvoice2.flow import Encoder, Estimator
from cosyvoice_vllm.acoustic.cosyvoice2.vocoder import Centred
from cosyvoice_vllm.acoustic.model import Networks

NETWORKS = Networks(Encoder, Estimator, Centred)
