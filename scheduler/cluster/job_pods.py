"""The pods under each controller that can be suspended."""

from collections.abc import Collection

from scheduler.model.pod import Pod


class JobPods:
    def __init__(self) -> None:
        self._by_job: dict[str, dict[str, Pod]] = {}

    def change(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.job and (pods := self._by_job.get(old.job.uid)):
            pods.pop(old.uid, None)
            if not pods:
                del self._by_job[old.job.uid]
        if new and new.job and not new.placeholder and (new.pending or new.occupies):
            self._by_job.setdefault(new.job.uid, {})[new.uid] = new

    def of(self, job_uid: str) -> Collection[Pod]:
        """Those that are pending or take room, without placeholders."""
        return self._by_job.get(job_uid, {}).values()
