//! Debian's nginx as a workload. It answers with the name of the node that runs it.

use tenure_integration::bed::{Host, LiveRestore, balancer};

use crate::hosts::User::Root;

pub const IMAGE: &str = "nginx:1.28";

/// Writes `nginx.conf` in the current directory and becomes nginx, on the port in `$1`.
pub fn script(program: &str) -> String {
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path .;")).join(" ");
    format!(
        r#"#!/bin/sh
echo "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {scratch}
    server {{ listen $1; return 200 'nginx on $TENURE_NODE'; }} }}" > nginx.conf
exec {program} -e stderr -p "$PWD" -c nginx.conf
"#
    )
}

/// Starts the host's dockerd, with [`IMAGE`] made of the program and its libraries, since no test pulls an image.
pub fn start_docker(host: &Host) {
    host.dockerd().start(LiveRestore::Off);
    Root.saves(host, "serve", &script("/bin/nginx"));
    let nginx = balancer("nginx");
    let build = format!(
        r#"mkdir -p image/bin image/etc
        cp serve '{}' /bin/sh image/bin
        cp -L --parents $(ldd image/bin/nginx image/bin/sh | grep -o '\s/\S*' | sort -u) image
        echo nobody:x:65534:65534::/: > image/etc/passwd
        echo nogroup:x:65534: > image/etc/group
        tar -C image -c . | docker import --change 'CMD ["/bin/serve", "80"]' - {IMAGE}"#,
        nginx.display()
    );
    Root.types(host, &build).succeeds();
}

/// Puts `nginx` where any user can run it, and `serve PORT` beside it.
pub fn install(host: &Host) {
    Root.saves(host, "/run/bin/serve", &script("/run/bin/nginx"));
    Root.types(host, &format!("cp '{}' /run/bin", balancer("nginx").display())).succeeds();
}
