"""Repositories, pins and DKMS builds, as the roles that install packages declare them."""

from collections.abc import Iterator, Mapping
from shlex import quote

from rackwright.errors import BadInput
from rackwright.facts.probe import Facts
from rackwright.facts.software import APT_SOURCES
from rackwright.facts.system import DKMS
from rackwright.plan.software import Repository
from rackwright.roles.context import Context
from rackwright.roles.templating import render, text
from rackwright.state.files import Artifact, File
from rackwright.state.resource import Disturbs, Resource
from rackwright.state.settings import Setting

SOURCES_DIR = "/etc/apt/sources.list.d"
PINS_DIR = "/etc/apt/preferences.d"


def repository(
    context: Context,
    source: Repository,
    disturbs: Disturbs = Disturbs.NOTHING,
    keys_dir: str = "/etc/apt/keyrings",
    sources_dir: str = SOURCES_DIR,
) -> Iterator[File | Artifact]:
    # apt refuses to work at all when two entries give one repository different keys.
    if source.url in (context.facts.maybe(APT_SOURCES) or ()):
        return
    reason = f"the {source.name} repository, with signatures checked"
    keyring = source.keyring or f"{keys_dir}/rackwright-{source.name}.gpg"
    if source.key_file:
        path = context.cluster.file(source.key_file)
        try:
            key = path.read_bytes()
        except OSError as error:
            raise BadInput(f"mirrors.{source.name}.key: can't read {path}: {error.strerror}.") from None
        keyring = f"{keys_dir}/rackwright-{source.name}.{'asc' if b'-----BEGIN PGP' in key else 'gpg'}"
        yield File(path=keyring, content=key, reason=reason)
    elif source.key_url:
        command = text("common/fetch-key.sh", url=source.key_url, path=keyring)
        yield Artifact(name=f"key {keyring}", marker=keyring, command=command, reason=reason)
    content = render("common/sources.list", repository=source, keyring=keyring)
    yield File(path=f"{sources_dir}/rackwright-{source.name}.list", content=content, reason=reason, disturbs=disturbs)


def pins(name: str, packages: Mapping[str, str], priority: int, disturbs: Disturbs) -> File:
    return File(
        path=f"{PINS_DIR}/rackwright-{name}",
        content=render("common/pins", packages=packages, priority=priority),
        reason="upgrades, unattended ones too, must not move one package of the family",
        disturbs=disturbs,
    )


def dkms_builds(context: Context, module: str, version: str | None = None) -> Iterator[Resource]:
    """Built for the running kernel and for the one that a reboot starts. No reboot happens without them."""

    def build(kernel: str) -> Setting:
        def read(facts: Facts) -> str:
            builds = [b for b in facts[DKMS] if b.module == module and version in (None, b.version)]
            return "built" if any(b.kernel == kernel and b.installed for b in builds) else "not built"

        return Setting(
            name=f"build {module} for {kernel}",
            read=read,
            wanted="built",
            command=f"dkms autoinstall -k {quote(kernel)}",
            limit=3600,
            reason="a kernel needs its own build of the modules",
            disturbs=Disturbs.REBOOT,
        )

    return map(build, context.system.kernels)
