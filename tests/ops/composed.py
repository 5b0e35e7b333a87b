"""The services of docker-compose.yml as local processes: only hosts, ports and paths are replaced."""

import glob
import json
import os
import re
import shutil
import subprocess
import sysconfig
import time
from graphlib import TopologicalSorter

from ops.harness.servers import eventually, free_port, program
from rewardline._pipeline.common.processes import ManagedProcess
from tests.support.shared import CHECKOUT

SECRETS = {
    "POSTGRES_PASSWORD": "p@ss:w/o%41rd #$x?",
    "REDIS_PASSWORD": "-r3dis+._~==",
    "REWARDLINE_TOKEN": "a-token-for-the-gateway",
    "REWARDLINE_FLOWER_PASSWORD": "with,a:comma",
}


def compose_config(project, **variables):
    """The finished `docker-compose config`, in a folder whose .env is the example, filled in."""
    project.mkdir(exist_ok=True)
    shutil.copy(CHECKOUT / "docker-compose.yml", project)
    settings = "".join(f"{name}='{value}'\n" for name, value in variables.items())
    (project / ".env").write_text((CHECKOUT / ".env.example").read_text() + settings)
    compose = program("docker-compose", str(CHECKOUT / ".tools/compose/bin"))
    command = [compose, "--profile", "gpu", "--profile", "code", "config", "--format", "json"]
    return subprocess.run(command, cwd=project, env={"HOME": str(project)}, capture_output=True, text=True)


def resolved_services(project, **variables):
    done = compose_config(project, **SECRETS | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Composed:
    def __init__(self, services, folder):
        self.services, self.folder, self.running = services, folder, {}
        inner = [str(port["target"]) for service in services.values() for port in service.get("ports", [])]
        self._ports = {port: str(free_port()) for port in inner}
        initdb = os.path.realpath(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin")))
        self._path = os.pathsep.join(
            [sysconfig.get_path("scripts"), os.path.dirname(initdb), os.environ["PATH"]]
        )
        program("redis-server"), program("curl")
        for name in services:
            (folder / name).mkdir()

    def up(self):
        """As `up --wait`: a service starts once those that it depends on are healthy or have finished."""
        wanted = {name: each.get("depends_on", {}) for name, each in self.services.items()}
        order = TopologicalSorter(
            {name: wanted[name] for name in wanted if "profiles" not in self.services[name]}
        )
        order.prepare()
        self._create_database()
        while names := order.get_ready():
            for name in names:
                self.start(name)
            for name in names:
                self.wait_for(name)
                order.done(name)

    def down(self):
        if postgres := self.running.get("postgres"):
            postgres.process.send_signal(2)  # or its shared memory would be left behind
            postgres.process.wait()
        for child in self.running.values():
            child.kill()

    def start(self, name):
        with (self.folder / f"{name}.log").open("a") as log:
            command = self._local(name, self.services[name]["command"])
            self.running[name] = ManagedProcess(command, stdout=log, stderr=log, **self._options(name))
        return self.running[name].process

    def wait_for(self, name):
        process = self.running[name].process
        if "healthcheck" not in self.services[name]:
            assert process.wait() == 0, self.log(name)
        else:
            # The pause leaves the cores to the services that are starting.
            eventually(lambda: process.poll() is not None or self.is_healthy(name) or time.sleep(0.5), 120)
            assert process.poll() is None, self.log(name)

    def is_healthy(self, name):
        form, *test = self._local(name, self.services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *test] if form == "CMD-SHELL" else test
        return subprocess.run(command, capture_output=True, **self._options(name)).returncode == 0

    def address(self, name):
        return f"127.0.0.1:{self._ports[str(self.services[name]['ports'][0]['target'])]}"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _local(self, name, texts):
        service = self.services[name]
        places = {each["target"]: each["source"] for each in service.get("volumes", []) if "bind" in each}
        places |= {"/tmp": str(self.folder / name), "0.0.0.0": "127.0.0.1", **self._ports}
        places |= {f"@{host}:": "@127.0.0.1:" for host in self.services}
        pattern = re.compile("|".join(map(re.escape, places)))
        return [pattern.sub(lambda found: places[found[0]], text) for text in texts]

    def _options(self, name):
        stated = self.services[name]["environment"]
        environment = dict(zip(stated, self._local(name, stated.values()), strict=True))
        environment |= {"PATH": self._path, "HOME": str(self.folder / name)}
        options = {"env": environment, "cwd": self.folder / name}
        if name == "postgres":
            environment["PGDATA"] = "data"
            options |= {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        return options

    def _create_database(self):
        """What the image's entry point does with its three variables."""
        options = self._options("postgres")
        if "user" in options:
            shutil.chown(options["cwd"], options["user"])
        script = """
            printf %s "$POSTGRES_PASSWORD" > password
            initdb -U "$POSTGRES_USER" --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync
            echo "unix_socket_directories = ''" >> data/postgresql.conf
            echo "CREATE DATABASE $POSTGRES_DB" | postgres --single -F postgres
        """
        subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL, **options)
