//! Whether traffic may reach this node's copy of a policy. The holding opens and shuts the door, and whatever
//! carries traffic asks it, so nothing that another node believes can let a connection in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_lease::traffic::{Grade, Miss, Offer};
use tenure_lease::{Holding, Moment, Slot, Token};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::runtime::CopySpec;

/// A balancer that asked this lately is taken to be sending connections that the door does not see.
const BALANCER_REMEMBERED: Duration = Duration::from_secs(10);
/// Long enough for its next check, and for the requests that it has just sent.
const BALANCER_NOTICE: Duration = Duration::from_secs(1);

/// For slow clients to fetch what a copy wrote before it stopped.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(30);

/// One holding, as traffic sees it.
#[derive(Default)]
pub struct Pass {
    /// When the copy gets SIGTERM. It is read for every write, so a hung agent lets nothing through late.
    until: Mutex<Moment>,
    over: CancellationToken,
    has_stopped_in_time: AtomicBool,
}

impl Pass {
    pub(super) fn follow(&self, holding: &Holding) {
        let deadline = holding.deadline().filter(|_| holding.ended().is_none());
        *self.until.lock() = deadline.map_or_default(|deadline| deadline.term_at);
        if holding.ended().is_some() {
            self.over.cancel();
        }
    }

    pub fn is_live(&self, now: Moment) -> bool {
        now < *self.until.lock() && !self.over.is_cancelled()
    }

    /// The copy has gone as planned, so all that it wrote was written under the lease.
    pub(super) fn note_stop(&self) {
        self.has_stopped_in_time.store(!self.over.is_cancelled(), Ordering::Relaxed);
    }

    /// After this, nothing that the copy has written is passed on.
    pub async fn ended(&self) {
        self.over.cancelled().await;
        if self.has_stopped_in_time.load(Ordering::Relaxed) {
            sleep(LAST_ANSWERS_WITHIN).await;
        }
    }
}

/// One run of a copy, from when it is ready.
pub struct Opening {
    pub copy: CopySpec,
    pub slot: Slot,
    pub token: Token,
    pub pass: Arc<Pass>,
}

#[derive(Clone, Default)]
pub struct DoorState {
    opening: Option<Arc<Opening>>,
    grade: Grade,
    /// It takes no new connection, and waits for those that it has.
    pub is_draining: bool,
}

impl DoorState {
    pub fn offer(&self, now: Moment) -> Option<Offer> {
        let opening = self.opening.as_ref().filter(|opening| !self.is_draining && opening.pass.is_live(now))?;
        Some(Offer { slot: opening.slot, token: opening.token, grade: self.grade })
    }
}

#[derive(Default)]
pub struct Door {
    state: watch::Sender<DoorState>,
    connections: watch::Sender<u32>,
    last_asked: Mutex<Option<Moment>>,
}

/// A connection that was let in. It counts until this is dropped.
pub struct Admission {
    door: Arc<Door>,
    pub opening: Arc<Opening>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.door.connections.send_if_modified(|count| {
            *count -= 1;
            *count == 0
        });
    }
}

/// Shuts the door to new connections when dropped, however the copy's run ends.
pub(super) struct Attending<'a>(&'a Door);

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| (state.opening, state.grade) = Default::default());
    }
}

impl Door {
    pub fn watch(&self) -> watch::Receiver<DoorState> {
        self.state.subscribe()
    }

    /// For a balancer whose connections go to the copy directly.
    pub fn tell_balancer(&self, now: Moment) -> DoorState {
        *self.last_asked.lock() = Some(now);
        self.state.borrow().clone()
    }

    pub fn admit(self: &Arc<Self>, most: u32, now: Moment) -> Result<Admission, Miss> {
        // Held to the end, so that a drain which has begun has every connection to count.
        let state = self.state.borrow();
        let (offer, opening) = state.offer(now).zip(state.opening.clone()).ok_or(Miss::Closed)?;
        let mut has_room = false;
        self.connections.send_if_modified(|count| {
            has_room = *count < offer.grade.limit(most);
            *count += u32::from(has_room);
            false
        });
        if has_room { Ok(Admission { door: self.clone(), opening }) } else { Err(Miss::Full) }
    }

    pub(super) fn attend(&self) -> Attending<'_> {
        Attending(self)
    }

    pub(super) fn open(&self, opening: impl FnOnce() -> Opening) {
        self.state.send_if_modified(|state| {
            let was_shut = state.opening.is_none();
            state.opening.get_or_insert_with(|| Arc::new(opening()));
            was_shut
        });
    }

    pub(super) fn set_grade(&self, grade: Grade) {
        self.state.send_if_modified(|state| std::mem::replace(&mut state.grade, grade) != grade);
    }

    /// Admits nothing more under this holding, and gives what was admitted up to `limit` to end.
    pub(super) async fn drain(&self, limit: Duration, now: Moment) {
        self.state.send_modify(|state| state.is_draining = true);
        let has_balancer = self.last_asked.lock().is_some_and(|asked| now.since(asked) < BALANCER_REMEMBERED);
        let drained = async {
            if has_balancer {
                sleep(BALANCER_NOTICE).await;
            }
            _ = self.connections.subscribe().wait_for(|count| *count == 0).await;
        };
        if timeout(limit, drained).await.is_err() && *self.connections.borrow() > 0 {
            tracing::info!(connections = *self.connections.borrow(), "some connections have outlasted the drain");
        }
    }

    pub(super) fn end_drain(&self) {
        self.state.send_if_modified(|state| std::mem::take(&mut state.is_draining));
    }
}
