"""The HiFT vocoder. A generation says how its convolutions are padded and its sines drawn."""
