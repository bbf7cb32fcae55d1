# A100 servers with two HDR adapters each, on an unmanaged switch. The first two nodes run opensm.
version: 1
name: hdr
nodes:
  - hosts: node[1-4].example
    hardware: hgx-a100-80g
    nics: {model: connectx-6, count: 2}
ssh:
  user: admin
driver:
  branch: 570
ofed:
  kind: mlnx-ofed
fabric:
  kind: infiniband
  switch: qm8790
maintenance:
  reboot: when-idle
