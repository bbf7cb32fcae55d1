# What `make demo` rehearses: a pair of H100 servers on RoCE, and a model small enough for a CPU.
version: 1
name: demo
nodes:
  - hosts: gpu-[01-02].example
    hardware: hgx-h100
ssh:
  user: admin
fabric:
  kind: roce
  subnet: 198.19.0.0/16
maintenance:
  reboot: when-idle
serving:
  - name: chat
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    runtime: vllm
