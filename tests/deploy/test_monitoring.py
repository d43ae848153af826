"""The dashboard and the alerts, against what Prometheus scrapes from real servers."""

import json
import re

import promql_parser as promql
import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from mlpserve.serving.monitoring.drift import MIN_ROWS, THRESHOLD
from mlpserve.serving.request import OUTCOMES
from tests.deploy.tools import DEPLOY, read_yaml, services
from tests.support import bundles
from tests.support.servers import eventually

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/mlpserve.json").read_text())
(GROUP,) = read_yaml("prometheus/alerts.yml")["groups"]
# Each query, with the text that names labels of its result.
PANELS = [
    (
        target["expr"].replace("$__rate_interval", "1m").replace("$model", "scored"),
        target["legendFormat"],
    )
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
]
ALERTS = [(rule["expr"], rule["annotations"]["summary"]) for rule in GROUP["rules"]]


@pytest.fixture(scope="module")
def scraped(folder, replicas, prometheus):
    """Every series in Prometheus, once the servers have had cause to export each metric."""
    (bundles.publish(folder, "broken").path / "model.onnx").write_bytes(b"damaged")
    (folder / "broken").rename(folder / "models/broken")
    rows = [[i % 25, 1, 0] for i in range(MIN_ROWS)]
    # A trained model would have such scores, and intervals.
    bundles.publish(folder, "scored", intervals=True)
    manifest = json.loads((path := folder / "scored/1/manifest.json").read_text())
    path.write_text(json.dumps(manifest | {"metrics": {"test": {"rmse": 1, "mae": 1}}}))
    (folder / "scored").rename(folder / "models/scored")
    server, ids = replicas[0].server, {"ids": [*range(len(rows))]}
    eventually(lambda: server.get("/v2/models/scored/ready").status == 200)
    server.request("POST", "/v1/models/scored:predict", json=ids | {"instances": rows})
    server.request("POST", "/v1/models/scored:actuals", json=ids | {"actuals": [-99] * len(rows)})

    def complete():
        for replica in replicas:
            for model in ("scored", "broken"):
                replica.server.predict(model, rows)
        wanted = (
            "rate(mlpserve_requests_total{outcome!='ok'}[1m])",
            "rate(mlpserve_batch_rows_count[1m]) > 0",
            "mlpserve_reloads_total{outcome='refused'}",
            "mlpserve_worker_restarts_total",
            "mlpserve_feature_drift",
            "mlpserve_accuracy_coverage",
            "rate(mlpserve_actuals_total[1m])",
        )
        return all(prometheus("query", query=query)["result"] for query in wanted)

    eventually(complete, 90)
    return prometheus("series", **{"match[]": '{job="mlpserve"}'})


def faults(query, text, series):
    """The metrics, labels and label values that `query` and `text` name, but no series has."""
    found = []
    # Failures are counted only once they happen, and some take a broken model or an overload.
    outcomes = {*OUTCOMES.values(), "error"}

    def labels(node):
        """The labels of the node's result."""
        match node:
            case promql.VectorSelector():
                return selected(node)
            case promql.MatrixSelector():
                return labels(node.vector_selector)
            case promql.ParenExpr():
                return labels(node.expr)
            case promql.Call():
                inner = set().union(*map(labels, node.args))
                if node.func.name == "histogram_quantile":
                    found.extend({"le"} - inner)
                return inner - {"le"} if node.func.name == "histogram_quantile" else inner
            case promql.AggregateExpr():
                assert node.modifier.type == promql.AggModifierType.By
                found.extend({*node.modifier.labels} - labels(node.expr))
                return {*node.modifier.labels}
            case promql.BinaryExpr():
                left, right = labels(node.lhs), labels(node.rhs)
                if node.modifier and node.modifier.matching:
                    found.extend({*node.modifier.matching.labels} - (left & right))
                return left
            case promql.NumberLiteral():
                return set()
        raise AssertionError(f"this test cannot follow {node}")

    def selected(node):
        own = [one for one in series if one["__name__"] == node.name]
        if not own:
            found.append(node.name)
        for matcher in node.matchers.matchers:
            values = {one[matcher.name] for one in own if matcher.name in one}
            if (node.name, matcher.name) == ("mlpserve_requests_total", "outcome"):
                values |= outcomes
            if matcher.name == "role":
                values.add("canary")
            found.extend({*matcher.value.split("|")} - values if values else [matcher.name])
        return set().union(*own)

    named = re.findall(r"(?:\{\{|\$labels\.)(\w+)", text)
    found.extend({*named} - labels(promql.parse(query)))
    return found


