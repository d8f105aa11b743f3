//! The life of a release: installed into a real API server, with the pods that it stores run on test hosts.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};
use tenure_client::types::NodeList;
use tenure_integration::bed::{Bed, Outcome, Running, Signal, wait_for, wait_until};

use crate::api_server::ApiServer;
use crate::common::documented;
use crate::kubelet::{NAMESPACE, Pod};

const VOTERS: [&str; 5] = ["tenure-0", "tenure-1", "tenure-2", "tenure-3", "tenure-4"];
const RELAY: &str = "tenure-relay-0";
const CONTROLLER: &str = "tenure-controller-0";
const DOMAIN: &str = "leases.svc.cluster.local";

struct Release<'a> {
    bed: &'a Bed,
    api: &'a ApiServer<'a>,
    pods: BTreeMap<&'static str, (Pod<'a>, Running)>,
}

impl<'a> Release<'a> {
    fn helm(&self, command: &str) {
        self.api.helm(documented("kubernetes.md", command)).succeeds();
    }

    fn set(&self, name: &str) -> Value {
        self.api.get(&format!("/apis/apps/v1{NAMESPACE}/statefulsets/{name}"))
    }

    fn jobs(&self) -> Vec<Value> {
        self.api.get(&format!("/apis/batch/v1{NAMESPACE}/jobs"))["items"].as_array().unwrap().clone()
    }

    fn pod(&self, name: &str) -> &Pod<'a> {
        &self.pods[name].0
    }

    /// Also gives it the DNS names that Kubernetes would.
    fn start(&mut self, name: &'static str) {
        let pod = Pod::of(&self.set(name.rsplit_once('-').unwrap().0), self.bed.host(name), self.api);
        let running = pod.start();
        self.pods.insert(name, (pod, running));
        self.bed.publish_hosts(self.pods.iter().flat_map(|(name, (pod, _))| {
            let service = format!("{}.{DOMAIN}", name.rsplit_once('-').unwrap().0);
            [format!("{name}.{service}"), service].map(|name| (name, pod.host.ip()))
        }));
    }

    fn await_ready(&self, names: &[&str]) {
        for name in names {
            wait_until(&format!("{name} is ready"), || self.pod(name).passes("readinessProbe"));
            assert!(self.pod(name).passes("livenessProbe") && self.pod(name).passes("startupProbe"));
        }
    }

    fn stop(&mut self, name: &str) -> Pod<'a> {
        let (pod, running) = self.pods.remove(name).unwrap();
        assert!(running.end_with(Signal::TERM).success());
        pod
    }

    fn lose_volume(&mut self, name: &str) {
        let pod = self.stop(name);
        fs::remove_dir_all(pod.volume("data")).unwrap();
        fs::remove_file(pod.host.dir().join("agent.log")).unwrap();
    }

    fn await_waiting(&self, name: &str) {
        wait_until(&format!("{name} says why it waits"), || self.pod(name).host.logged().contains("no node let"));
    }

    fn assert_has_no_node(&self, name: &str) {
        assert!(!self.pod(name).volume("data").join("node").exists() && !self.pod(name).passes("readinessProbe"));
    }

    fn ask(&self, name: &str, command: &str) -> Value {
        let answer = wait_for(command, || self.pod(name).exec(&format!("tenure {command} --json")).stdout_if_ok());
        serde_json::from_str(&answer).unwrap()
    }

    /// Every one of them votes on the leases, is heard, and has the CA's key.
    fn await_voters(&self, names: &[&str]) {
        let are_all = |listed: &Value| {
            let mut listed: Vec<_> = listed.as_array().unwrap().iter().flat_map(Value::as_str).collect();
            listed.sort_unstable();
            listed == names
        };
        wait_until(&format!("{names:?} vote"), || {
            let lease = &self.ask(names[0], "status default")["lease"];
            are_all(&lease["voters"])
                && lease["voterMargin"]["reachable"] == names.len()
                && are_all(&self.ask(names[0], "ca show")["keyHolders"])
        });
    }

    fn create_secret(&self, name: &str, data: &Value) {
        let secret = json!({ "metadata": { "name": name }, "stringData": data });
        self.api.post(&format!("/api/v1{NAMESPACE}/secrets"), &secret);
    }

    /// What the docs run with `kubectl exec`.
    fn exec(&self, command: &str) -> String {
        documented("kubernetes.md", &format!("kubectl exec -n leases tenure-0 -- {command}"));
        wait_for(command, || self.pod("tenure-0").exec(command).stdout_if_ok()).trim().to_owned()
    }
}

