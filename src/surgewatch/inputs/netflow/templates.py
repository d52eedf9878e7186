"""Templates (RFC 3954, sections 5.2 and 6.1; RFC 7011, section 3.4), and the steps to read by."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from surgewatch.core.jit import Records, record
from surgewatch.inputs.netflow import elements

VARIABLE = 0xFFFF
FIRST_ID = 256
MOST_FIELDS = 512
UNWANTED = elements.SLOTS
STEP = record(skip=np.int32, size=np.int32, slot=np.int32)
Steps = Records

_PAIR = struct.Struct(">HH")
_FIELD = struct.Struct(">QH")
# NetFlow v9 numbers its scopes by itself.
_V9_SCOPES = {2: 10, 5: elements.TEMPLATE_ID}
_ADDRESS_SIZES = {
    elements.SOURCE_V4: 4,
    elements.DESTINATION_V4: 4,
    elements.NAT_SOURCE_V4: 4,
    elements.NAT_DESTINATION_V4: 4,
    elements.SOURCE_HIGH: 16,
    elements.DESTINATION_HIGH: 16,
    elements.NAT_SOURCE_HIGH: 16,
    elements.NAT_DESTINATION_HIGH: 16,
}
_SECTIONS = (elements.FRAME, elements.IP_HEADER)


@dataclass(frozen=True)
class Template:
    packed: bytes
    is_options: bool

    @classmethod
    def of(cls, fields: Iterable[Sequence[int]], is_options: bool = False) -> Template:
        return cls(b"".join(_FIELD.pack(*field) for field in fields), is_options)

    @property
    def fields(self) -> list[tuple[int, int]]:
        """Element and size. An enterprise's number stands above the element's 16 bits."""
        return list(_FIELD.iter_unpack(self.packed))

    @cached_property
    def least_size(self) -> int:
        return sum(1 if size == VARIABLE else size for _, size in self.fields)

    @cached_property
    def places(self) -> dict[int, int]:
        """For each slot that can be filled, the field that fills it."""
        fields, found = self.fields, {}
        first = {element: place for place, (element, _) in reversed(list(enumerate(fields)))}
        for slot, numbers in elements.SOURCES.items():
            places = [first[number] for number in numbers if number in first]
            if fitting := [place for place in places if _fits(slot, fields[place][1])]:
                found[slot] = fitting[0]
        return found

    @cached_property
    def present(self) -> int:
        return sum(1 << slot for slot in self.places)

    @cached_property
    def time_forms(self) -> list[int]:
        """Of the start and the end."""
        return [
            elements.TIME_FORMS[self.fields[self.places[slot]][0]] if slot in self.places else -1
            for slot in (elements.START, elements.END)
        ]

    @cached_property
    def counter(self) -> int:
        """The element that counts bytes, or else packets, or 0."""
        place = self.places.get(elements.BYTES, self.places.get(elements.PACKETS))
        return 0 if place is None else self.fields[place][0]

    @cached_property
    def steps(self) -> Records:
        slots, steps, skip = {place: slot for slot, place in self.places.items()}, [], 0
        for place, (_, size) in enumerate(self.fields):
            slot = slots.get(place, UNWANTED)
            if slot == UNWANTED and size != VARIABLE:
                skip += size
                continue
            if _ADDRESS_SIZES.get(slot) == 16:
                steps += [(skip, 8, slot), (0, 8, slot + 1)]
            else:
                steps.append((skip, size, slot))
            skip = 0
        return np.array([*steps, (skip, 0, UNWANTED)], STEP)

    def records(self, body: bytes) -> Iterator[dict[int, bytes]]:
        """For the few records of options."""
        at, fields = 0, [field for field in self.fields if field[1]]
        while at + self.least_size <= len(body):
            values = {}
            for element, size in fields:
                if size == VARIABLE:
                    size, at = int.from_bytes(body[at : at + 1]), at + 1
                    if size == 255:
                        size, at = int.from_bytes(body[at : at + 2]), at + 2
                values[element], at = body[at : at + size], at + size
            if at <= len(body):
                yield values


def _fits(slot: int, size: int) -> bool:
    if slot in _ADDRESS_SIZES:
        return size == _ADDRESS_SIZES[slot]
    return size > 0 and (size <= 8 or slot in _SECTIONS)


@lru_cache(256)  # exporters repeat their templates, some in every datagram
def templates_in(body: bytes, version: int, is_options: bool) -> list[tuple[int, Template | None]]:
    """A malformed one is None. Withdrawals are passed over, as RFC 7011, 8.4, asks for UDP."""
    at = 0
    found: list[tuple[int, Template | None]] = []
    while at + 4 <= len(body):
        number, count = _PAIR.unpack_from(body, at)
        at += 4
        if not number:  # padding
            break
        if not count and (version == 10 or not is_options):
            continue
        scopes = 0
        if is_options:
            if version == 9:
                scopes, count = count // 4, (count + int.from_bytes(body[at : at + 2])) // 4
            at += 2
        fields, at = _fields(body, at, min(count, MOST_FIELDS), has_enterprises=version == 10)
        fields[:scopes] = [(_V9_SCOPES.get(scope, 0), size) for scope, size in fields[:scopes]]
        template = Template.of(_with_plain_interval(fields), is_options)
        if number < FIRST_ID or len(fields) < count or at > len(body) or not template.least_size:
            return [*found, (number, None)]
        found.append((number, template))
    return found


def _with_plain_interval(fields: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Element 305 counts the packets taken in a row. With no other to go with, it is the rate."""
    others = (elements.INTERVAL, elements.SKIPPED, elements.POPULATION)
    if any(element in elements.SOURCES[slot] for element, _ in fields for slot in others):
        return fields
    return [
        (elements.SAMPLING_INTERVAL if element == elements.PACKET_INTERVAL else element, size)
        for element, size in fields
    ]


def _fields(
    body: bytes, at: int, count: int, has_enterprises: bool
) -> tuple[list[tuple[int, int]], int]:
    fields: list[tuple[int, int]] = []
    while len(fields) < count and at + 4 <= len(body):
        element, size = _PAIR.unpack_from(body, at)
        at += 4
        if has_enterprises and element & 0x8000:
            element, at = int.from_bytes(body[at : at + 4]) << 16 | element & 0x7FFF, at + 4
        fields.append((element, size))
    return fields, at


_V5_ELEMENTS = (8, 12, 0, 10, 14, 2, 1, 22, 21, 7, 11, 0, 6, 4, 0, 16, 0)
_V5_SIZES = (4, 4, 4, 2, 2, 4, 4, 4, 4, 2, 2, 1, 1, 1, 1, 2, 6)
NETFLOW_V5 = Template.of(zip(_V5_ELEMENTS, _V5_SIZES, strict=True))