def within(whole, part):
    """`whole`, less the keys that `part` lacks: what a reader kept, without its defaults."""
    if isinstance(part, dict):
        return {key: within(whole[key], part[key]) for key in part if key in whole}
    if isinstance(part, list):
        return [within(*pair) for pair in zip(whole, part, strict=True)]
    return whole


def test_every_query_names_metrics_and_labels_that_the_server_exports(scraped):
    (variable,) = DASHBOARD["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    queries = [*PANELS, *ALERTS, (metric, "{{" + label + "}}")]
    assert {
        query: found for query, text in queries if (found := faults(query, text, scraped))
    } == {}


@pytest.mark.parametrize(
    ("query", "text", "fault"),
    [
        ("rate(mlpserve_requests[1m])", "", "mlpserve_requests"),
        ('mlpserve_requests_total{status="ok"}', "", "status"),
        ('mlpserve_requests_total{outcome=~"error|timeout"}', "", "timeout"),
        ("sum by (transport) (mlpserve_queue_rows)", "", "transport"),
        ("up unless on (model) mlpserve_queue_rows", "", "model"),
        ("histogram_quantile(0.5, sum by (model) (mlpserve_batch_rows_bucket))", "", "le"),
        ("sum by (model) (mlpserve_queue_rows)", "{{version}}", "version"),
        ("sum by (model) (mlpserve_queue_rows)", "{{ $labels.instance }}", "instance"),
    ],
)
def test_a_wrong_name_would_be_found(scraped, query, text, fault):
    assert faults(query, text, scraped) == [fault]


def test_every_panel_has_something_to_draw(scraped, prometheus):
    assert [query for query, _ in PANELS if not prometheus("query", query=query)["result"]] == []


def test_a_damaged_bundle_raises_its_alert(scraped, prometheus):
    query = 'ALERTS{alertname="MlpserveVersionRefused", alertstate="firing", model="broken"}'
    eventually(lambda: prometheus("query", query=query)["result"])
    (group,) = prometheus("rules")["groups"]
    assert [rule for rule in group["rules"] if rule.get("lastError")] == []


def test_wrong_answers_raise_the_accuracy_alert(scraped, prometheus):
    query = 'ALERTS{alertname="MlpserveAccuracyDegraded", model="scored"}'
    eventually(lambda: prometheus("query", query=query)["result"], 40)


def test_drift_alerts_use_the_servers_threshold():
    limits = [query.rpartition(" > ")[2] for query, _ in ALERTS if "_drift" in query]
    assert limits == [str(THRESHOLD)] * 2


def test_grafanas_own_models_know_every_key_of_the_dashboard():
    register_default_plugins()
    understood = json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD)))
    assert within(understood, DASHBOARD) == DASHBOARD


def test_grafana_is_given_the_dashboard_and_its_data_source():
    grafana = services()["grafana"]
    mounted = {volume["target"]: volume["source"] for volume in grafana["volumes"]}
    (provider,) = read_yaml("grafana/provisioning/dashboards/mlpserve.yml")["providers"]
    assert mounted[provider["options"]["path"]] == str(DEPLOY / "grafana/dashboards")
    (source,) = read_yaml("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services()['prometheus']['ports'][0]['target']}"
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}
    interval = read_yaml("prometheus/prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
