"""What the readers of one input's archives share."""

from collections import Counter
from dataclasses import dataclass, field

from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted
from surgewatch.inputs.base import ReadOptions

UNREADABLE = "a time, an address or a counter that is none"
NO_COUNTERS = "neither packets nor bytes"
NO_ADDRESSES = "no IP addresses"
MALFORMED = "a layout that cannot be read"


@dataclass
class ArchiveNotes:
    options: ReadOptions
    skipped: Counter[str] = field(default_factory=Counter)
    """Records, by what they have."""
    kept: Counter[str] = field(default_factory=Counter)
    """Likewise, those that were used in spite of it."""
    texts: dict[str, None] = field(default_factory=dict)
    sampling_rates: set[int] = field(default_factory=set)
    """Those that exporters have announced or clearly shown."""

    def say_once(self, text: str) -> None:
        self.texts[text] = None

    def tell(self, remarks: Remarks) -> None:
        for verb, counts in (("Skipped", self.skipped), ("Kept", self.kept)):
            for reason, count in (+counts).items():
                remarks.remark(f"{verb} {counted(count, 'record')} with {reason}.")
        for text in self.texts:
            remarks.remark(text)
