"""A lab, used only through the commands that a user has."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support import command

_SNAPSHOT = r"""
find /etc /usr /boot /opt /var/lib /var/cache/apt /tmp -xdev \
  \( -path /var/lib/hardware -o -path /var/lib/chrony -o -path /var/lib/sudo -o -path '/tmp/systemd-*' \) -prune \
  -o ! -type d -printf '%p %s %T@ %m\n' -o -printf '%p\n' | sort | sha256sum
cat /proc/sys/kernel/random/boot_id /var/lib/hardware/events
systemctl show -p Id,InvocationID '*.service' | grep . | paste - - |
  grep -E 'nvidia|rackwright|chrony|irqbalance|openibd|ssh' | sort
cat /proc/irq/*/smp_affinity_list /sys/bus/pci/devices/*/config | sha256sum
ip -br address; ip rule
"""


class RunningLab:
    def __init__(self, name, env):
        self.env = {"RACKWRIGHT_LAB": name, **env}

    def up(self, spec):
        done = self.cli("lab", "up", spec)
        assert done.returncode == 0, done.output
        self.spec = Path(done.stdout.splitlines()[-1])
        self.lock = self.spec.with_suffix(".lock")
        self.env["RACKWRIGHT_SPEC"] = str(self.spec)

    def cli(self, *arguments, **options):
        return command("rackwright", *arguments, env=self.env, **options)

    def lab(self, *arguments):
        done = self.cli("lab", *arguments)
        assert done.returncode == 0, done.output

    def deploy(self, *flags, status=0, stdin=None, deploy="deploys/cluster.py"):
        done = command("pyinfra", *flags, "inventory/prod.py", deploy, env=self.env, stdin=stdin)
        assert done.returncode == status, done.output
        return Run(done.output)

    def ssh(self, host, script, check=True):
        """As root, with no part of the product in between."""
        password = self.env.get("SUDO_PASSWORD")
        sudo, prefix = ("sudo -S -p '' sh", f"{password}\n") if password else ("sudo sh", "")
        done = self.cli("lab", "ssh", host, "--", sudo, stdin=f"{prefix}{{\n{script}\n}} </dev/null\n")
        assert not check or done.returncode == 0, done.output
        return done.stdout.strip() if check else done

    def snapshot(self, host):
        return self.ssh(host, _SNAPSHOT)

    def events(self, host):
        return self.ssh(host, "cat /var/lib/hardware/events").splitlines()

    def verify(self, *flags):
        done = self.cli("verify", self.spec, "--json", *flags)
        return done.returncode, json.loads(done.stdout)["results"]

    def findings(self, *flags):
        """The checks that are neither passed nor beside the point, as (short host, check) to verdict."""
        return {
            (result["host"].partition(".")[0], result["check"]): result["verdict"]
            for result in self.verify(*flags)[1]
            if result["verdict"] not in ("pass", "not-applicable")
        }

    def edit_spec(self, change):
        spec = yaml.safe_load(self.spec.read_text())
        change(spec)
        self.spec.write_text(yaml.safe_dump(spec))

    @contextmanager
    def spec_edited(self, change):
        before = self.spec.read_text()
        self.edit_spec(change)
        try:
            yield
        finally:
            self.spec.write_text(before)


class Run:
    def __init__(self, output):
        self.output = output

    def lines(self, host):
        return re.findall(rf"\[{host}\.example\] +(.*)", self.output)

    def listed(self, host, *verbs):
        """The `role: resource` of each line that starts with one of the verbs."""
        found = (re.match(rf"(?:{'|'.join(verbs)})  (.*?)(?: \(|$)", line) for line in self.lines(host))
        return {match[1] for match in found if match}

    def changed(self, host):
        return self.listed(host, "changed")
