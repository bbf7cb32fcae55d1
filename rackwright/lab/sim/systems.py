"""The operating systems that a node can present. The userland is Debian 12's in every case."""

from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    codename: str
    components: tuple[str, ...]
    kernel: str
    next_kernel: str
    cuda_folder: str
    doca_folder: str
    mlnx_ofed_folder: str
    os_release: str = ""

    @property
    def flavour(self) -> str:
        return self.kernel.rpartition("-")[2]


SYSTEMS = {
    "ubuntu-24.04": System(
        codename="noble",
        components=("main", "universe"),
        kernel="6.8.0-88-generic",
        next_kernel="6.8.0-90-generic",
        cuda_folder="ubuntu2404",
        doca_folder="ubuntu24.04",
        mlnx_ofed_folder="ubuntu24.04",
        os_release='PRETTY_NAME="Ubuntu 24.04 LTS"\nNAME="Ubuntu"\nVERSION_ID="24.04"\n'
        "VERSION_CODENAME=noble\nID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=noble",
    ),
    "debian-12": System(
        codename="bookworm",
        components=("main", "contrib"),
        kernel="6.1.0-40-amd64",
        next_kernel="6.1.0-41-amd64",
        cuda_folder="debian12",
        doca_folder="debian12",
        mlnx_ofed_folder="debian12.5",
    ),
}
