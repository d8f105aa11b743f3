//! Moving one connection's bytes between a socket and a stream of a trunk. It is the same at both ends.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::protocol::LARGEST_FRAME;

/// A connection that has this much to send at once is taken to have more.
const LITTLE: usize = 8 << 10;
/// A socket that takes nothing more may still have an answer to give.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(1);

/// Bounds the bulk data that waits for one trunk. The rest stays in the senders' sockets, where it holds no small
/// message up and takes none of the agent's memory.
#[derive(Clone)]
pub struct Backlog(Arc<Semaphore>);

impl Default for Backlog {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(8 * LARGEST_FRAME as usize)))
    }
}

/// h2 drops it once it is written.
struct Queued {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Stream {
    pub to: SendStream<Bytes>,
    pub from: RecvStream,
    pub backlog: Backlog,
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
    Stream { mut to, mut from, backlog }: Stream,
    observer: &impl Observer,
) -> Result<(), Broken> {
    let (mut reader, mut writer) = socket.split();
    let (mut up, mut down) =
        (pin!(send(&mut reader, (&mut to, &backlog), observer)), pin!(receive(&mut from, &mut writer, observer)));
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

async fn send(
    reader: &mut ReadHalf<'_>,
    (to, backlog): (&mut SendStream<Bytes>, &Backlog),
    observer: &impl Observer,
) -> Result<(), Broken> {
    let mut is_bulk = false;
    loop {
        let bulk = if is_bulk { read_bulk(reader, to, backlog).await? } else { None };
        let chunk = match bulk {
            Some(chunk) => chunk,
            None => read_little(reader, to).await?,
        };
        if chunk.is_empty() {
            return to.send_data(chunk, true).or(Err(Broken::Stream));
        }
        observer.has_read();
        is_bulk = chunk.len() >= LITTLE;
        to.send_data(chunk, false).or(Err(Broken::Stream))?;
        // h2 buffers whatever it is given, so nothing more is read until there is room.
        room(to, if is_bulk { LARGEST_FRAME as usize } else { 1 }).await?;
    }
}

async fn room(to: &mut SendStream<Bytes>, wanted: usize) -> Result<(), Broken> {
    to.reserve_capacity(wanted);
    while to.capacity() == 0 {
        poll_fn(|context| to.poll_capacity(context)).await.and_then(Result::ok).ok_or(Broken::Stream)?;
    }
    Ok(())
}

async fn read_little(reader: &mut ReadHalf<'_>, to: &mut SendStream<Bytes>) -> Result<Bytes, Broken> {
    poll_fn(|context| {
        // On the stack, so that an idle connection has no buffer.
        let mut space = [MaybeUninit::uninit(); LITTLE];
        let mut buffer = ReadBuf::uninit(&mut space);
        match Pin::new(&mut *reader).poll_read(context, &mut buffer) {
            Poll::Ready(read) => {
                Poll::Ready(read.map(|()| Bytes::copy_from_slice(buffer.filled())).or(Err(Broken::Socket)))
            }
            Poll::Pending => to.poll_reset(context).map(|_| Err(Broken::Stream)),
        }
    })
    .await
}

/// `None` if nothing is there. It takes only what the stream can send at once, so no slow receiver holds the backlog.
async fn read_bulk(
    reader: &mut ReadHalf<'_>,
    to: &mut SendStream<Bytes>,
    backlog: &Backlog,
) -> Result<Option<Bytes>, Broken> {
    let length = to.capacity().min(LARGEST_FRAME as usize);
    let share = backlog.0.clone().acquire_many_owned(length as u32).await.or(Err(Broken::Stream))?;
    let mut bytes = Vec::with_capacity(length);
    match reader.try_read_buf(&mut bytes) {
        Ok(_) => Ok(Some(Bytes::from_owner(Queued { bytes, _share: share }))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            to.reserve_capacity(0);
            Ok(None)
        }
        Err(_) => Err(Broken::Socket),
    }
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
