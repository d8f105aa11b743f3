use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::*;

struct Impatient;

impl Observer for Impatient {
    const HALF_CLOSED_FOR: Duration = Duration::from_millis(100);

    fn may_write(&self) -> bool {
        true
    }
}

/// The far end of a socket whose near end is pumped, once the test next waits.
async fn attach(stream: Stream) -> (TcpStream, JoinHandle<Result<(), Broken>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let far = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (mut near, _) = listener.accept().await.unwrap();
    let pumping = tokio::spawn(async move { pump(&mut near, stream, &Impatient).await.inspect_err(|_| reset(near)) });
    (far, pumping)
}

/// The ingress's end and the gate's.
async fn stream() -> (Stream, Stream) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (client, server) = tokio::join!(h2::client::handshake(near), h2::server::handshake(far));
    let ((mut requests, connection), mut server) = (client.unwrap(), server.unwrap());
    tokio::spawn(connection);
    let (response, to) = requests.send_request(http::Request::post("http://t/").body(()).unwrap(), false).unwrap();
    let (request, mut reply) = server.accept().await.unwrap().unwrap();
    tokio::spawn(async move { (server.accept().await, requests) });
    let end = |to, from| Stream { to, from, backlog: Backlog::default() };
    let gate = end(reply.send_response(http::Response::new(()), false).unwrap(), request.into_body());
    (end(to, response.await.unwrap().into_body()), gate)
}

#[tokio::test]
async fn an_answer_arrives_before_the_reset_that_followed_it() {
    let (ingress, gate) = stream().await;
    let (mut client, _) = attach(ingress).await;
    let (copy, _) = attach(gate).await;
    rustix::io::write(&copy, b"413").unwrap();
    reset(copy);
    let mut heard = Vec::new();
    let ended = client.read_to_end(&mut heard).await.map_err(|error| error.kind());
    assert_eq!((&heard[..], ended), (&b"413"[..], Err(ErrorKind::ConnectionReset)));
}

#[tokio::test]
async fn a_client_that_never_hangs_up_does_not_keep_its_place() {
    let (_ingress, gate) = stream().await;
    let (copy, pumping) = attach(gate).await;
    drop(copy);
    assert_eq!(timeout(Duration::from_secs(30), pumping).await.unwrap().unwrap(), Err(Broken::Socket));
}

#[test]
fn arrears_keep_their_order_and_gather_crumbs() {
    let (mut arrears, large) = (Arrears::default(), Bytes::from(vec![0; LITTLE]));
    for chunk in ["a".into(), "b".into(), large.clone(), "c".into(), "d".into()] {
        arrears.push(chunk);
    }
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| arrears.pop())), ["ab".into(), large, "cd".into()]);
}
