"""What a job's user must hear about its input."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


@dataclass
class Remarks:
    """Each remark is logged at once, and kept for the JSON and the report."""

    remarks: list[str] = field(default_factory=list, kw_only=True)

    def remark(self, text: str) -> None:
        self.remarks.append(text)
        log.warning("%s", text)
