//! What two nodes settle after TLS and before their first message: whether each is still the node that the
//! other takes it for. Both sides do the same, and neither touches its disk.

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::lineage::{Lineage, Run, Sighting};
use super::link::{Connection, receive_one, send_one};

pub const LARGEST_GREETING: usize = 1024;

/// Why this node must never take part again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Disowned {
    #[error("it has been removed from the cluster, or replaced")]
    Removed,
    #[error(
        "its peers have seen writes of it that this data directory lacks, \
         so the directory was rolled back to a backup or snapshot, or is a clone"
    )]
    RolledBack,
}

/// Why the peer gets no link.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refused {
    #[error("refused a node that has been removed or replaced")]
    Removed,
    #[error("refused a node that is a clone, or was rolled back; its own log has the cure")]
    RolledBack,
    #[error("refused a second agent of a node whose first is still heard")]
    SecondAgent,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    Hello {
        run: Run,
        you: Option<Sighting>,
    },
    YouAreRemoved,
    /// The answers to `Hello`.
    IAmThatNode,
    IAmRolledBack,
}

/// `you` is what this node remembers of the peer. Returns the peer's run, or else what it has proved of this node.
pub(super) async fn exchange(
    connection: &mut Connection,
    lineage: &Lineage,
    you: Option<Sighting>,
) -> anyhow::Result<Result<Run, Disowned>> {
    send_one(connection, &Greeting::Hello { run: lineage.run(), you }).await?;
    let run = match receive_one(connection).await? {
        Greeting::Hello { you: Some(me), .. } if !lineage.descends_from(me) => {
            _ = send_one(connection, &Greeting::IAmRolledBack).await;
            return Ok(Err(Disowned::RolledBack));
        }
        Greeting::Hello { run, .. } => run,
        Greeting::YouAreRemoved => return Ok(Err(Disowned::Removed)),
        other => bail!("the node began with {other:?}"),
    };
    send_one(connection, &Greeting::IAmThatNode).await?;
    match receive_one(connection).await? {
        Greeting::IAmThatNode => Ok(Ok(run)),
        Greeting::IAmRolledBack => {
            bail!(Refused::RolledBack)
        }
        other => bail!("the node answered with {other:?}"),
    }
}

pub(super) async fn turn_away<T>(connection: &mut Connection) -> anyhow::Result<T> {
    send_one(connection, &Greeting::YouAreRemoved).await?;
    // Closing with its greeting unread would reset the connection, and might lose it the news.
    receive_one::<Greeting>(connection).await?;
    bail!(Refused::Removed)
}
