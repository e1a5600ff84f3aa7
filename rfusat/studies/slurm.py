"""Jobs as one Slurm array, through submitit."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rfusat.errors import UserError
from rfusat.progress import Progress
from rfusat.studies.job import Job
from rfusat.studies.local import Outcomes

MAX_REQUEUES = 20
_POLL_SECONDS = 1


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
    from submitit.core.utils import UncompletedJobError

    try:
        queued = list(zip(jobs, executor.map_array(_Requeued(), jobs), strict=True))
    except RuntimeError as error:
        raise UserError(f"Slurm refused the jobs. Check the --sbatch options. {error}") from error
    try:
        progress(f"Submitted as Slurm job {queued[0][1].job_id.partition('_')[0]}", 0, 0)
        while queued:
            time.sleep(_POLL_SECONDS)
            for job, task in [pair for pair in queued if pair[1].done()]:
                queued.remove((job, task))
                try:
                    reason = task.result()
                except UncompletedJobError:
                    reason = f"Slurm ended it as {task.state}. See {task.paths.stderr}."
                yield job, reason
    finally:
        for _, task in queued:
            task.cancel(check=False)
