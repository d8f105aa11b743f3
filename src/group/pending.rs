//! One entry for a proposal, however often it arrives while that entry waits for its commit.
//!
//! 1. Commits take longer than a retry interval, say on a busy host.
//! 2. So each proposal is sent again and again, and by way of every voter.
//! 3. If each copy became an entry, five voters would do ten times their usual work, and commits would stay slow.

use parking_lot::Mutex;
use tenure_lease::Proposal;
use tokio::sync::watch;

use super::Outcome;

#[derive(Default)]
pub(super) struct Pending(Mutex<Vec<(Proposal, watch::Receiver<Option<Outcome>>)>>);

impl Pending {
    /// Copies wait only for as long as the first does. `None` says nothing of whether it will be committed.
    pub async fn once(&self, proposal: Proposal, write: impl Future<Output = Option<Outcome>>) -> Option<Outcome> {
        match self.enter(proposal) {
            Ok(copies) => write.await.inspect(|outcome| _ = copies.send(Some(outcome.clone()))),
            Err(mut first) => first.wait_for(Option::is_some).await.ok()?.clone(),
        }
    }

    /// `Err` if it is pending already.
    fn enter(&self, proposal: Proposal) -> Result<watch::Sender<Option<Outcome>>, watch::Receiver<Option<Outcome>>> {
        let mut pending = self.0.lock();
        pending.retain(|(_, outcome)| outcome.has_changed().is_ok());
        if let Some((_, outcome)) = pending.iter().find(|(other, _)| *other == proposal) {
            return Err(outcome.clone());
        }
        let (copies, outcome) = watch::channel(None);
        pending.push((proposal, outcome));
        Ok(copies)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;
    use tenure_lease::{Command, Revision, WallTime};

    use super::*;

    fn proposal(command: Command) -> Proposal {
        Proposal { at: WallTime::UNIX_EPOCH, is_doubtful: false, command }
    }

    fn outcome(number: u64) -> Option<Outcome> {
        Some(Outcome::Policy(Ok(Revision(number))))
    }

    #[tokio::test]
    async fn only_a_copy_of_a_pending_proposal_shares_its_outcome() {
        let writes = Pending::default();
        let write = async |command, number| {
            writes.once(proposal(command), tokio::task::yield_now().map(|()| outcome(number))).await
        };
        let together =
            tokio::join!(biased; write(Command::Embargo, 1), write(Command::Embargo, 2), write(Command::Reopen, 3));
        assert_eq!(together, (outcome(1), outcome(1), outcome(3)));
        assert_eq!(write(Command::Embargo, 4).await, outcome(4));
    }

    #[tokio::test]
    async fn a_write_that_is_given_up_holds_no_copy_back() {
        let writes = Pending::default();
        let mut first = Box::pin(writes.once(proposal(Command::Embargo), pending()));
        let mut copy = Box::pin(writes.once(proposal(Command::Embargo), ready(outcome(2))));
        assert_eq!([first.as_mut().now_or_never(), copy.as_mut().now_or_never()], [None, None]);
        drop(first);
        assert_eq!(copy.await, None);
        assert_eq!(writes.once(proposal(Command::Embargo), ready(outcome(3))).await, outcome(3));
    }
}
