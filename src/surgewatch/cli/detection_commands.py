"""`detect`, `simulate` and `demo`."""

import logging
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Literal

import surgewatch
from surgewatch.cli.options import (
    Exports,
    InputArguments,
    Json,
    Model,
    Output,
    Ray,
    Report,
    Switch,
    TimeFormat,
    Workers,
)
from surgewatch.cli.terminal import progress_bar, results_alone
from surgewatch.core.incident import Event
from surgewatch.core.rule import RuleFormat
from surgewatch.report.incident_text import headline_of, summary_of

log = logging.getLogger(__name__)


def detect(
    inputs: InputArguments,
    /,
    *,
    json: Json = False,
    report: Report = None,
    protect: Sequence[str] = (),
    model: Model = None,
    exports: Exports = False,
    sampling_rate: int = 1,
    count_at: Sequence[str] = (),
    time_format: TimeFormat = None,
    time_zone: str | None = None,
    rules: RuleFormat | None = None,
    config: Path | None = None,
    state: Path | None = None,
    workers: Workers = None,
    ray: Ray = None,
) -> None:
    """Find the attacks in captures or flow tables.

    Args:
        inputs: Captures, flow archives or flow tables: files, folders, or - for standard input.
        protect: Look only at attacks on this prefix, and from it; repeatable.
        sampling_rate: The input holds one packet in this many.
        count_at: Count only at this router, or ADDRESS@INDEX for one interface; repeatable.
        time_zone: The zone of times that name none, such as Europe/Berlin.
        rules: Print only the rules that stop the attacks, ready to load.
        config: A settings file of watch, for its prefixes, model, surges and limits.
        state: Learn into this folder, for watch to go on from, and keep the incidents there.
    """
    if rules and json:
        raise surgewatch.InputError("give either --rules or --json; the JSON holds the rules too")
    with progress_bar("Detecting") as progress, results_alone() as results:
        detection = surgewatch.detect(
            inputs,
            protect=protect,
            model=model,
            exports=exports,
            sampling_rate=sampling_rate,
            count_at=count_at,
            time_format=time_format,
            time_zone=time_zone,
            config=config,
            state=state,
            report=report,
            workers=workers,
            ray=ray,
            progress=progress,
        )
        if rules:
            print(detection.rules(rules), end="", file=results)
        for incident in detection:
            if json:
                print(dumps(incident.as_dict()), file=results, flush=True)
            else:
                heading = headline_of(Event("start", incident))
                print(heading, summary_of(incident), "", sep="\n", file=results, flush=True)
    if json or rules:
        log.info("%s", detection.survey.conclusion())
    else:
        print(detection.survey.conclusion())
    if report:
        log.info("Wrote %s.", report)


def simulate(
    *,
    output: Output,
    vector: Sequence[str] = (),
    rate: float = 20_000,
    shape: Literal["steady", "ramped", "pulsed"] = "steady",
    carpet: Switch = False,
    seconds: float = 60,
    attack_start: float | None = None,
    attack_seconds: float | None = None,
    hosts: int = 256,
    flow_rate: float = 500,
    ipv6: Switch = False,
    seed: int = 0,
) -> None:
    """Write a capture of a made-up network and print its label. Nothing is transmitted.

    Args:
        output: The pcap file to write. It holds headers only.
        vector: An attack, such as syn_flood or udp_amplification; repeatable. None if not given.
        rate: Attack packets a second, over all vectors; 20,000 if not given.
        shape: How the attack's rate changes over time.
        carpet: Attack a whole subnet instead of one host.
        seconds: Length of the capture; 60 if not given.
        attack_start: Seconds before the attack; half of the capture if not given.
        attack_seconds: Length of the attack; a quarter of the capture if not given.
        hosts: Size of the network; 256 if not given.
        flow_rate: Legitimate new flows a second; 500 if not given.
        ipv6: Use IPv6 addresses.
        seed: Decides every habit of the network and the attack; 0 if not given.
    """
    simulation = surgewatch.simulate(
        output,
        vectors=vector,
        rate=rate,
        shape=shape,
        carpet=carpet,
        seconds=seconds,
        attack_start=attack_start,
        attack_seconds=attack_seconds,
        hosts=hosts,
        flow_rate=flow_rate,
        ipv6=ipv6,
        seed=seed,
    )
    print(dumps(simulation.as_dict()))


def demo(*, output: Output = Path("surgewatch-demo")) -> None:
    """Simulate an attack on a busy network, detect it, and write the report.

    Args:
        output: The folder for the capture and the report; surgewatch-demo if not given.
    """
    output.mkdir(parents=True, exist_ok=True)
    capture = output / "capture.pcap"
    vectors = ["udp_amplification", "syn_flood"]
    made = surgewatch.simulate(capture, vectors=vectors, rate=30_000, flow_rate=1000, seed=1)
    log.info("Simulated a flash crowd, then an attack on %s, in %s.", made.target, capture)
    detect([capture], report=output / "report.html")
