"""Sampling rates as exporters state them."""

import struct

from surgewatch.core.jit import helper
from surgewatch.core.units import MAX_SAMPLING_RATE
from surgewatch.inputs.netflow import elements

# What a rate is announced for. Its key is one of these plus the thing's number.
OF_ALL, OF_SAMPLER, OF_INTERFACE, OF_TEMPLATE = (kind << 32 for kind in range(4))
NUMBER_MASK = 0xFFFFFFFF
_V5_RATE_BITS = 0x3FFF


@helper
def rate_of(interval: float, taken: float, skipped: float, population: float) -> float:
    """RFC 5477, section 8.2. Absent fields are 0, and so is an unknown rate."""
    rate = (population or taken + skipped) / taken if taken > 0 else interval
    rate = interval if interval > 1 and not (skipped or population) else rate
    return rate if 1 <= rate <= MAX_SAMPLING_RATE else 0.0


@helper
def unswapped(interval: int) -> int:
    """RouterOS 6 writes element 34 with its lowest byte first, so that 1 reads as 16,777,216."""
    if interval & 0xFFFF or not 1 << 16 < interval <= NUMBER_MASK:
        return interval
    return interval >> 24 | interval >> 8 & 0xFF00


def v5_rate(field: int) -> int:
    """Two bits name the mode and 14 the rate, but some routers fill all 16 with a larger rate.

    Then the 14 bits alone are no rate that anyone would set.
    """
    rate = field & _V5_RATE_BITS
    return (field if not rate or field % 1000 == 0 or field == 0xFFFF else rate) or 1


def announced_rate(values: dict[int, bytes]) -> tuple[int, float]:
    """The key and the rate of an options record."""

    def number(*names: int) -> int | None:
        return next((int.from_bytes(values[name][-8:]) for name in names if values.get(name)), None)

    slots = (elements.INTERVAL, elements.TAKEN, elements.SKIPPED, elements.POPULATION)
    interval, taken, skipped, population = (
        float(number(*elements.SOURCES[slot]) or 0) for slot in slots
    )
    if interval >= MAX_SAMPLING_RATE:  # a smaller power of two may be meant as it stands
        interval = unswapped(int(interval))
    if population:  # it goes with the sample's size, whatever else the record holds
        taken = float(number(elements.SAMPLE_SIZE) or taken)
    rate = rate_of(interval, taken, skipped, population)
    if not rate and (form := {4: ">f", 8: ">d"}.get(len(values.get(elements.PROBABILITY, b"")))):
        (probability,) = struct.unpack(form, values[elements.PROBABILITY])
        rate = rate_of(0, probability, 0, 1) if probability > 0 else 0
    for kind, names in (
        (OF_SAMPLER, elements.SOURCES[elements.SAMPLER]),
        (OF_INTERFACE, elements.SOURCES[elements.INTERFACE]),
        (OF_TEMPLATE, (elements.TEMPLATE_ID,)),
    ):
        if (which := number(*names)) is not None:
            return kind + (which & NUMBER_MASK), rate
    return OF_ALL, rate
