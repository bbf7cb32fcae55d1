"""Where a replica's parts live on a node, and the command line and environment that start it."""

from dataclasses import dataclass

from rackwright import catalog
from rackwright.catalog.rows import Runtime
from rackwright.plan.lock import ServingLock
from rackwright.plan.serving import tensor_parallel
from rackwright.roles.context import Context
from rackwright.spec.model import Serving

UNIT_PREFIX = "rackwright-replica-"
RUNTIMES_DIR = "/opt/rackwright/runtimes"
MODELS_DIR = "/var/lib/rackwright/models"
CACHE_DIR = "/var/cache/rackwright"
# A large model takes over ten minutes to load, which is not a hang.
START_SECONDS = 3600
# Other formats of the same weights, which neither runtime reads.
EXCLUDED_FILES = ["original/*", "onnx/*", "metal/*", "*.gguf", "*.pth", "*.h5", "*.msgpack"]


@dataclass(frozen=True)
class Replica:
    context: Context
    entry: Serving

    @property
    def decided(self) -> ServingLock:
        return self.context.cluster.lock.serving[self.entry.name]

    @property
    def runtime(self) -> Runtime:
        return catalog.RUNTIMES[self.entry.runtime]

    @property
    def unit(self) -> str:
        return UNIT_PREFIX + self.entry.name

    @property
    def venv(self) -> str:
        return f"{RUNTIMES_DIR}/{self.entry.runtime}-{self.decided.runtime_version}"

    @property
    def venv_marker(self) -> str:
        """Lists the environment's packages."""
        return f"{self.venv}/rackwright-packages.txt"

    @property
    def model_folder(self) -> str:
        if self.entry.is_folder:
            return self.entry.model
        return f"{MODELS_DIR}/{self.entry.model}/{self.decided.revision or 'undecided'}"

    @property
    def model_marker(self) -> str:
        return f"{self.model_folder}/{'config.json' if self.entry.is_folder else '.rackwright-complete'}"

    @property
    def local_url(self) -> str:
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.entry.bind_address, self.entry.bind_address)
        return f"http://{f'[{address}]' if ':' in address else address}:{self.entry.port}"

    def setting_file(self, suffix: str) -> str:
        return f"/etc/rackwright/replicas/{self.entry.name}.{suffix}"

    def command(self) -> list[str]:
        entry, shape = self.entry, self.decided.shape
        words = [f"{self.venv}/bin/{entry.runtime}", "serve"]
        if entry.runtime == "vllm":
            words += [self.model_folder]
        else:
            words += ["--model-path", self.model_folder, "--enable-metrics"]
            # SGLang takes its key from a file or from the command line, where anyone could read it.
            words += ["--config", self.setting_file("yaml")] if entry.api_key else []
        tp = tensor_parallel(entry, shape, self.context.node) if shape else entry.tp or self.context.node.server.gpus
        words += ["--served-model-name", entry.name, "--host", entry.bind_address, "--port", str(entry.port)]
        words += [self.runtime.tp_flag, str(tp)]
        known = catalog.MODELS.get(entry.model)
        words += known.arguments.get(entry.runtime, ()) if known else ()
        # The last of a repeated flag wins, so the spec's own come after the catalog's.
        words += [self.runtime.context_flag, str(entry.context)] if entry.context else []
        return [*words, *entry.arguments]

    def environment(self) -> dict[str, str]:
        path = f"{self.venv}/bin:/usr/local/bin:/usr/bin:/bin"
        values = {"HOME": CACHE_DIR, "HF_HUB_OFFLINE": "1", "PATH": path}
        if toolkit := self.runtime.cuda_toolkit:
            values |= {"CUDA_HOME": f"/usr/local/cuda-{toolkit}", "PATH": f"/usr/local/cuda-{toolkit}/bin:{path}"}
        if self.entry.runtime == "vllm":
            values |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_ENGINE_READY_TIMEOUT_S": str(START_SECONDS)}
            if self.entry.api_key:
                values["VLLM_API_KEY"] = self.context.reveal(self.entry.api_key)
        return values
