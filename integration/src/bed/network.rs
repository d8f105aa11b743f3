//! Blips, addresses and names, and a registry to pull from.

use std::fs;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::process::{Outcome, Running, require};
use super::switch::Port;
use super::wait::wait_until;
use super::workload::IMAGE;
use super::{Bed, Host};

pub const REGISTRY_LOGIN: [&str; 2] = ["deployer", "a pass:word"];
const PASSWORD_IN_BCRYPT: &str = "$2b$04$6awcCt5tGATInQp7pxQtcub04da6PDbb4C8eK/EuiCa3bqbZA5Yua";
const REGISTRY_PORT: u16 = 5000;

impl Bed {
    /// Nobody hears anybody for `span`.
    pub fn blip(&self, span: Duration) {
        self.sandbox.note("every link is cut");
        let ports = || self.hosts.iter().map(|host| host.port);
        let began = Instant::now();
        self.switch.cut(ports().flat_map(|from| ports().map(move |to| (from, to))));
        // Healing takes as long to have its effect as cutting did.
        sleep(span.saturating_sub(began.elapsed()));
        self.heal();
    }
}

impl Host {
    /// Gives it a new address until its next boot, and tells nobody. Links to that address cannot be cut.
    pub fn renumber(&self) -> Ipv4Addr {
        let ip = Port(self.port.0 + 100).ip();
        self.note(&format!("its address is now {ip}"));
        Outcome::of(self.command("ip").args(["-4", "address", "flush", "dev", "eth0"])).succeeds();
        Outcome::of(self.command("ip").args(["address", "add", &format!("{ip}/24"), "dev", "eth0"])).succeeds();
        ip
    }

    /// While the socket lives, looking up a name that is not in `/etc/hosts` hangs until the resolver gives up.
    pub fn silent_name_server(&self) -> UdpSocket {
        let settings = self.dir().join("resolv.conf");
        fs::write(&settings, "nameserver 127.0.0.1\n").expect("the settings are written");
        // Where the file is a link into the empty `/run`, the resolver asks 127.0.0.1 anyway.
        let script = r#"[ ! -e /etc/resolv.conf ] || mount --bind "$0" /etc/resolv.conf"#;
        Outcome::of(self.command("sh").args(["-c", script]).arg(settings)).succeeds();
        self.in_network(|| UdpSocket::bind("127.0.0.1:53")).expect("the port is free")
    }

    /// Starts a registry with the workload's image in it, and returns the name to pull that by.
    pub fn start_registry(&self) -> (Running, String) {
        self.serve_image(false)
    }

    /// The same, for those who have [`REGISTRY_LOGIN`].
    pub fn start_private_registry(&self) -> (Running, String) {
        self.serve_image(true)
    }

    fn serve_image(&self, is_private: bool) -> (Running, String) {
        require("docker-registry");
        self.note("a registry starts");
        let mut settings = serde_json::json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": self.dir().join("registry") } },
            "http": { "addr": format!("{}:{REGISTRY_PORT}", self.ip()) },
        });
        let [user, password] = REGISTRY_LOGIN;
        if is_private {
            let logins = self.dir().join("htpasswd");
            fs::write(&logins, format!("{user}:{PASSWORD_IN_BCRYPT}\n")).expect("the login is written");
            settings["auth"] = serde_json::json!({ "htpasswd": { "realm": "test", "path": logins } });
        }
        let (file, log) = (self.dir().join("registry.yml"), self.dir().join("registry.log"));
        fs::write(&file, settings.to_string()).expect("the settings are written");
        let registry = Running::logging_to(&log, self.command("docker-registry").arg("serve").arg(file));
        let address = (self.ip(), REGISTRY_PORT);
        wait_until("the registry listens", || self.in_network(|| TcpStream::connect(address)).is_ok());

        let image = format!("{}:{REGISTRY_PORT}/{IMAGE}", self.ip());
        if is_private {
            let server = format!("{}:{REGISTRY_PORT}", self.ip());
            self.dockerd().docker(&["login", "--username", user, "--password", password, &server]).succeeds();
        }
        for step in [&["tag", IMAGE, &image][..], &["push", &image], &["image", "rm", &image]] {
            self.dockerd().docker(step).succeeds();
        }
        (registry, image)
    }
}
