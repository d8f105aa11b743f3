//! Moving one connection's bytes between a socket and a stream of a trunk. It is the same at both ends.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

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
    /// How long a socket that has said its last is kept while nothing comes for it.
    const HALF_CLOSED_FOR: Duration = Duration::MAX;
    /// Asked before anything that was read is passed on.
    fn may_send(&self) -> bool {
        true
    }
    /// Asked before every write to the socket.
    fn may_write(&self) -> bool;
}

/// Until both directions have ended. Either may end first, as in TCP.
pub async fn pump(socket: &mut TcpStream, mut stream: Stream, observer: &impl Observer) -> Result<(), Broken> {
    let carried = carry(socket, &mut stream, observer).await;
    match carried {
        Ok(()) => {}
        // A reset would overtake what the socket said before it broke. Trailers mean the same, and keep their turn.
        Err(Broken::Socket) => _ = stream.to.send_trailers(http::HeaderMap::new()),
        Err(_) => stream.to.send_reset(h2::Reason::CANCEL),
    }
    carried
}

async fn carry<O: Observer>(socket: &mut TcpStream, stream: &mut Stream, observer: &O) -> Result<(), Broken> {
    let (Stream { to, from, backlog }, (mut reader, mut writer)) = (stream, socket.split());
    let has_written = AtomicBool::new(false);
    let mut up = pin!(send(&mut reader, (to, backlog), observer));
    let mut down = pin!(receive(from, &mut writer, &has_written, observer));
    tokio::select! {
        biased;
        received = &mut down => match received {
            Ok(()) => up.await.or_else(unless_stream),
            Err(Broken::Socket) => timeout(LAST_WORDS_WITHIN, up).await.unwrap_or(Err(Broken::Socket)),
            Err(broken) => Err(broken),
        },
        sent = &mut up => {
            // The other end may have said all that it had to, and then stopped listening.
            sent.or_else(unless_stream)?;
            loop {
                match timeout(O::HALF_CLOSED_FOR, &mut down).await {
                    Ok(received) => return received,
                    Err(_) if has_written.swap(false, Ordering::Relaxed) => {}
                    Err(_) => return Err(Broken::Socket),
                }
            }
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
        if !observer.may_send() {
            return Err(Broken::Forbidden);
        }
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

/// What has come while the socket took nothing. In h2, each frame costs hundreds of bytes however little it holds.
#[derive(Default)]
struct Arrears {
    chunks: VecDeque<Bytes>,
    crumbs: Vec<u8>,
}

impl Arrears {
    fn push(&mut self, chunk: Bytes) {
        if chunk.len() < LITTLE {
            return self.crumbs.extend_from_slice(&chunk);
        }
        let crumbs = self.take_crumbs();
        self.chunks.extend(crumbs.into_iter().chain([chunk]));
    }

    fn pop(&mut self) -> Option<Bytes> {
        self.chunks.pop_front().or_else(|| self.take_crumbs())
    }

    fn take_crumbs(&mut self) -> Option<Bytes> {
        (!self.crumbs.is_empty()).then(|| std::mem::take(&mut self.crumbs).into())
    }
}

async fn receive(
    from: &mut RecvStream,
    writer: &mut WriteHalf<'_>,
    has_written: &AtomicBool,
    observer: &impl Observer,
) -> Result<(), Broken> {
    let mut arrears = Arrears::default();
    loop {
        let next = match arrears.pop() {
            None => from.data().await.transpose().or(Err(Broken::Stream))?,
            chunk => chunk,
        };
        let Some(mut chunk) = next else { break };
        let length = chunk.len();
        while chunk.has_remaining() {
            let writing = poll_fn(|context| {
                if !observer.may_write() {
                    return Poll::Ready(Err(Broken::Forbidden));
                }
                let written = Pin::new(&mut *writer).poll_write(context, &chunk).map_err(|_| Broken::Socket);
                // An end or an error is told again when its turn comes.
                while written.is_pending()
                    && let Poll::Ready(Some(Ok(more))) = from.poll_data(context)
                {
                    arrears.push(more);
                }
                written
            });
            let written = writing.await?;
            chunk.advance(written);
            has_written.store(true, Ordering::Relaxed);
        }
        // Fails only for a stream that has ended.
        _ = from.flow_control().release_capacity(length);
    }
    if let Ok(Some(_)) = from.trailers().await {
        return Err(Broken::Stream);
    }
    writer.shutdown().await.or(Err(Broken::Socket))
}

#[cfg(test)]
mod tests;
