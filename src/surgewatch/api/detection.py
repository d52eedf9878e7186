"""`detect`."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from surgewatch.api.inputs import flow_batches
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.background import in_background
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, StrPath, as_paths, check_output, find_files
from surgewatch.core.flow import Flows
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import SEVERITIES, Event, Incident, Severity
from surgewatch.core.progress import Progress
from surgewatch.core.rule import Format
from surgewatch.core.timeline import Timeline
from surgewatch.core.wording import counted, listed
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.features import FEATURE_NAMES
from surgewatch.detection.windows import floor_pps
from surgewatch.detector import Detector
from surgewatch.inputs.summary import InputSummary
from surgewatch.mitigation.listing import rules_text
from surgewatch.mitigation.policy import Policy

# Files get the same verdict every time. No table slows down under collisions, so nothing is risked.
_SEED = 0


class Detection(Iterator[Incident]):
    """Yields each incident as it ends. `survey` is complete when the last has been taken."""

    def __init__(
        self, incidents: Iterator[Incident], survey: InputSummary, policy: Policy, least: Severity
    ) -> None:
        self._incidents, self._policy, self._least = incidents, policy, least
        self.survey = survey

    def __next__(self) -> Incident:
        return next(self._incidents)

    def rules(self, format: Format) -> str:
        """Take all incidents that are left, and return their rules, ready to load."""
        if format not in get_args(Format):
            raise InputError(f"there is no format '{format}'; choose nftables, flowspec or rtbh")
        found, enough = list(self), SEVERITIES[SEVERITIES.index(self._least) :]
        mild = "".join(
            f"# {each.target}: No rule, as the settings ask for severity {self._least}.\n"
            for each in found
            if each.severity not in enough
        )
        incidents = [each for each in found if each.severity in enough]
        return mild + rules_text(incidents, self._policy, format, time.time())


def detect(
    inputs: Paths,
    *,
    protect: Sequence[str] = (),
    model: StrPath | None = None,
    exports: bool = False,
    sampling_rate: int = 1,
    time_format: str | None = None,
    config: StrPath | None = None,
    report: StrPath | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Detection:
    """Find the attacks in captures, nfdump's output, or flow tables with addresses and times.

    `protect` limits the targets to these prefixes. `exports` says that the captures hold NetFlow,
    IPFIX or sFlow. `sampling_rate` says that the input holds one packet in that many, whatever
    it says itself. `config` is a settings file of `watch`, for its prefixes, its model and
    its limits on rules. The `report` is written once the last incident has been taken.
    `ray` is the address of a cluster to read the captures on, or "local".
    """
    policy = Policy(tuple(PrefixSet(protect).networks))
    least: Severity = "low"
    if config is not None:
        from surgewatch.config import read_settings

        settings = read_settings(Path(config), {"protect": listed(protect), "model": model})
        policy, model = settings.policy(), settings.model
        if "severity" in settings.response.model_fields_set:
            least = settings.response.severity
    prefixes = PrefixSet([str(each) for each in policy.protected])
    given = as_paths(inputs)
    files = [path for path, _ in find_files(given)]
    if report is not None:
        check_output(Path(report), [*files, *(Path(each) for each in (model, config) if each)])
    survey = InputSummary(sampling_rate, None if report is None else Timeline())
    batches = flow_batches(given, survey, exports, time_format, progress, ray)
    detector = Detector(TrafficModel(model, FEATURE_NAMES), new_key(_SEED), prefixes)
    return Detection(_incidents(detector, batches, survey, policy, report), survey, policy, least)


def _incidents(
    detector: Detector,
    batches: Iterator[Flows],
    survey: InputSummary,
    policy: Policy,
    report: StrPath | None,
) -> Iterator[Incident]:
    def events() -> Iterator[Event]:
        hashed = ((survey.add(flows), detector.hashes_of(flows)) for flows in batches if len(flows))
        for flows, hashes in in_background(hashed, ahead=4):
            yield from detector.add(flows, hashes)
        yield from detector.finish()

    reported = []
    for event in events():
        if event.kind == "end":
            survey.incidents += 1
            incident = policy.with_rules(event.incident, event.evidence)
            if report is not None:
                reported.append(incident)
            yield incident
    _remark_on_limits(detector, survey)
    if report is not None:
        from surgewatch.report.incidents import write_incident_report

        write_incident_report(reported, survey, Path(report))


def _remark_on_limits(detector: Detector, survey: InputSummary) -> None:
    counts = detector.counts
    survey.floor_pps = floor_pps(survey.sampling_rate)
    survey.windows = counts.windows_judged + counts.windows_routine
    if survey.packets and not counts.protected_records:
        survey.remark("No packet went to the protected prefixes.")
    for count, remark in (
        (
            counts.windows_too_thin,
            "Too little evidence for {}: sampling left too few packets to judge.",
        ),
        (
            counts.windows_over_budget,
            "Passed over {} for more suspect ones, as the model's time ran out.",
        ),
        (counts.targets_displaced, "Dropped {} of quiet targets, to make room for busier ones."),
    ):
        if count:
            survey.remark(remark.format(counted(count, "window")))
