"""`detect`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

from surgewatch.api.local_detection import LocalJob
from surgewatch.api.reading import Files
from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.counting_point import CountingPoint
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths, StrPath, as_paths, check_output, find_files
from surgewatch.core.hashing import new_key
from surgewatch.core.incident import SEVERITIES, Incident, Severity, iso_time, moment
from surgewatch.core.progress import Progress
from surgewatch.core.rule import RuleFormat
from surgewatch.core.thresholds import DEFAULT_THRESHOLDS
from surgewatch.core.units import NANOSECONDS
from surgewatch.core.wording import counted, duration, listed
from surgewatch.core.workers import checked_workers
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.clock import Clock
from surgewatch.detection.windows import floor_pps
from surgewatch.detector import Detector
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.summary import InputSummary
from surgewatch.mitigation.listing import rules_text
from surgewatch.mitigation.policy import Policy

if TYPE_CHECKING:
    from surgewatch.api.cluster_detection import ClusterJob
    from surgewatch.inputs.tables.frames import TableInputs

# Files get the same verdict every time. No table slows down under collisions, so nothing is risked.
_SEED = 0


class Detection(Iterator[Incident]):
    """Yields each incident as it ends. `survey` is complete when the last has been taken."""

    def __init__(
        self,
        incidents: Iterator[Incident],
        summary: InputSummary,
        policy: Policy,
        least: Severity,
        inputs: object,
    ) -> None:
        self._inputs = inputs  # a data frame's file lasts only as long as this
        self._incidents, self._policy, self._least = incidents, policy, least
        self.survey = summary

    def __next__(self) -> Incident:
        return next(self._incidents)

    def rules(self, format: RuleFormat) -> str:
        """Take all incidents that are left, and return their rules, ready to load."""
        if format not in get_args(RuleFormat):
            choices = ", ".join(get_args(RuleFormat))
            raise InputError(f"there is no format '{format}'; choose one of {choices}")
        found, enough = list(self), SEVERITIES[SEVERITIES.index(self._least) :]
        mild = "".join(
            f"# {each.target}: No rule, as the settings ask for severity {self._least}.\n"
            for each in found
            if each.severity not in enough
        )
        incidents = [each for each in found if each.severity in enough]
        return mild + rules_text(incidents, self._policy, format, time.time())


def detect(
    inputs: TableInputs,
    *,
    protect: Sequence[str] = (),
    model: StrPath | None = None,
    exports: bool = False,
    sampling_rate: int = 1,
    count_at: Sequence[str] = (),
    time_format: str | None = None,
    time_zone: str | None = None,
    config: StrPath | None = None,
    state: StrPath | None = None,
    report: StrPath | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Detection:
    """Find the attacks in captures, flow archives, or flow tables with addresses and times.

    `protect` limits the targets to these prefixes. `exports` says that the captures hold NetFlow,
    IPFIX or sFlow. `sampling_rate` says that the input holds one packet in that many, whatever
    it says itself. `time_zone`, such as "Europe/Berlin", is that of times which name none.
    `count_at` names the routers, or interfaces as in "192.0.2.1@7", whose records alone count.
    `config` is a settings file of `watch`, for its prefixes, its model, its surges and
    limits, and its limits on rules. The folder `state` gives the long baselines to start from, and
    gets the incidents and what has been learned, for `watch` to go on from. The `report`
    is written once the last incident has been taken.
    `ray` is the address of a cluster to do the work on, or "local". `workers` is by default the
    number of cores, here or on that cluster.
    """
    policy = Policy(tuple(PrefixSet(protect).networks))
    least: Severity = "low"
    thresholds = DEFAULT_THRESHOLDS
    geoip: list[Path] = []
    customers = None
    points = tuple(map(CountingPoint.parse, listed(count_at)))
    if config is not None:
        from surgewatch.config import read_settings

        settings = read_settings(Path(config), {"protect": listed(protect), "model": model})
        policy, model, thresholds = settings.policy(), settings.model, settings.thresholds()
        points += tuple(settings.count_at)
        geoip, customers = settings.geoip, settings.ownership
        if "severity" in settings.response.model_fields_set:
            least = settings.response.severity
    prefixes = PrefixSet([str(each) for each in policy.protected])
    if hasattr(type(inputs), "columns"):  # Polars is slow to import
        from surgewatch.inputs.tables.frames import as_files

        inputs = as_files(inputs)
    given = as_paths(cast(Paths, inputs))
    files = [path for path, _ in find_files(given)]
    if report is not None:
        check_output(Path(report), [*files, *(Path(each) for each in (model, config) if each)])
    options = ReadOptions(
        exports, sampling_rate, time_format, time_zone, protected=prefixes, count_at=points
    )
    source = Files(given, options, geoip, has_timeline=report is not None)
    new_detector = partial(
        Detector, TrafficModel(model), new_key(_SEED), prefixes, thresholds=thresholds
    )
    cores = checked_workers(workers)
    job: LocalJob | ClusterJob
    if ray is None:
        job = LocalJob(source, new_detector, progress, cores)
    else:
        from surgewatch.api.cluster_detection import ClusterJob

        job = ClusterJob(source, new_detector, progress, ray, workers)

    def incidents() -> Iterator[Incident]:
        with job.started() as detector:
            found = _incidents(job, detector, policy, report)
            if state is not None:
                from surgewatch.api.learning import kept_in

                found = kept_in(Path(state), detector, found, job.summary, customers)
            yield from found

    return Detection(incidents(), job.summary, policy, least, inputs)


def _incidents(
    job: LocalJob | ClusterJob, detector: Detector, policy: Policy, report: StrPath | None
) -> Iterator[Incident]:
    summary, reported = job.summary, []
    for event in job.events(detector):
        if event.kind == "end":
            summary.incidents += 1
            incident = policy.with_rules(job.with_origins(event), event.evidence)
            if report is not None:
                reported.append(incident)
            yield incident
    _remark_on_limits(detector, summary)
    _remark_on_time(detector.clock, summary)
    if report is not None:
        from surgewatch.report.incidents import write_incident_report

        write_incident_report(reported, summary, Path(report))


def _remark_on_limits(detector: Detector, summary: InputSummary) -> None:
    counts = detector.counts
    summary.floor_pps = floor_pps(summary.sampling_rate)
    summary.scans = counts.scanners
    summary.windows_judged = counts.windows_judged
    summary.windows = counts.windows_judged + counts.windows_routine
    if summary.packets and not counts.protected_records:
        summary.remark("No packet went to the protected prefixes.")
    if counts.windows_too_thin:
        windows = counted(counts.windows_too_thin, "window")
        summary.remark(
            f"Too little evidence for {windows}: sampling left too few packets to judge."
        )
    if counts.suspects_too_thin:
        summary.remark(
            f"Too little evidence for {counted(counts.suspects_too_thin, 'target')} that looked "
            f"attacked: an incident needs {tuning.ALARM_SAMPLES} sampled packets."
        )
    if counts.windows_over_budget:
        windows = counted(counts.windows_over_budget, "window")
        summary.remark(f"Passed over {windows} for others, as the model's time ran out.")
    if counts.targets_displaced:
        windows = counted(counts.targets_displaced, "window")
        summary.remark(f"Dropped {windows} of quiet targets, to make room for busier ones.")
    if counts.records_not_logged:
        records = counted(counts.records_not_logged, "record")
        summary.remark(f"Sources and ports leave out {records}, as too many came at once.")
    if counts.records_without_room:
        records = counted(counts.records_without_room, "record")
        summary.remark(f"Passed over {records} to quiet targets, as busier ones took all room.")


def _remark_on_time(clock: Clock, summary: InputSummary) -> None:
    for steps, outcome in (
        (clock.steps_back, "Incidents go on across such a step."),
        (clock.restarts, "What follows is taken as another recording, without baselines."),
    ):
        if steps.count:
            length = duration(steps.longest_ns / NANOSECONDS)
            how = (
                f"{steps.count:,} times by up to {length}, first"
                if steps.count > 1
                else f"by {length}"
            )
            when = iso_time(moment(steps.first_at_ns))
            summary.remark(f"The input's time runs back {how} at {when}. {outcome}")
