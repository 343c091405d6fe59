"""A job has one id, and its attempts are numbers under it."""

import os
import re
import time
from dataclasses import dataclass
from typing import NewType

JobId = NewType("JobId", str)


def new_job_id() -> JobId:
    return JobId(f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}")


@dataclass(frozen=True)
class AttemptId:
    """As text, the first attempt is the job's id, and later ones add -r1, -r2 and so on. Workers know only that."""

    job: JobId
    number: int = 0

    @classmethod
    def parse(cls, text: str) -> "AttemptId":
        if match := re.fullmatch(r"(.*)-r(\d+)", text):
            return cls(JobId(match[1]), int(match[2]))
        return cls(JobId(text))

    def __str__(self) -> str:
        return f"{self.job}-r{self.number}" if self.number else self.job

    def is_named_by(self, typed: str) -> bool:
        """Whether the user typed the id of this attempt or of its job, or the end of either."""
        return str(self).endswith(typed) or self.job.endswith(typed)
