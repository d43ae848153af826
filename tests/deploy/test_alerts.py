"""Each alert fires on its trouble and on nothing else, by Prometheus's own rule tester."""

import json

from tests.deploy.tools import DEPLOY, output, read_yaml, tool


def series(name, values, instance="a", **labels):
    """`values` has one sample a minute, in promtool's notation: start+step x count."""
    labels = {"job": "mlpserve", "instance": instance} | labels
    name = name if name == "up" else f"mlpserve_{name}"
    return {
        name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}": values
    }


WIND = {"model": "wind", "version": "1"}

HEALTHY = (
    series("up", "1x90")
    | series("up", "0x90", "never-started")
    | series("model_loaded", "1x90", role="live", **WIND)
    | series("model_loaded", "1x90", role="canary", model="wind", version="2")
    | series("requests_total", "0+1000x90", outcome="ok", **WIND)
    | series("requests_total", "0+300x90", outcome="invalid", **WIND)
    | series("requests_total", "0+1x90", outcome="error", **WIND)
    | series("requests_total", "0+1x90", outcome="overloaded", **WIND)
    | series("request_seconds_bucket", "0+995x90", le="0.1", **WIND)
    | series("request_seconds_bucket", "0+1000x90", le="1.0", **WIND)
    | series("request_seconds_bucket", "0+1000x90", le="+Inf", **WIND)
    | series("reloads_total", "1x90", outcome="refused", model="wind")  # over an hour ago
    | series("worker_restarts_total", "0x9 1x80")
    | series("device_faulty", "0x90", **WIND)
    | series("feature_drift", "0.1x90", feature="speed", **WIND)
    | series("prediction_drift", "0.1x80 0.9x9", **WIND)  # not yet for long
    | series("accuracy_degraded", "0x90", **WIND)
    | series("accuracy_degraded", "1x90", model="wind", version="9")  # and no longer live
    | series("model_loaded", "1x90", role="spare", model="wind", version="9")
    | series("accuracy_failures_total", "0x90", model="wind")
    | series("records_lost_total", "0x9 50x80", **WIND)
    | series("records_stalled", "0x90")
    | series("bucket_unavailable", "0x86 1x3")  # not yet for long
)
TROUBLES = [
    ([], {}),
    (["Absent", "Down"], series("up", "1x80 0x9")),
    (["Down"], series("up", "1x9 0x80", "b")),
    (["NoLiveModel"], series("up", "1x90", "b")),
    (["Errors"], series("requests_total", "0+50x90", outcome="error", **WIND)),
    (["Errors"], series("requests_total", "0+50x90", outcome="unavailable", **WIND)),
    (["Overloaded"], series("requests_total", "0+50x90", outcome="overloaded", **WIND)),
    (["Overloaded"], series("requests_total", "0+50x90", outcome="deadline", **WIND)),
    (["Slow"], series("request_seconds_bucket", "0+900x90", le="0.1", **WIND)),
    (["DeviceFaulty"], series("device_faulty", "0x80 1x9", **WIND)),
    (["VersionRefused"], series("reloads_total", "_x80 1x9", outcome="refused", model="wind")),
    (["VersionRefused"], series("reloads_total", "1x80 2x9", outcome="refused", model="wind")),
    (
        ["VersionsDiffer"],
        series("up", "1x90", "b")
        | series("model_loaded", "1x90", "b", role="live", model="wind", version="2"),
    ),
    (["BucketUnavailable"], series("bucket_unavailable", "0x80 1x9")),
    (["WorkerDied"], series("worker_restarts_total", "0x80 1x9")),
    (["FeatureDrift"], series("feature_drift", "0.3x90", feature="speed", **WIND)),
    (["AccuracyDegraded"], series("accuracy_degraded", "0x70 1x19", **WIND)),
    (["AccuracyUnknown"], series("accuracy_failures_total", "0x80 1x9", model="wind")),
    (["RecordsLost"], series("records_lost_total", "0x80 50x9", **WIND)),
    (["RecordsStalled"], series("records_stalled", "0x80 1x9")),
    (["PredictionDrift"], series("prediction_drift", "0.3x90", **WIND)),
]


def test_promtool_accepts_the_configuration():
    output(
        tool("promtool"), "check", "config", "--lint-fatal", DEPLOY / "prometheus/prometheus.yml"
    )


def test_each_trouble_raises_its_own_alerts_alone(tmp_path):
    cases = [
        {
            "name": " and ".join(alerts) or "healthy",
            "interval": "1m",
            "input_series": [{"series": s, "values": v} for s, v in (HEALTHY | change).items()],
            "promql_expr_test": [
                {
                    "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "88m",
                    "exp_samples": [
                        {"labels": f'{{alertname="Mlpserve{name}"}}', "value": 1} for name in alerts
                    ],
                }
            ],
        }
        for alerts, change in TROUBLES
    ]
    rules = str(DEPLOY / "prometheus/alerts.yml")
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [rules], "tests": cases}))
    output(tool("promtool"), "test", "rules", tmp_path / "cases.yml")

    (group,) = read_yaml("prometheus/alerts.yml")["groups"]
    tried = {f"Mlpserve{name}" for alerts, _ in TROUBLES for name in alerts}
    assert tried == {rule["alert"] for rule in group["rules"]}