/// A client outside the release, with the credentials that it got at the very beginning.
struct Application<'a> {
    bed: &'a Bed,
    token: String,
}

impl Application<'_> {
    /// Returns the lease's token.
    fn call(&self, voter: &str, path: &str, body: &Value) -> u64 {
        let host = self.bed.host("control");
        let reply = wait_for(&format!("{voter} answers {path}"), || {
            let mut curl = host.command("curl");
            curl.args(["--fail", "--oauth2-bearer", &self.token, "--json", &body.to_string(), "--cacert"]);
            curl.arg(self.bed.shared_dir().join("ca.pem"));
            Outcome::of(curl.arg(format!("https://{voter}.tenure.{DOMAIN}:7400/v1/policies/default/leases/{path}")))
                .stdout_if_ok()
        });
        serde_json::from_str::<Value>(&reply).unwrap()["token"].as_u64().unwrap()
    }
}

#[test]
fn a_release_is_formed_once_and_keeps_a_lease_through_restarts_scaling_and_a_lost_volume() {
    let bed = Bed::new(&[&["control", RELAY, CONTROLLER], &VOTERS[..]].concat());
    let api = ApiServer::start(bed.host("control"));
    let restricted = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    api.post("/api/v1/namespaces", &json!({ "metadata": { "name": "leases", "labels": restricted } }));
    let mut release = Release { bed: &bed, api: &api, pods: BTreeMap::new() };

    // The first start. Nothing is formed while a pod is missing.
    release
        .helm("helm install tenure ./helm -n leases --create-namespace --set image.repository=registry.example/tenure");
    let [job] = release.jobs().try_into().unwrap();
    let form = Pod::of(&job, bed.host("control"), &api);
    VOTERS[..2].iter().for_each(|name| release.start(name));
    VOTERS[..2].iter().for_each(|name| release.await_waiting(name));
    form.complete(&["--wait=1s"]).fails_saying(&["no cluster was formed", "tenure-2", "has yet to answer"]);
    release.assert_has_no_node("tenure-0");
    release.start("tenure-2");
    assert!(form.complete(&[]).succeeds().contains("has made the cluster"));
    release.await_ready(&VOTERS[..3]);

    let authority = release.exec("tenure ca show");
    fs::write(bed.shared_dir().join("ca.pem"), &authority).unwrap();
    let application = Application { bed: &bed, token: release.exec("tenure token create --role lease") };
    let held = application.call("tenure-1", "leader/acquire", &json!({ "id": "first", "ttl": "5m" }));
    let renew_at = |voter| assert_eq!(application.call(voter, "leader/renew", &json!({ "token": held })), held);
    release.await_voters(&VOTERS[..3]);

    // A rolling restart.
    for (place, name) in VOTERS[..3].iter().enumerate().rev() {
        release.stop(name);
        renew_at(VOTERS[(place + 1) % 3]);
        release.start(name);
        release.await_ready(&[name]);
    }

    // Scaling, which restarts nothing and forms nothing.
    let before = release.set("tenure");
    release.helm("helm upgrade tenure ./helm -n leases --reuse-values --set replicas=5");
    let after = release.set("tenure");
    assert_eq!((&after["spec"]["replicas"], &after["spec"]["template"]), (&json!(5), &before["spec"]["template"]));
    assert_eq!(release.jobs(), [] as [Value; 0]);
    VOTERS[3..].iter().for_each(|name| release.start(name));
    release.await_ready(&VOTERS);
    release.await_voters(&VOTERS);

    // The founder loses its volume while it reaches no peer. Not even the Job, run again, makes it found.
    VOTERS[1..].iter().for_each(|other| bed.cut(bed.host("tenure-0"), bed.host(other)));
    release.lose_volume("tenure-0");
    release.start("tenure-0");
    release.await_waiting("tenure-0");
    form.complete(&["--wait=1s"]).fails_saying(&["no cluster was formed", "has yet to answer"]);
    release.assert_has_no_node("tenure-0");
    bed.heal();
    assert!(form.complete(&[]).succeeds().contains("formed already"));
    release.await_ready(&["tenure-0"]);
    release.await_voters(&VOTERS);
    assert_eq!(release.exec("tenure ca show"), authority);
    renew_at("tenure-0");
    assert!(application.call("tenure-0", "other/acquire", &json!({ "id": "second" })) > held);

    optional_parts_run(&mut release, &authority);

    // Back to three.
    VOTERS[3..].iter().for_each(|name| drop(release.stop(name)));
    for name in &VOTERS[3..] {
        wait_for("the node is removed", || {
            release.pod("tenure-0").exec(&format!("tenure node remove {name}")).stdout_if_ok()
        });
    }
    let voters = &VOTERS[..3];
    release.await_voters(voters);
    renew_at("tenure-2");

    // Pods that were a majority wait for a recovery, and then join by themselves.
    voters[..2].iter().for_each(|name| release.lose_volume(name));
    voters[..2].iter().for_each(|name| release.start(name));
    voters[..2].iter().for_each(|name| release.await_waiting(name));
    let recover = "tenure recover --lost tenure-0,tenure-1 --they-are-off";
    wait_for("the cluster is recovered", || release.pod("tenure-2").exec(recover).stdout_if_ok());
    release.await_ready(voters);
    assert_eq!(release.exec("tenure ca show"), authority);

    // With every volume gone the pods agree that they are empty, and still none founds.
    voters.iter().for_each(|name| release.lose_volume(name));
    voters.iter().for_each(|name| release.start(name));
    wait_until("the first pod hears that", || {
        bed.host("tenure-0").logged().lines().any(|line| line.matches("it has no node either").count() == voters.len())
    });
    std::thread::sleep(std::time::Duration::from_secs(1));
    voters.iter().for_each(|name| release.assert_has_no_node(name));
}

