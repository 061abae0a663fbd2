# The seeded model: Fun-CosyVoice3-0.5B's settings, as far as this package reads them.
llm: !new:cosyvoice.llm.llm.CosyVoice3LM
    speech_token_size: 6561
    mix_ratio: [5, 15]
    sampling: {top_p: 0.8, top_k: 25, win_size: 10, tau_r: 0.1}

flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithDiT
    output_size: 80
    spk_embed_dim: 192
    token_mel_ratio: 2
    pre_lookahead_len: 3
    decoder:
        cfm_params:
            content: {solver: euler, t_scheduler: cosine, inference_cfg_rate: 0.7}
        estimator: {heads: 16, static_chunk_size: 50}

hift: !new:cosyvoice.hifigan.generator.CausalHiFTGenerator
    sampling_rate: 24000
    nsf_alpha: 0.1
    nsf_sigma: 0.003
    nsf_voiced_threshold: 10
    upsample_rates: [8, 5, 3]
    istft_params: {n_fft: 16, hop_len: 4}
    resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
    source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
    lrelu_slope: 0.1
    audio_limit: 0.99

feat_extractor:
    sampling_rate: 24000
    n_fft: 1920
    win_size: 1920
    hop_size: 480
    num_mels: 80
    fmin: 0
    fmax: null
