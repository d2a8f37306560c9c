"""What a check reports."""

from dataclasses import dataclass
from enum import Enum


class Grade(str, Enum):
    OK = "ok"
    SKIPPED = "skip"
    WARNING = "warn"  # it will work, but not as well as it could
    FAILURE = "FAIL"


@dataclass(frozen=True)
class Finding:
    grade: Grade
    subject: str
    text: str  # the cause and then the cure, unless all is well

    def __str__(self) -> str:
        return f"{self.grade.value:<5} {self.subject:<11} {self.text}"
