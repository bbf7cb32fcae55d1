# Keyed by ID-VERSION_ID of /etc/os-release.
ubuntu-24.04:
  codename: noble
  components: main universe
  keyring: /usr/share/keyrings/ubuntu-archive-keyring.gpg
  headers_meta_package: linux-headers-{flavour}
  cuda_distro: ubuntu2404
  doca_distro: ubuntu24.04
  mlnx_ofed_distro: ubuntu24.04
  inbox_packages: [rdma-core, ibverbs-utils, infiniband-diags, mstflint, "linux-modules-extra-{kernel}"]
  source: NVIDIA driver installation guide; NVIDIA/hpc-container-maker 37f7b95
debian-12:
  codename: bookworm
  components: main contrib
  keyring: /usr/share/keyrings/debian-archive-keyring.gpg
  headers_meta_package: linux-headers-{flavour}
  cuda_distro: debian12
  doca_distro: debian12
  mlnx_ofed_distro: debian12.5
  inbox_packages: [rdma-core, ibverbs-utils, infiniband-diags, mstflint]
  source: NVIDIA driver installation guide; Debian's archive. The two OFED folder names are unconfirmed (see ofed.distro)
