"""A snapshot in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from mlpserve.serving.monitoring.metrics import FAMILIES, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(snapshot: Snapshot) -> bytes:
    return generate_latest(_Collector(snapshot))


class _Collector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        for name, family in FAMILIES.items():
            series = [(key[1:], values) for key, values in self._snapshot.items() if key[0] == name]
            name = f"mlpserve_{name}"
            if family.kind == "histogram":
                histogram = HistogramMetricFamily(name, family.help, labels=family.labels)
                bounds = [*(str(float(bound)) for bound in family.buckets), "+Inf"]
                for labels, (*counts, total) in series:
                    histogram.add_metric(
                        labels, [*zip(bounds, accumulate(counts), strict=True)], total
                    )
                yield histogram
            else:
                kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
                metric = kind(name, family.help, labels=family.labels)
                for labels, (value,) in series:
                    metric.add_metric(labels, value)
                yield metric
