//! Speaking to an agent's port by hand, with the credentials of one of the bed's own nodes.

use std::assert_matches;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;
use tenure::peer::greeting::Greeting;
use tenure::peer::link::{Connection, frame, receive_one, send_one};
use tenure::peer::tls::{ANY_NODE, Tls};
use tenure::peer::wire::Wire;
use tenure_integration::bed::Host;
use tokio::io::AsyncReadExt;

use crate::common::address;

pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn tls(identity: &Value) -> Tls {
    let trust = serde_json::from_value(identity["trust"].clone()).unwrap();
    Tls::new(&trust, identity["certificate"]["pem"].as_str().unwrap(), identity["key"].as_str().unwrap()).unwrap()
}

pub fn dial(from: &Host, to: &Host) -> TcpStream {
    let address = address(to);
    from.in_network(|| TcpStream::connect(address)).unwrap()
}

pub enum Protocol {
    Peer,
    Petition,
    AnonymousPetition,
    Http,
}

pub async fn connect(tls: &Tls, protocol: Protocol, from: &Host, to: &Host) -> Connection {
    let connector = match protocol {
        Protocol::Peer => &tls.connector,
        Protocol::Petition => &tls.petitioner,
        Protocol::AnonymousPetition => &tls.anonymous,
        Protocol::Http => {
            let mut config = tls.anonymous.config().as_ref().clone();
            config.alpn_protocols.clear();
            &std::sync::Arc::new(config).into()
        }
    };
    let stream = dial(from, to);
    stream.set_nonblocking(true).unwrap();
    let stream = tokio::net::TcpStream::from_std(stream).unwrap();
    frame(connector.connect(ANY_NODE.try_into().unwrap(), Box::new(stream) as Wire).await.unwrap(), 1 << 20)
}

/// A link in place of `from`'s agent, which must have been stopped. It poses as that agent's last run.
pub async fn link(tls: &Tls, from: &Host, to: &Host) -> Connection {
    let mut connection = connect(tls, Protocol::Peer, from, to).await;
    let hello = serde_json::to_value(receive_one::<Greeting>(&mut connection).await.unwrap()).unwrap();
    let run = serde_json::from_value(hello["Hello"]["you"]["run"].clone()).unwrap();
    send_one(&mut connection, &Greeting::Hello { run, you: None }).await.unwrap();
    send_one(&mut connection, &Greeting::IAmThatNode).await.unwrap();
    assert_matches!(receive_one(&mut connection).await.unwrap(), Greeting::IAmThatNode);
    connection
}

pub async fn is_closed_within(connection: &mut Connection, patience: Duration) -> bool {
    tokio::time::timeout(patience, connection.get_mut().read_to_end(&mut Vec::new())).await.is_ok()
}