fn optional_parts_run(release: &mut Release, authority: &str) {
    let (bed, api) = (release.bed, release.api);
    let monitors = json!({
        "metadata": { "name": "servicemonitors.monitoring.coreos.com" },
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced",
            "names": { "kind": "ServiceMonitor", "plural": "servicemonitors" },
            "versions": [{ "name": "v1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } } }],
        },
    });
    api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &monitors);
    let reader = release.exec("tenure token create --role read");
    release.create_secret("tenure-read", &json!({ "token": reader, "ca.pem": authority }));
    release.create_secret("tenure-admin", &json!({ "token": release.exec("tenure token create --role admin") }));
    release.helm(
        "helm upgrade tenure ./helm -n leases --reuse-values --set relay.enabled=true \\
  --set controller.enabled=true,controller.tokenSecret=tenure-admin \\
  --set serviceMonitor.enabled=true,serviceMonitor.tokenSecret=tenure-read",
    );

    release.start(RELAY);
    release.await_ready(&[RELAY]);
    wait_until("it is known as a relay", || {
        let NodeList { nodes, .. } = serde_json::from_value(release.ask("tenure-0", "node list")).unwrap();
        nodes.iter().any(|node| node.relay)
    });
    assert!(!release.ask(RELAY, "ca show")["keyHolders"].as_array().unwrap().contains(&json!(RELAY)));

    release.start(CONTROLLER);
    let archive = release.pod(CONTROLLER).volume("data").join("archive");
    wait_until("the controller has archived the events of the leases' policy", || {
        let files = fs::read_dir(&archive).into_iter().flatten().flatten().map(|file| file.path());
        let mut files = files.filter(|file| file.extension().is_some_and(|it| it == "jsonl"));
        files.any(|file| fs::read_to_string(file).is_ok_and(|lines| lines.contains(r#""default""#)))
    });
    wait_until("it is the active one", || {
        release.ask("tenure-0", "lease show active --policy tenure-controller")["holders"].get(0).is_some()
    });
    release.stop(CONTROLLER);

    let monitor = api.get(&format!("/apis/monitoring.coreos.com/v1{NAMESPACE}/servicemonitors/tenure"));
    let name = monitor["spec"]["endpoints"][0]["tlsConfig"]["serverName"].as_str().unwrap();
    let mut scrape = bed.host("control").command("curl");
    scrape.args(["--fail", "--oauth2-bearer", &reader, "--cacert"]).arg(bed.shared_dir().join("ca.pem"));
    scrape.args(["--resolve", &format!("{name}:7400:{}", bed.host("tenure-3").ip())]);
    assert!(Outcome::of(scrape.arg(format!("https://{name}:7400/metrics"))).succeeds().contains("tenure_node"));
}
