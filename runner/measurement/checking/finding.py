"""What a check finds."""

from __future__ import annotations

from dataclasses import dataclass

from runner.workload import Findings


@dataclass(frozen=True, kw_only=True)
class Finding(Findings):
    #: Why nothing shows that the call did the work, and what to do about that.
    doubt: str = ""

    @classmethod
    def of(cls, findings: Findings) -> Finding:
        return cls(**vars(findings))


NOTHING = Finding()
