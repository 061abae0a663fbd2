"""The calls, streams and `Speech` that the clients and `Synthesizer` share."""
