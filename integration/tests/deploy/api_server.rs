//! A real kube-apiserver on a test host's loopback. It validates and stores objects, and nothing acts on them.

use std::fs;

use serde_json::{Value, json};
use tenure_integration::bed::{Host, Outcome, Running, wait_until};

use crate::common::{repository, run, shell};

const SERVER: &str = "https://127.0.0.1:6443";
const ETCD: &str = "exec etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
                    --advertise-client-urls http://127.0.0.1:2379";
/// No controller runs that would make service accounts.
const API_SERVER: &str = "exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
    --advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --cert-dir certificates --token-auth-file tokens --disable-admission-plugins ServiceAccount \
    --service-account-issuer test --service-account-key-file key --service-account-signing-key-file key";

pub struct ApiServer<'a> {
    host: &'a Host,
    _programs: [Running; 2],
}

impl<'a> ApiServer<'a> {
    pub fn start(host: &'a Host) -> Self {
        let dir = host.dir();
        let found = Outcome::of(&mut shell(host, dir, "which etcd helm kube-apiserver"));
        assert!(
            found.code == Some(0),
            "etcd, helm or kube-apiserver is missing; `make test` installs them with micromamba"
        );
        run(host, dir, "openssl ecparam -name prime256v1 -genkey -noout -out key; mkdir .kube");
        fs::write(dir.join("tokens"), "test,admin,admin,system:masters\n").unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": SERVER, "insecure-skip-tls-verify": true } }],
            "users": [{ "name": "test", "user": { "token": "test" } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        fs::write(dir.join(".kube/config"), config.to_string()).unwrap();
        let programs = [("etcd", ETCD), ("kube-apiserver", API_SERVER)];
        let server =
            Self { host, _programs: programs.map(|(name, line)| host.launch(name, &mut shell(host, dir, line))) };
        wait_until("the API server is ready", || server.curl("/readyz", &[]).code == Some(0));
        server
    }

    fn curl(&self, path: &str, options: &[&str]) -> Outcome {
        let mut curl = self.host.command("curl");
        curl.args(["--silent", "--insecure", "--fail-with-body", "--header", "Authorization: Bearer test"]);
        Outcome::of(curl.args(options).arg(format!("{SERVER}{path}")))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.curl(path, &[]).succeeds()).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, object: &Value) {
        let outcome = self.curl(path, &["--header", "Content-Type: application/json", "--data", &object.to_string()]);
        assert!(outcome.code == Some(0), "{path} refused it: {}", outcome.stdout);
    }

    /// A line of shell, in the repository.
    pub fn helm(&self, line: &str) -> Outcome {
        Outcome::of(&mut shell(self.host, &repository(""), line))
    }
}
