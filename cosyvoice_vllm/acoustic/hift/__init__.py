"""The HiFT vocoder. A model family says how its convolutions are padded and its sines drawn."""
