# What `accept` builds. GitHub publishes no checksums, so its archives are pinned by commit.
openmpi:
  url: https://download.open-mpi.org/release/open-mpi/v5.0/openmpi-5.0.10.tar.gz
  sha256: 5692cc80554a7117c99eaa725d35100edd8bbf73423a5e265ff867979192df7d
  source: Azure/azhpc-images 8e9d055f, versions.json
perftest:
  url: https://github.com/linux-rdma/perftest/archive/720b61082454e189b1f21835ec175536a944afc3.tar.gz
  source: the tag 26.04.17
nccl-tests:
  url: https://github.com/NVIDIA/nccl-tests/archive/a0b82b2260cf5152b9f8c061bbf7eaf0ba096432.tar.gz
  source: the tag v2.19.6
