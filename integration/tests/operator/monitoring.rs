//! The metrics, the probes and the log, with Prometheus itself and the files in `examples`.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;
use tenure_integration::bed::{Bed, Outcome, Running, wait_until};

use crate::common::*;

const PROMTOOL: &str = "prometheus/usr/bin/promtool";

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
fn each_alert_fires_when_it_should_and_has_a_runbook_entry() {
    let examples = repository().join("examples/prometheus");
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        Outcome::of(Command::new(tool(PROMTOOL)).args(arguments).current_dir(&examples)).succeeds();
    }
    let [rules, tests, runbook] =
        ["examples/prometheus/alerts.yml", "examples/prometheus/alerts.test.yml", "docs/runbook.md"].map(read);
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(alerts, runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>());
    for alert in alerts {
        assert!(
            rules.contains(&format!("runbook.md#{}\n", alert.to_lowercase()))
                && tests.contains(&format!("\"{alert}\"")),
            "{alert}"
        );
    }
}

#[test]
fn prometheus_scrapes_a_failover_and_can_answer_every_query_of_the_dashboard() {
    let bed = Bed::process_cluster(&["a", "b", "c"], &["--log-format=json"]);
    let [a, _, c] = bed.hosts();
    bed.deploy(&bed.process_policy().ttl(TTL).with("route.port", 8080).behind(&["c"]));
    token(c, "read");
    let ca = c.dir().join("ca.pem");
    let status = |path: &str| curl(c, &["--cacert", ca.to_str().unwrap(), &format!("{}{path}", url(a))]).status;
    assert_eq!(["/livez", "/readyz", "/", "/metrics", "/v1/doctor"].map(status), [200, 200, 200, 401, 401]);

    let mut config = read("examples/prometheus/prometheus.yml").replace("15s", "500ms");
    for host in bed.all_hosts() {
        config = config.replace(&format!("{}.example", host.name()), &host.ip().to_string());
    }
    fs::write(c.dir().join("prometheus.yml"), config).unwrap();
    fs::write(c.dir().join("alerts.yml"), format!("{}    interval: 1s\n", read("examples/prometheus/alerts.yml")))
        .unwrap();
    let mut server = tool_on(c, "prometheus/usr/bin/prometheus");
    server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:9090"]);
    let _server = Running::spawn(server.stderr(Stdio::null()));
    let query = |expression: &str| {
        let asking =
            ["--silent", "http://127.0.0.1:9090/api/v1/query", "--data-urlencode", &format!("query={expression}")];
        let answer: Value =
            serde_json::from_str(&Outcome::of(c.command("curl").args(asking)).stdout).unwrap_or_default();
        answer["data"]["result"].as_array().cloned().unwrap_or_default()
    };
    wait_until("every node is scraped twice", || {
        query("count_over_time(tenure_policy_failovers_total[1m]) > 1").len() == 3
    });

    let known: BTreeSet<_> =
        query("{job='tenure'}").iter().map(|it| it["metric"]["__name__"].as_str().unwrap().to_owned()).collect();
    let [rules, dashboard, manual] =
        ["examples/prometheus/alerts.yml", "examples/grafana/dashboard.json", "docs/monitoring.md"].map(read);
    let words = |text: &str| -> BTreeSet<String> {
        text.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|it| it.starts_with("tenure_"))
            .map(str::to_owned)
            .collect()
    };
    assert_eq!(&words(&format!("{rules}{dashboard}")) - &known, BTreeSet::new());
    let is_documented = |name: &&String| words(&manual).iter().any(|documented| name.starts_with(documented));
    assert_eq!(
        known.iter().filter(|name| name.starts_with("tenure_") && !is_documented(name)).collect::<Vec<_>>(),
        [""; 0]
    );
    for panel in serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].as_array().unwrap() {
        let expression = panel["targets"][0]["expr"].as_str().unwrap();
        let expression =
            expression.replace("$policy", ".*").replace("$__range", "1h").replace("$__rate_interval", "1m");
        wait_until(&format!("{expression} has a result"), || !query(&expression).is_empty());
    }
    assert_eq!(query("0 < tenure_policy_lease_headroom_ratio{node='a'} < 1").len(), 1);

    bed.isolate(a);
    wait_until("the alert fires", || {
        query("ALERTS{alertname='TenureFailover', alertstate='firing', policy='writer'}").len() == 1
    });
    wait_until("the old holder has run out of headroom", || {
        call(a, "/metrics", &[]).text.contains("tenure_policy_lease_headroom_ratio{node=\"a\",policy=\"writer\"} 0.0\n")
    });
    let log: Vec<Value> = a.logged().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["message"] == "fencing" && line["reason"] == "lease_expired"), "{log:#?}");
}
