"""Hosts in network namespaces, joined by veth pairs to a bridge that has no way out.

Each namespace belongs to a process and vanishes with it. Nothing changes in the machine's own.
"""

import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import cloudpickle

from tests.cluster.rig import ROOT, running

TOOLS = ("unshare", "nsenter", "ip", "tc")
_CALL = (
    "import pickle, sys; function, arguments = pickle.load(sys.stdin.buffer); "
    "sys.stdout.buffer.write(pickle.dumps(function(*arguments)))"
)


def possible():
    trial = ["unshare", "--net", "--mount", "ip", "link", "add", "type", "veth"]
    return all(map(shutil.which, TOOLS)) and not subprocess.call(trial, stderr=subprocess.DEVNULL)


class Host:
    """It has a name, a loopback and mounts of its own. `temporary` is empty for all the others."""

    def __init__(self, network, name):
        self.network, self.name = network, name
        script = 'hostname "$0" && ip link set lo up && mount -t tmpfs none "$1" && echo && read _'
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = network.enter_context(running(*command, name, network.temporary, **pipes))
        assert holder.stdout.readline(), f"the host {name} did not start"
        self.pid = holder.pid
        self.prefix = ["nsenter", "--target", str(self.pid), "--net", "--mount", "--uts"]

    def run(self, words):
        subprocess.run([*self.prefix, *words.split()], check=True)

    def start(self, *command, **options):
        """A process that lives as long as the network."""
        env = self.network.env | options.pop("env", {})
        options = {"stderr": self.network.log} | options
        return self.network.enter_context(running(*self.prefix, *command, env=env, **options))

    def begin(self, function, *arguments):
        """Start a call on this host. The function that is returned waits for its value."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.start(sys.executable, "-c", _CALL, **pipes)
        process.stdin.buffer.write(cloudpickle.dumps((function, arguments)))
        process.stdin.close()

        def value():
            answer = process.stdout.buffer.read()
            assert answer, Path(self.network.log.name).read_text()[-4000:]
            return pickle.loads(answer)

        return value

    def limit(self, device, megabits):
        self.run(f"tc qdisc add dev {device} root tbf rate {megabits}mbit burst 256k limit 8m")

    def hide(self, folder):
        self.run(f"mount -t tmpfs none {folder}")


class Network(ExitStack):
    """The bridge lies in `hub`, which has the first address."""

    def __init__(self, folder, env=None):
        super().__init__()
        self.temporary, self.hosts = folder / "temporary", []
        self.temporary.mkdir()
        self.log = self.enter_context((folder / "log").open("a"))
        paths = f"{ROOT}:{ROOT / 'src'}"
        self.env = {"PYTHONPATH": paths, "TMPDIR": str(self.temporary)} | (env or {})

    def __enter__(self):
        self.hub = Host(self, "hub")
        self.hub.address = "10.77.0.1"
        self.hub.run("ip link add bridge0 type bridge")
        self.hub.run(f"ip address add {self.hub.address}/24 dev bridge0")
        self.hub.run("ip link set bridge0 up")
        return self

    def host(self, name, megabits=None):
        """A new host. The hub's end of its link has its name, and `megabits` a second each way."""
        host = Host(self, name)
        self.hosts.append(host)
        host.address = f"10.77.0.{len(self.hosts) + 1}"
        self.hub.run(f"ip link add {name} type veth peer name eth0 netns {host.pid}")
        self.hub.run(f"ip link set {name} master bridge0 up")
        host.run(f"ip address add {host.address}/24 dev eth0")
        host.run("ip link set eth0 up")
        if megabits:
            self.hub.limit(name, megabits)
            host.limit("eth0", megabits)
        return host

    def link(self, server, host, megabits):
        """A direct link between two hosts, which they then use in place of the bridge."""
        server.run(f"ip link add {host.name} type veth peer name {server.name} netns {host.pid}")
        for here, there in ((server, host), (host, server)):
            here.run(f"ip link set {there.name} up")
            here.run(f"ip route add {there.address} dev {there.name} src {here.address}")
            here.limit(there.name, megabits)

    def scheduler(self, protocol="tcp"):
        self.address = f"{protocol}://{self.hub.address}:8786"
        self.hub.start("dask", "scheduler", "--host", self.address, *_NO_DASHBOARD)

    def worker(self, host, *flags, nanny=False):
        protocol = self.address.partition(":")[0]
        own = ["--host", host.address, "--protocol", protocol]
        own += [] if nanny else ["--name", host.name, "--no-nanny"]
        return host.start(
            "dask", "worker", self.address, "--nthreads", 1, *own, *flags, *_NO_DASHBOARD
        )


_NO_DASHBOARD = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
