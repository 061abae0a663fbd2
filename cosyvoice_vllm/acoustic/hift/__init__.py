"""HiFT is the vocoder, which turns mel frames into samples. CosyVoice3 makes it causal."""
