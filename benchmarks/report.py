"""One line of a benchmark's output: a figure beside its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    form: str = "{:.1%}"
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        if self.least is None and self.most is None:
            return False
        if self.value is None:
            return True
        too_low = self.least is not None and self.value < self.least
        return too_low or (self.most is not None and self.value > self.most)

    def __str__(self) -> str:
        bounds = ((">=", self.least), ("<=", self.most))
        target = " and ".join(f"{s} {self.form.format(b)}" for s, b in bounds if b is not None)
        shown = "none" if self.value is None else self.form.format(self.value)
        return f"{self.name:<66}{shown:>10}  {target}{'  MISSED' if self.missed else ''}".rstrip()
