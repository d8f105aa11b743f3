//! Runs a pod's own commands on a test host, with its user, variables, volumes and read-only root, and no image.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tenure_integration::bed::{Host, Outcome, Running, built_program};

use crate::api_server::ApiServer;

pub const NAMESPACE: &str = "/namespaces/leases";
/// In each container's own mount namespace. `remount,bind` changes only that namespace's view of the root.
const IMAGE: &str = "mount -t tmpfs image /var/lib; mount -t tmpfs shm /dev/shm; mount -t tmpfs -o mode=755 run /run
    mkdir /run/bin; : >/run/bin/tenure";

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}

/// It has the name of its host.
pub struct Pod<'a> {
    pub host: &'a Host,
    spec: Value,
    api: &'a ApiServer<'a>,
}

impl<'a> Pod<'a> {
    /// Of a StatefulSet or a Job. The API server must admit it, under the namespace's security standard.
    pub fn of(owner: &Value, host: &'a Host, api: &'a ApiServer<'a>) -> Self {
        let mut spec = owner["spec"]["template"]["spec"].clone();
        let claims = list(&owner["spec"]["volumeClaimTemplates"]).iter().map(|claim| &claim["metadata"]["name"]);
        let claims =
            claims.map(|name| serde_json::json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
        spec["volumes"] = list(&spec["volumes"]).iter().cloned().chain(claims).collect();
        let pod = serde_json::json!({ "metadata": { "name": host.name() }, "spec": spec });
        api.post(&format!("/api/v1{NAMESPACE}/pods?dryRun=All"), &pod);
        Self { host, spec, api }
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.host.dir().join("volumes").join(name)
    }

    fn secret(&self, name: &Value) -> BTreeMap<String, String> {
        let secret = self.api.get(&format!("/api/v1{NAMESPACE}/secrets/{}", text(name)));
        let decode = |value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
        secret["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(value))).collect()
    }

    fn provide_volumes(&self) {
        let give_to_group = |path: &PathBuf, mode| {
            chown(path, None, Some(self.spec["securityContext"]["fsGroup"].as_u64().unwrap() as u32)).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        };
        for volume in list(&self.spec["volumes"]) {
            let dir = self.volume(text(&volume["name"]));
            fs::create_dir_all(&dir).unwrap();
            give_to_group(&dir, 0o2775);
            let Some(source) = volume.get("secret") else { continue };
            for (key, value) in self.secret(&source["secretName"]) {
                fs::write(dir.join(&key), value).unwrap();
                give_to_group(&dir.join(key), source["defaultMode"].as_u64().unwrap() as u32);
            }
        }
    }

    fn variable(&self, variable: &Value) -> String {
        let source = &variable["valueFrom"];
        if let Some(reference) = source.get("secretKeyRef") {
            return self.secret(&reference["name"])[text(&reference["key"])].clone();
        }
        let is_name = source["fieldRef"]["fieldPath"] == "metadata.name";
        if is_name { self.host.name() } else { text(&variable["value"]) }.to_owned()
    }

    /// A line of shell that runs `words` in the container.
    fn enter(&self, container: &Value, words: &[&str]) -> String {
        let env: Vec<_> = list(&container["env"]).iter().map(|it| (text(&it["name"]), self.variable(it))).collect();
        let expand = |word: &&str| {
            quoted(
                env.iter().fold((*word).to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value)),
            )
        };
        let mut script = format!("{IMAGE}; mount --bind {} /run/bin/tenure\n", quoted(built_program("tenure")));
        for mount in list(&container["volumeMounts"]) {
            let (from, to) = (quoted(self.volume(text(&mount["name"]))), quoted(text(&mount["mountPath"])));
            script += &format!("mkdir -p {to}; mount --bind {from} {to}\n");
        }
        let ids = &self.spec["securityContext"];
        script += &format!(
            "mount -o remount,bind,ro /; exec setpriv --reuid={} --regid={} --groups={} --no-new-privs env -i PATH=/run/bin ",
            ids["runAsUser"], ids["runAsGroup"], ids["fsGroup"]
        );
        let env = env.iter().map(|(name, value)| quoted(format!("{name}={value}")));
        script += &env.chain(words.iter().map(expand)).collect::<Vec<_>>().join(" ");
        format!("unshare --mount sh -ec {}", quoted(script))
    }

    fn line(&self, container: &Value, more: &[&str]) -> String {
        let words = list(&container["command"]).iter().chain(list(&container["args"])).map(text);
        self.enter(container, &words.chain(more.iter().copied()).collect::<Vec<_>>())
    }

    /// The init containers in turn, and then the main one, whose process this becomes.
    pub fn start(&self) -> Running {
        self.provide_volumes();
        let first: String = list(&self.spec["initContainers"]).iter().map(|it| self.line(it, &[]) + "\n").collect();
        let script = format!("{first}exec {}", self.line(&self.spec["containers"][0], &[]));
        self.host.launch("agent", self.host.daemon("sh").args(["-ec", &script]))
    }

    /// Runs a Job's pod to its end.
    pub fn complete(&self, more_arguments: &[&str]) -> Outcome {
        self.provide_volumes();
        Outcome::of(self.host.command("sh").args(["-ec", &self.line(&self.spec["containers"][0], more_arguments)]))
    }

    /// As `kubectl exec` does.
    pub fn exec(&self, command: &str) -> Outcome {
        let line = self.enter(&self.spec["containers"][0], &command.split_whitespace().collect::<Vec<_>>());
        Outcome::of(self.host.command("sh").args(["-ec", &line]))
    }

    pub fn passes(&self, probe: &str) -> bool {
        let container = &self.spec["containers"][0];
        let get = &container[probe]["httpGet"];
        let port = &list(&container["ports"]).iter().find(|port| port["name"] == get["port"]).unwrap()["containerPort"];
        let url = format!("{}://{}:{port}{}", text(&get["scheme"]), self.host.ip(), text(&get["path"]));
        Outcome::of(self.host.command("curl").args(["--fail", "--insecure", "--max-time", "3", &url])).code == Some(0)
    }
}
