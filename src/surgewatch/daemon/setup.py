"""The settings with all that they name, loaded and checked before any of it is used."""

from dataclasses import dataclass

from surgewatch.config import Settings
from surgewatch.daemon.alerts.subscriptions import Subscription, subscriptions_of
from surgewatch.detection.classifier import TrafficModel
from surgewatch.inputs.origins import Origins
from surgewatch.inputs.source_networks import SourceNetworks


@dataclass(frozen=True)
class Setup:
    settings: Settings
    model: TrafficModel
    subscriptions: list[Subscription]
    origins: Origins

    @classmethod
    def load(cls, settings: Settings, source_networks: SourceNetworks) -> Setup:
        subscriptions, origins = (
            subscriptions_of(settings),
            Origins(settings.geoip, source_networks),
        )
        return cls(settings, TrafficModel(settings.model), subscriptions, origins)
