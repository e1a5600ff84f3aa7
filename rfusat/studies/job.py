"""One run of a study."""

import json
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rfusat.errors import UserError
from rfusat.jobs.evaluating import evaluate_run
from rfusat.jobs.training import train
from rfusat.models.catalogue import is_factory
from rfusat.progress import Progress
from rfusat.runs.folder import Run, read_json, write_json

# Written once training is wholly done: the folder of each evaluation since, by its settings.
_RECORD = ".study.json"


@dataclass(frozen=True)
class Job:
    """`settings` are those of `train`, and each of `evaluations` those of `evaluate_run`."""

    folder: str
    log: str
    settings: dict[str, Any]
    evaluations: list[dict[str, Any]]

    @classmethod
    def of(cls, *fields: Any) -> Self:
        """With paths, ranges and arrays as plain JSON values, which reach a worker unchanged."""
        text = json.dumps(fields, default=lambda v: list(v) if isinstance(v, Iterable) else str(v))
        return cls(*json.loads(text))

    @property
    def is_trained(self) -> bool:
        return all(Path(self.folder, name).is_file() for name in (_RECORD, "results.json"))

    @property
    def is_finished(self) -> bool:
        return self.is_trained and not self._missing_evaluations()

    def __call__(self, pause: Callable[[], None] = lambda: None) -> str | None:
        """Do what remains, with a `pause` after each step. Returns the reason if that fails."""
        Path(self.log).parent.mkdir(parents=True, exist_ok=True)
        with Path(self.log).open("a", buffering=1, encoding="utf-8") as log:

            def progress(stage: str, done: int, total: int) -> None:
                if total:
                    pause()
                else:
                    log.write(f"{stage}\n")

            try:
                self._complete(progress)
            except (Exception, SystemExit) as error:  # the other runs go on, whatever stopped this
                expected = isinstance(error, UserError | OSError)
                log.write(f"{error}\n" if expected else traceback.format_exc())
                return " ".join((str(error) if expected else repr(error)).split())
        return None

    def _complete(self, progress: Progress) -> None:
        record = Path(self.folder, _RECORD)
        if not self.is_trained:
            record.unlink(missing_ok=True)
            train(out=self.folder, resume=True, progress=progress, **self.settings)
            write_json(record, {})
        model = Run(self.folder).recipe.model
        inherited = {key: self.settings.get(key) for key in ("device", "data_dir")}
        inherited["model"] = model if is_factory(model) else None
        for evaluation in self._missing_evaluations():
            results = evaluate_run(self.folder, progress=progress, **inherited | evaluation)
            if not results["folder"]:
                raise UserError(f"An evaluation could not be saved. See {self.log}.")
            write_json(record, read_json(record) | {_key(evaluation): Path(results["folder"]).name})

    def _missing_evaluations(self) -> list[dict[str, Any]]:
        saved = {folder.name for folder in Run(self.folder).saved_evaluations()}
        done = read_json(Path(self.folder, _RECORD))
        return [entry for entry in self.evaluations if done.get(_key(entry)) not in saved]


def _key(evaluation: dict[str, Any]) -> str:
    return json.dumps(evaluation, sort_keys=True)
