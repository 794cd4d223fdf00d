"""Hosts made as network namespaces, wired to each other and to nothing else."""

import os
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from recipes import require, require_programs, run


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str
    cable: str  # its port on the switch, which is in the first host

    @property
    def shell(self):
        """Put this before a command to run it on the host."""
        return ["ip", "netns", "exec", self.namespace]

    def listening(self):
        """The (address, port) of every TCP server on the host."""
        lines = run([*self.shell, "ss", "-Hltn"], check=True).stdout.splitlines()
        return {tuple(line.split()[3].rsplit(":", 1)) for line in lines}


def ip(words):
    result = run(["ip", *words.split()])
    assert result.returncode == 0, result.stderr


@contextmanager
def hosts(count):
    require(
        sys.platform == "linux" and os.geteuid() == 0, "root on Linux, to make network namespaces"
    )
    require_programs("ip", "ss")
    made = [
        Host(f"daskclust-{os.getpid()}-{i}", f"10.77.0.{i + 1}", f"port{i}") for i in range(count)
    ]
    switch = made[0].namespace
    with ExitStack() as stack:
        for host in made:
            added = run(["ip", "netns", "add", host.namespace])
            require(
                added.returncode == 0,
                f"the right to make network namespaces ({added.stderr.strip()})",
            )
            stack.callback(ip, f"netns delete {host.namespace}")
        ip(f"-n {switch} link add switch up type bridge")
        for host in made:
            ip(f"-n {switch} link add {host.cable} type veth peer name eth0 netns {host.namespace}")
            ip(f"-n {switch} link set {host.cable} master switch up")
            ip(f"-n {host.namespace} address add {host.address}/24 dev eth0")
            ip(f"-n {host.namespace} link set eth0 up")
            ip(f"-n {host.namespace} link set lo up")
        yield made
