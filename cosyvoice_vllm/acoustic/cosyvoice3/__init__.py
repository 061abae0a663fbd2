"""CosyVoice3's flow and vocoder."""

from cosyvoice_vllm.acoustic.cosyvoice3.encoder import Encoder
from cosyvoice_vllm.acoustic.cosyvoice3.estimator import Estimator
from cosyvoice_vllm.acoustic.cosyvoice3.vocoder import Causal
from cosyvoice_vllm.acoustic.hift.vocoder import Vocoder
from cosyvoice_vllm.acoustic.networks import Context, Networks


def _context(vocoder: Vocoder) -> Context:
    """The look-ahead is so short that a first chunk takes all of it too."""
    # The Fourier transforms read a few samples ahead, which takes one more frame.
    ahead = max(vocoder.pre.ahead, vocoder.source.pitch_ahead) + 1
    return Context(behind=vocoder.frames_behind(source_spread=0), ahead=ahead, eager_ahead=ahead)


NETWORKS = Networks(Encoder, Estimator, Causal, _context)
