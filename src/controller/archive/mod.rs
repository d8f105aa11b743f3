//! Copying every policy's audit events into a directory, each exactly once.
//!
//! This takes no lease. A standby that left it to the active controller would find events gone when its turn came.

mod files;
pub mod ledger;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use tenure_client::types::{DeletedPolicy, EventPage, EventRequest};
use tenure_client::{Client, Error, Read};
use tokio::sync::watch::Receiver;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::Agents;
use super::policies::Policies;
use super::trouble::Trouble;
use files::{FILE_BYTES, Files};
use ledger::{Ledger, Line, OtherCluster};

const READS_AT_ONCE: usize = 16;
/// The watch says nothing of a policy that came and went between two of its rounds.
const LIST_DELETED_EVERY: Duration = Duration::from_secs(2);
const TRY_LOCK_EVERY: Duration = Duration::from_millis(250);

pub struct Archive {
    dir: PathBuf,
    lock: File,
    /// `None` after a failure to write.
    files: Option<Files>,
    /// The groups that have been compared with what the archive has of them.
    verified: BTreeSet<u64>,
    deleted: Vec<DeletedPolicy>,
    deleted_is_due: Instant,
}

pub fn prepare(dir: &Path) -> anyhow::Result<Archive> {
    let made = DirBuilder::new().recursive(true).mode(0o750).create(dir);
    let lock = made.and_then(|()| File::options().append(true).create(true).open(dir.join("lock")));
    let lock = lock.with_context(|| format!("cannot keep an archive in {}", dir.display()))?;
    let (verified, deleted) = Default::default();
    Ok(Archive { dir: dir.to_owned(), lock, files: None, verified, deleted, deleted_is_due: Instant::now() })
}

impl Archive {
    /// Returns only if the directory cannot be used.
    pub async fn keep(mut self, agents: &Agents, mut policies: Receiver<Policies>) -> anyhow::Error {
        if let Err(error) = self.take_over().await {
            return error;
        }
        let mut trouble = Trouble::with("archive");
        loop {
            match self.catch_up(agents, &mut policies).await {
                Err(error) if error.is::<OtherCluster>() => return error.context(self.dir.display().to_string()),
                result => _ = trouble.outlast(result).await,
            }
            _ = timeout(LIST_DELETED_EVERY, policies.changed()).await;
        }
    }

    async fn take_over(&mut self) -> anyhow::Result<()> {
        let mut has_waited = false;
        while let Err(error) = self.lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error).with_context(|| format!("cannot lock {}", self.dir.display()));
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::info!("another controller writes this archive; waiting for it to end");
            }
            sleep(TRY_LOCK_EVERY).await;
        }
        self.write(Vec::new()).await
    }

    /// On another thread, so that a stalled disk stops no other duty.
    async fn write(&mut self, lines: Vec<Line>) -> anyhow::Result<()> {
        let (files, dir, lock) = (self.files.take(), self.dir.clone(), self.lock.try_clone()?);
        let written = spawn_blocking(move || {
            // A write can outlast this archive, and no other controller may begin before it has ended.
            let _lock = lock;
            files.map_or_else(|| Files::open(&dir, FILE_BYTES), Ok)?.append(&lines)
        });
        self.files = Some(written.await??);
        Ok(())
    }

    fn ledger(&self) -> &Ledger {
        &self.files.as_ref().expect("a round opens the files, and ends if they fail").ledger
    }

    async fn catch_up(&mut self, agents: &Agents, policies: &mut Receiver<Policies>) -> anyhow::Result<()> {
        if self.files.is_none() {
            self.write(Vec::new()).await?;
        }
        // One group without a quorum, the catalog included, must not keep the others from being archived.
        let mut failure = Ok(());
        let is_thorough = Instant::now() >= self.deleted_is_due;
        if is_thorough {
            let deleted = agents.ask(async |client| client.deleted_policies(Read::Stale).await).await?;
            (self.deleted, self.deleted_is_due) = (deleted.policies, Instant::now() + LIST_DELETED_EVERY);
        }
        let due = Vec::from_iter(self.due(&policies.borrow_and_update(), is_thorough));
        for batch in due.chunks(4 * READS_AT_ONCE) {
            let ledger = self.ledger();
            let read = async |(group, name): &(u64, String)| {
                agents.ask(async |client| read(client, name, ledger.request(*group)).await).await
            };
            let pages: Vec<_> = stream::iter(batch).map(read).buffered(READS_AT_ONCE).collect().await;
            let (mut lines, mut verified) = (Vec::new(), Vec::new());
            for ((group, name), page) in batch.iter().zip(pages) {
                verified.extend(page.is_ok().then_some(*group));
                match page {
                    Ok(Some(page)) if page.group_id == *group => lines.extend(ledger.news(page)?),
                    // It has been recovered, and its events are read with its successor's.
                    Ok(Some(_)) => {}
                    Ok(None) => lines.extend(ledger.farewell(*group, name)),
                    Err(error) => failure = failure.and(Err(error).with_context(|| format!("policy {name}"))),
                }
            }
            self.verified.extend(verified);
            for line in &lines {
                if let Line::Gap { group_id, policy, gap } = line {
                    let (after, before) = (gap.after, gap.before);
                    tracing::error!(policy, group_id, after, before, "the archive has a gap: these events are gone");
                }
            }
            if !lines.is_empty() {
                self.write(lines).await?;
            }
        }
        failure
    }

    /// The groups to read, oldest first, with their policies.
    fn due(&self, policies: &Policies, is_thorough: bool) -> BTreeMap<u64, String> {
        let ledger = self.ledger();
        let live = policies.iter().filter(|(_, it)| !it.stale).map(|(name, it)| (it.group_id, name, it.last_event_id));
        let deleted = self.deleted.iter().map(|it| (it.group_id, &it.name, it.last_event_id));
        let is_behind = |(group, _, last_id): &(u64, &String, u64)| {
            ledger.last_id(*group) < *last_id || !self.verified.contains(group)
        };
        let mut due: BTreeMap<_, _> = live.chain(deleted).filter(is_behind).map(|it| (it.0, it.1.clone())).collect();
        // The controller's own policy exists, so the watch has not spoken while it has none.
        if is_thorough && !policies.is_empty() {
            let has_vanished = |(group, name): &(u64, &str)| policies.get(*name).is_none_or(|it| it.group_id != *group);
            due.extend(ledger.open().filter(has_vanished).map(|(group, name)| (group, name.to_owned())));
        }
        due
    }
}

/// All that is kept, if some of what was asked for is not. `None` if nothing is kept of the group.
async fn read(client: &Client, name: &str, request: EventRequest) -> Result<Option<EventPage>, Error> {
    for after in [request.after, None] {
        match client.event_page(name, &EventRequest { after, ..request }).await {
            Err(error) if error.is("cursor_too_old") || error.is("not_found") => {}
            page => return page.map(Some),
        }
    }
    Ok(None)
}
