"""Slurm is tested on a one-node cluster of the test's own, never on the machine's."""

import getpass
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import pytest

import rfusat
from rfusat.progress import silent
from rfusat.studies import slurm

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=tiny Nodes=ALL Default=YES State=UP
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def wait_until(condition, what):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def cluster(monkeypatch):
    if not all(map(shutil.which, PROGRAMS)) or os.geteuid():
        pytest.skip(f"needs root, and {', '.join(PROGRAMS)}")
    with ExitStack() as stack:

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)

        folder = Path(stack.enter_context(TemporaryDirectory()))  # short enough for a socket
        folder.chmod(0o755)
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        text = CONFIGURATION.format(host=host, user=user, ports=free_ports(), folder=folder)
        (folder / "slurm.conf").write_text(text)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        files = (f"--{name}-file={folder / name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", f"--socket={folder / 'munge'}", *files)
        wait_until((folder / "munge").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: output_of("sinfo", "-ho%t") == "idle", "the node")
        yield
        # A job's helper processes would outlive daemons that stopped before it had ended.
        wait_until(lambda: not output_of("squeue", "-h"), "the queue to empty")


def test_a_study_runs_as_a_job_array(cluster, tiny, tmp_path):
    table = tiny | {"seeds": [0], "grid": {"learning_rate": [0.1, 1e30]}}
    with pytest.raises(rfusat.UserError, match="Slurm refused"):
        rfusat.study(table, out=tmp_path, slurm=True, sbatch={"partition": "absent"})
    done = rfusat.study(table, out=tmp_path, slurm=True, sbatch={"cpus-per-task": 1})
    assert [run["state"] for run in done["runs"]] == ["finished", "failed"]
    assert "stopped being finite" in done["runs"][1]["error"]
    assert (tmp_path / "report" / "report.html").is_file()
    (script,) = (tmp_path / "slurm").glob("*_submission.sh")
    assert "--array=0-1" in script.read_text()


def test_what_slurm_lacks_is_named(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rfusat.UserError, match="no sbatch here"):
        rfusat.study(tiny, out=tmp_path, slurm=True)
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(rfusat.UserError, match=r"rfusat\[slurm\]"):
        rfusat.study(tiny, out=tmp_path, slurm=True)


@pytest.mark.parametrize(
    ("sacct", "squeue", "reason"),
    [
        ("echo 'JobID|State\n7_0|SUSPENDED'", "echo 7_0 SUSPENDED", None),
        ("echo 'JobID|State\n7_0|SUSPENDED'", "exit 1", None),
        ("exit 1", "echo 7_0 REQUEUE_HOLD", None),
        ("exit 1", "echo 'Unable to contact slurm controller' >&2; exit 1", None),
        ("exit 1", "echo 7_0 CANCELLED", "Slurm ended it"),
        ("exit 1", "echo 'Invalid job id specified' >&2; exit 1", "Slurm ended it"),
        ("echo 'JobID|State\n7_0|CANCELLED by 5'", "exit 1", "Slurm ended it"),
    ],
)
def test_a_job_is_waited_for_until_it_has_ended(tmp_path, monkeypatch, sacct, squeue, reason):
    """Scripts stand in for Slurm. Left alone, the job succeeds during the fifth pause."""
    submitit = pytest.importorskip("submitit")
    for name, script in {"sacct": sacct, "squeue": squeue, "scancel": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(submitit.SlurmJob, "watcher", type(submitit.SlurmJob.watcher)())
    monkeypatch.setattr(submitit.SlurmJob, "_results_timeout_s", 0)
    task, clock = submitit.SlurmJob(tmp_path, "7_0"), Mock(monotonic=time.monotonic)

    def sleep(seconds):
        if clock.sleep.call_count == 5:
            task.paths.result_pickle.write_bytes(pickle.dumps(("success", None)))

    clock.sleep.side_effect = sleep
    monkeypatch.setattr(slurm, "time", clock)
    ((_, found),) = slurm.run_array(["job"], Mock(map_array=lambda *_: [task]), silent)
    assert (found and found[:14]) == reason
