hgx-a100-80g:
  gpu: a100-sxm4-80gb
  gpus: 8
  gpus_per_pcie_switch: 2
  nvswitch_id: "1af1"
  nvswitches: 6
  nic: connectx-6
  nics: 8
  source: NVIDIA Fabric Manager user guide; lspci of an 8x A100 machine
hgx-h100:
  gpu: h100-sxm5-80gb
  gpus: 8
  gpus_per_pcie_switch: 1
  nvswitch_id: "22a3"
  nvswitches: 4
  nic: connectx-7
  nics: 8
  source: NVIDIA Fabric Manager user guide; lspci of a Dell 8x H100 server
hgx-h200:
  gpu: h200-sxm5
  gpus: 8
  gpus_per_pcie_switch: 1
  nvswitch_id: "22a3"
  nvswitches: 4
  nic: connectx-7
  nics: 8
  source: NVIDIA Fabric Manager user guide
pcie-l40s-4x:
  gpu: l40s
  gpus: 4
  gpus_per_pcie_switch: 0
  source: any server with four L40S cards
