# COSYVOICE_API_KEY=... docker compose -f server/compose.yaml up --build
name: cosyvoice
services:
  tts:
    image: cosyvoice-vllm:0.2.1
    build:
      context: ..
      dockerfile: server/Dockerfile
    environment:
      COSYVOICE_API_KEY: ${COSYVOICE_API_KEY:?set it to the key that callers must send}
      # These are passed on if they are set.
      COSYVOICE_ADMIN_KEY:
      COSYVOICE_MODEL_DIR:
      HF_ENDPOINT:
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:50000:50000
    volumes:
      - data:/data
      # To serve a folder: MODELS=/srv/models COSYVOICE_MODEL_DIR=/models/CosyVoice2-0.5B
      - ${MODELS:-../models}:/models:ro
    shm_size: 1gb
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/health")
      interval: 10s
      timeout: 5s
      start_period: 30m
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
volumes:
  data:
