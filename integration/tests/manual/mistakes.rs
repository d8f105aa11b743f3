//! What newcomers get wrong. Each error has to name the cause and the cure.

use std::net::TcpListener;

use crate::hosts::User::{Nobody, Root};
use crate::tours::await_printed;
use crate::{hosts, nginx};

const INIT: &str = "tenure init --name a --advertise a.example";

#[test]
fn a_newcomer_is_told_what_is_wrong_and_what_to_do() {
    let bed = hosts::bed(&["a", "b"]);
    let [a, b] = bed.hosts();
    Root.types(a, "tenure status").fails_saying(&["no node in /var/lib/tenure", "tenure init", "tenure join"]);
    Nobody.types(a, &format!("{INIT} --data-dir /var/lib/tenure")).fails_saying(&["permission denied"]);
    Root.types(a, INIT).succeeds();
    Root.types(a, "tenure token create").fails_saying(&["no agent is running", "tenure agent"]);
    Root.types(a, "tenure agent").fails_saying(&["docker", "--runtime process"]);

    nginx::start_docker(a);
    let squatter = a.in_network(|| TcpListener::bind("0.0.0.0:7400")).unwrap();
    Root.types(a, "tenure agent").fails_saying(&["7400", "in use", "--listen"]);
    drop(squatter);
    Root.types(a, "systemctl enable --now tenure").succeeds();
    Root.types(a, INIT).fails_saying(&["in use"]);
    for command in ["status", "run job -- true"] {
        Nobody.types(a, &format!("tenure {command}")).fails_saying(&["/var/lib/tenure"]);
        Nobody.types(a, &format!("tenure --data-dir /var/lib/tenure {command}")).fails_saying(&["another user"]);
    }

    let join = "tenure join --name b --advertise b.example";
    Nobody.types(b, &format!("{join} TOKEN")).fails_saying(&["tenure token create"]);
    let token = a.join_token();
    assert!(Nobody.types(b, &format!("{join} {token}")).succeeds().contains("has joined"));
    Nobody.types(b, &format!("{join} {token}")).fails_saying(&["already holds node b"]);
    Root.types(b, &format!("{join} {token}")).fails_saying(&["token", "used"]);
    Root.types(b, &format!("{join} {}", a.join_token())).fails_saying(&["--replace"]);

    let apply = |rest: &str| a.apply_text(&format!("name = 'web'\ncandidates = ['a']\n{rest}"));
    Root.types(a, "tenure apply web.toml").fails_saying(&["web.toml", "no such file"]);
    apply("[container]\nimgae = 'nginx:1.28'").fails_saying(&[":4:", "did you mean image?"]);
    apply("[container]\nimage = 'ngnix:1.28'").succeeds();
    await_printed(a, Root, "tenure status web", "ngnix:1.28");
    await_printed(a, Root, "tenure status", "no candidate can prepare");

    let _squatter = a.in_network(|| TcpListener::bind("0.0.0.0:8080")).unwrap();
    apply("[container]\nimage = 'nginx:1.28'\n[route]\nport = 80\nlisten = 8080\ningress = ['a']").succeeds();
    await_printed(a, Root, "tenure status web", "in use");
    await_printed(a, Root, "tenure status web", ", ready");
}
