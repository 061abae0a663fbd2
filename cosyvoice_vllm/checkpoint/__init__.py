"""Finding, checking and reading a CosyVoice model folder. The folder is never written to."""
