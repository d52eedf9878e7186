"""A place where the user wants traffic counted."""

import re
from ipaddress import ip_address
from typing import NamedTuple

from surgewatch.core.errors import InputError

_FORM = re.compile(r"(?:\[(.+)\]:(\d{1,5})|([\d.]+):(\d{1,5})|([^@]+))(?:@(\d{1,9}))?")


class CountingPoint(NamedTuple):
    address: str
    port: int = 0
    """From which a relay sends this router's datagrams, or 0 for any."""
    interface: int = 0
    """The SNMP index of an ingress interface, or 0 for all."""

    def __str__(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        router = f"{host}:{self.port}" if self.port else self.address
        return f"{router}@{self.interface}" if self.interface else router

    @classmethod
    def parse(cls, text: object) -> CountingPoint:
        found = _FORM.fullmatch(str(text))
        try:
            address = ip_address(found[1] or found[3] or found[5] if found else "")
        except ValueError:
            found = None
        if not found:
            raise InputError(
                f"'{text}' is not a router's address, or one with an interface's index, "
                "such as 192.0.2.1 or 192.0.2.1@7"
            )
        return cls(str(address), int(found[2] or found[4] or 0), int(found[6] or 0))
