# Two kinds of server behind a jump host, with secrets by reference and one host that differs.
version: 1
name: mixed
nodes:
  - name: hopper
    hosts: h200-[1-2].example
    hardware: hgx-h200
  - name: ampere
    hosts: a100-1.example
    hardware: hgx-a100-80g
    nics: {model: connectx-6, count: 8}
    os: debian-12
overrides:
  h200-2.example:
    ssh: {port: 2222}
ssh:
  user: ops
  jump: ops@bastion.example
  sudo_password: {env: CLUSTER_SUDO_PASSWORD}
fabric:
  kind: roce
  subnet: 198.19.0.0/16
time:
  servers: [ntp.example]
mirrors:
  pypi: https://mirror.example/pypi/simple
maintenance:
  reboot: when-idle
serving:
  - name: llama
    model: meta-llama/Llama-3.3-70B-Instruct
    runtime: sglang
    hosts: h200-[1-2].example
    api_key: {env: LLAMA_API_KEY}
    hub_token: {env: HF_TOKEN}
