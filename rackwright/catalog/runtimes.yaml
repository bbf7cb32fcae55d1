vllm:
  default_version: 0.35.0
  min_driver_branch: 580
  running_requests_metric: vllm:num_requests_running
  tp_flag: --tensor-parallel-size
  context_flag: --max-model-len
  source: the vllm 0.35.0 wheel (CUDA 13)
sglang:
  # 1.0.1 pins a build of sgl-deep-ep that some indexes lack. This release resolves from wheels alone.
  default_version: 0.5.23
  min_driver_branch: 580
  install_options: [--prerelease=allow]
  cuda_toolkit: "13.0"
  running_requests_metric: sglang:num_running_reqs
  tp_flag: --tp-size
  context_flag: --context-length
  source: the sglang 0.5.23 wheel (CUDA 13; compiles kernels at start)
