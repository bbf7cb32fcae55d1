# Other models work too: the first apply reads their shape from the hub. A row lets Rackwright judge one offline.
HuggingFaceTB/SmolLM2-135M-Instruct:
  weights_gb: 0.27
  attention_heads: 9
  kv_heads: 3
  source: the model's config.json and file list
deepseek-ai/DeepSeek-R1:
  weights_gb: 689
  attention_heads: 128
  kv_heads: 1
  source: config.json in ai-dynamo/aiconfigurator (MLA keeps one latent head)
deepseek-ai/DeepSeek-V4-Pro:
  weights_gb: 865
  attention_heads: 128
  kv_heads: 1
  arguments:
    sglang: [--moe-runner-backend, flashinfer_mxfp4, --mem-fraction-static, "0.88",
             --reasoning-parser, deepseek-v4, --tool-call-parser, deepseekv4]
    vllm: [--trust-remote-code, --kv-cache-dtype, fp8, --block-size, "256", --tokenizer-mode, deepseek_v4,
           --reasoning-parser, deepseek_v4, --tool-call-parser, deepseek_v4, --enable-auto-tool-choice,
           --enable-expert-parallel, --max-model-len, "200000", --gpu-memory-utilization, "0.95",
           --max-num-seqs, "16", --no-enable-flashinfer-autotune,
           --compilation-config, '{"mode":0,"cudagraph_mode":"FULL_DECODE_ONLY"}']
  source: SGLang's V4 cookbook and vllm-project/recipes, both for 8x H200
meta-llama/Llama-3.3-70B-Instruct:
  weights_gb: 141
  attention_heads: 64
  kv_heads: 8
  gated: true
  source: Llama 3.1 70B's config.json in ai-dynamo/aiconfigurator; 3.3 has the same shape
