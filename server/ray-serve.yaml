# The gRPC and HTTP APIs on a running Ray cluster, with one replica for each GPU. See docs/ray.md.
#
#   serve run --address auto server/ray-serve.yaml
#
# Both ports listen on every interface, without TLS.

proxy_location: EveryNode

http_options:
  host: 0.0.0.0
  port: 8000

grpc_options:
  port: 50000
  grpc_servicer_functions:
    - cosyvoice_vllm.proto.tts_pb2_grpc.add_TextToSpeechServicer_to_server

applications:
  - name: cosyvoice
    import_path: cosyvoice_vllm.cluster:build_app
    args:
      model_dir: FunAudioLLM/CosyVoice2-0.5B
      # One folder that every node mounts. Without it, voices cannot be added.
      # voice_dir: /mnt/shared/voices
      # Keys, one a line. The application does not start without this, callers_file or
      # allow_anonymous: true.
      api_key_file: /run/secrets/cosyvoice
      # Teams with their own keys and voices, at this path on every node.
      # callers_file: /mnt/shared/callers.toml
