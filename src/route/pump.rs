//! Moving one connection's bytes between a socket and a stream of a trunk. It is the same at both ends.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::protocol::LARGEST_FRAME;

const CHUNK: usize = LARGEST_FRAME as usize;
/// A socket that takes nothing more may still have an answer to give.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(1);

thread_local! {
    /// Shared, so that an idle connection has no buffer.
    static SCRATCH: RefCell<BytesMut> = RefCell::default();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    Socket,
    Stream,
    Forbidden,
}

/// What an end does besides moving bytes.
pub trait Observer {
    fn has_read(&self) {}
    /// Asked before every write to the socket.
    fn may_write(&self) -> bool;
}

/// Until both directions have ended. Either may end first, as in TCP.
pub async fn pump(
    socket: &mut TcpStream,
    (mut to, mut from): (SendStream<Bytes>, RecvStream),
    observer: &impl Observer,
) -> Result<(), Broken> {
    let (mut reader, mut writer) = socket.split();
    let (mut up, mut down) =
        (pin!(send(&mut reader, &mut to, observer)), pin!(receive(&mut from, &mut writer, observer)));
    tokio::select! {
        biased;
        received = &mut down => match received {
            Ok(()) => up.await.or_else(unless_stream),
            Err(Broken::Socket) => tokio::time::timeout(LAST_WORDS_WITHIN, up).await.unwrap_or(Err(Broken::Socket)),
            Err(broken) => Err(broken),
        },
        sent = &mut up => {
            // The other end may have said all that it had to, and then stopped listening.
            sent.or_else(unless_stream)?;
            down.await
        }
    }
}

fn unless_stream(broken: Broken) -> Result<(), Broken> {
    if broken == Broken::Stream { Ok(()) } else { Err(broken) }
}

/// So that the other side cannot take what it got for all that there was.
pub fn reset(socket: TcpStream) {
    _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
}

async fn send(reader: &mut ReadHalf<'_>, to: &mut SendStream<Bytes>, observer: &impl Observer) -> Result<(), Broken> {
    loop {
        let chunk = poll_fn(|context| match read(reader, context) {
            Poll::Pending if to.poll_reset(context).is_ready() => Poll::Ready(Err(Broken::Stream)),
            read => read,
        });
        let chunk = chunk.await?;
        if chunk.is_empty() {
            return to.send_data(chunk, true).or(Err(Broken::Stream));
        }
        observer.has_read();
        to.send_data(chunk, false).or(Err(Broken::Stream))?;
        // h2 buffers whatever it is given, so nothing more is read until there is room.
        to.reserve_capacity(1);
        while to.capacity() == 0 {
            poll_fn(|context| to.poll_capacity(context)).await.and_then(Result::ok).ok_or(Broken::Stream)?;
        }
    }
}

fn read(reader: &mut ReadHalf<'_>, context: &mut Context) -> Poll<Result<Bytes, Broken>> {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.clear();
        scratch.reserve(CHUNK);
        let length =
            ready!(tokio_util::io::poll_read_buf(Pin::new(reader), context, scratch)).or(Err(Broken::Socket))?;
        // A small chunk must not keep a large buffer alive.
        Poll::Ready(Ok(if length < CHUNK / 2 {
            Bytes::copy_from_slice(scratch)
        } else {
            std::mem::take(scratch).freeze()
        }))
    })
}

async fn receive(from: &mut RecvStream, writer: &mut WriteHalf<'_>, observer: &impl Observer) -> Result<(), Broken> {
    while let Some(chunk) = from.data().await {
        let mut chunk = chunk.or(Err(Broken::Stream))?;
        let length = chunk.len();
        while chunk.has_remaining() {
            let writing = poll_fn(|context| match observer.may_write() {
                true => Pin::new(&mut *writer).poll_write(context, &chunk).map_err(|_| Broken::Socket),
                false => Poll::Ready(Err(Broken::Forbidden)),
            });
            let written = writing.await?;
            chunk.advance(written);
        }
        // Fails only for a stream that has ended.
        _ = from.flow_control().release_capacity(length);
    }
    writer.shutdown().await.or(Err(Broken::Socket))
}
