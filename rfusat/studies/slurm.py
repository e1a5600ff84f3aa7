"""Jobs as one Slurm array, through submitit."""

import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rfusat.errors import UserError
from rfusat.progress import Progress
from rfusat.studies.job import Job
from rfusat.studies.local import Outcomes

MAX_REQUEUES = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds between questions to Slurm
_FINAL_STATES = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "PREEMPTED"),
    *("OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"),
)


class _Requeued:
    """Does a job. submitit queues it again when it is pre-empted or out of time, and it resumes."""

    def __call__(self, job: Job) -> str | None:
        return job()

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def slurm_executor(
    folder: Path, minutes: int, options: Mapping[str, Any], at_once: int | None
) -> Any:
    """`options` are those of sbatch, without their leading hyphens."""
    try:
        import submitit
    except ImportError:
        raise UserError("Slurm needs a package: pip install 'rfusat[slurm]'") from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("There is no sbatch here. Use the cluster's login node, or omit --slurm.")
    executor = submitit.SlurmExecutor(folder, max_num_timeout=MAX_REQUEUES)
    further = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    if "time" in further:
        raise UserError("Give the time limit as --minutes, so that runs are queued again in time.")
    executor.update_parameters(job_name="rfusat", time=minutes, additional_parameters=further)
    if at_once:
        executor.update_parameters(array_parallelism=at_once)
    return executor


def run_array(jobs: Sequence[Job], executor: Any, progress: Progress) -> Outcomes:
    try:
        queued = dict(zip(executor.map_array(_Requeued(), jobs), jobs, strict=True))
    except RuntimeError as error:
        raise UserError(f"Slurm refused the jobs. Check the --sbatch options. {error}") from error
    try:
        array = next(iter(queued)).job_id.partition("_")[0]
        progress(f"Submitted as Slurm job {array}", 0, 0)
        began, ended = time.monotonic(), set[Any]()
        while queued:
            time.sleep(min(_FIRST_PAUSE + (time.monotonic() - began) / 20, _LONGEST_PAUSE))
            states, ended_before = _states(array), ended
            ended = {task for task in queued if _has_ended(task, states)}
            for task in list(queued):
                # Not `done` alone: submitit takes a state such as SUSPENDED for the end.
                if task.done() and task.paths.result_pickle.exists():
                    yield queued.pop(task), _result(task)
                # Twice, as a job may be about to be queued again, or its result slow to show.
                elif task in ended and task in ended_before:
                    yield queued.pop(task), _no_result(task)
    finally:
        for task in queued:
            task.cancel(check=False)


def _states(array: str) -> dict[str, str] | None:
    """The state of each job that the controller still knows, or None if it does not answer."""
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T", "-j", array]
    try:
        answer = subprocess.run(command, capture_output=True, errors="replace")
    except OSError:
        return None
    if answer.returncode:
        return {} if "Invalid job id" in answer.stderr else None
    return dict(re.findall(r"(\S+) (\S+)", answer.stdout))


def _has_ended(task: Any, states: dict[str, str] | None) -> bool:
    if states is None:
        return task.state.startswith(_FINAL_STATES)  # from the accounting, if there is any
    return task.job_id not in states or states[task.job_id] in _FINAL_STATES


def _result(task: Any) -> str | None:
    from submitit.core.utils import UncompletedJobError

    try:
        return task.result()
    except UncompletedJobError:
        return _no_result(task)


def _no_result(task: Any) -> str:
    state = "" if task.state == "UNKNOWN" else f" as {task.state}"
    return f"Slurm ended it{state}. See {task.paths.stderr}."
