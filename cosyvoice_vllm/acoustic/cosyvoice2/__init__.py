"""CosyVoice2's flow and vocoder."""

from cosyvoice_vllm.acoustic.cosyvoice2.encoder import Encoder
from cosyvoice_vllm.acoustic.cosyvoice2.estimator import Estimator
from cosyvoice_vllm.acoustic.cosyvoice2.vocoder import Centred
from cosyvoice_vllm.acoustic.hift.vocoder import Vocoder
from cosyvoice_vllm.acoustic.networks import Context, Networks

_EAGER_AHEAD = 8  # frames, at which a first chunk's last one is off by about 0.5%


def _context(vocoder: Vocoder) -> Context:
    frames = vocoder.frames_behind(source_spread=vocoder.config.frame_samples // 2)
    return Context(behind=frames, ahead=frames, eager_ahead=_EAGER_AHEAD)


NETWORKS = Networks(Encoder, Estimator, Centred, _context)
