"""What the readers of one input's archives share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.netflow.records import Fault, fault_text

UNREADABLE = "a time, an address or a counter that is none"
NO_COUNTERS = "neither packets nor bytes"
NO_ADDRESSES = "no IP addresses"
MALFORMED = "a layout that cannot be read"


@dataclass
class ArchiveNotes:
    options: ReadOptions
    number_of: Callable[[str], int]
    """Gives an exporter's number for its name."""
    series: str = ""
    """The path of the file that is being read, without its date and time."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Records, by what they have."""
    kept: Counter[str] = field(default_factory=Counter)
    """Likewise, those that were used in spite of it."""
    faults: Counter[Fault] = field(default_factory=Counter)
    """Of IPFIX messages."""
    texts: dict[str, None] = field(default_factory=dict)
    sampling_rates: set[int] = field(default_factory=set)
    """Those that exporters have announced or clearly shown."""

    def exporter_number(self, address: IPv4Address | IPv6Address | None, index: int) -> int:
        """Without an address of its own, an exporter is known by its collector's number for it."""
        if address is None or address.is_unspecified or address.is_loopback:
            return self.number_of(f"{self.series} (exporter {index})")
        return self.number_of(str(address))

    def say_once(self, text: str) -> None:
        self.texts[text] = None

    def tell(self, remarks: Remarks) -> None:
        for verb, counts in (("Skipped", self.skipped), ("Kept", self.kept)):
            for reason, count in (+counts).items():
                remarks.remark(f"{verb} {counted(count, 'record')} with {reason}.")
        for fault, count in self.faults.items():
            remarks.remark(f"{fault_text(fault, count)}.")
        for text in self.texts:
            remarks.remark(text)
