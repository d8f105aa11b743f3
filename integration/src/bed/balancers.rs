//! The distribution's HAProxy and nginx, on a test host.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use super::wait::wait_until;
use super::{Host, POLICY, Running};

/// The agent's options for the ports that `tenure route config` assumes.
pub const CHECK_PORTS: [&str; 2] = ["--holder-listen=0.0.0.0:7401", "--agent-check-listen=0.0.0.0:7402"];

#[track_caller]
pub fn balancer(name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.deps/balancers/usr/sbin").join(name);
    assert!(program.exists(), "{} is missing; `make test` unpacks it", program.display());
    program
}

impl Host {
    /// Returns once it listens on `port`.
    pub fn start_haproxy(&self, config: &str, port: u16) -> Running {
        let file = self.dir().join(format!("haproxy-{port}.cfg"));
        fs::write(&file, config).expect("the configuration is written");
        let running = self.launch("haproxy", self.daemon(balancer("haproxy")).arg("-db").arg("-f").arg(file));
        self.await_port(port);
        running
    }

    /// The words that run an nginx with this in its `http` block. It touches no file outside this host's disk.
    pub fn nginx_command(&self, http: &str) -> Vec<String> {
        let (dir, file) = (self.dir().display(), self.dir().join("nginx.conf"));
        let scratch =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {dir}/{it};"));
        let config = format!(
            "daemon off; master_process off; pid {dir}/nginx.pid; error_log stderr crit;\n\
             events {{ worker_connections 16000; }}\nhttp {{\naccess_log off;\n{}\n{http}\n}}\n",
            scratch.join("\n")
        );
        fs::write(&file, config).expect("the configuration is written");
        [balancer("nginx").display().to_string(), "-e".into(), "stderr".into(), "-c".into(), file.display().to_string()]
            .into()
    }

    /// Starts `haproxy` or `nginx` with what `tenure route config` prints on `asked`.
    pub fn follow_with(&self, name: &str, port: u16, asked: &Host) -> Running {
        let config = asked.tenure(&["route", "config", name, POLICY, "--listen", &port.to_string()]).succeeds();
        if name == "haproxy" {
            return self.start_haproxy(&config, port);
        }
        let words = self.nginx_command(&config);
        let running = self.launch("nginx", self.daemon(&words[0]).args(&words[1..]));
        self.await_port(port);
        running
    }

    fn await_port(&self, port: u16) {
        let address = self.at(port);
        wait_until(&format!("{address} listens"), || self.in_network(|| TcpStream::connect(address)).is_ok());
    }
}
