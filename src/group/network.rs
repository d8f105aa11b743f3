//! Raft's calls, carried over the links that all groups share.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::errors::{NetworkError, RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{AnyError, EntryPayload, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::{Deserialize, Serialize};
use tenure_lease::{Effort, GroupId, NodeId, Timing};

use super::Services;
use super::pacemaker::Pacemaker;
use super::types::{Command, Member, Raft, Types};
use crate::peer::{CallError, Reply, Request};

const FEW_ENTRIES: usize = 32;
const LONGEST_CALL: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, #[serde(with = "serde_bytes")] Vec<u8>),
    TransferLeader(TransferLeaderRequest<Types>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RaftReply {
    Append(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
}

impl RaftCall {
    /// The leader or candidate in whose name the call is made.
    pub fn speaker(&self) -> NodeId {
        let vote = match self {
            Self::Append(request) => &request.vote,
            Self::PreVote(request) | Self::Vote(request) => &request.vote,
            Self::Snapshot(vote, ..) => vote,
            Self::TransferLeader(request) => request.from_leader(),
        };
        vote.leader_id.node_id
    }

    pub(super) fn is_from_leader(&self) -> bool {
        matches!(self, Self::Append(_) | Self::Snapshot(..))
    }

    /// Raft would not ask for a vote again. And a large call may itself be what held the pings up and had the link
    /// replaced, so that repeating it would go on for ever.
    fn is_cheap_to_repeat(&self) -> bool {
        let is_large =
            |entry: &EntryOf<Types>| matches!(&entry.payload, EntryPayload::Normal(command) if command.can_be_large());
        matches!(self, Self::Append(request) if request.entries.len() <= FEW_ENTRIES && !request.entries.iter().any(is_large))
    }

    /// `None` if the Raft instance has stopped.
    pub async fn serve(self, raft: &Raft) -> Option<RaftReply> {
        Some(match self {
            Self::Append(request) => RaftReply::Append(raft.append_entries(request).await.ok()?.map_err(Into::into)),
            Self::PreVote(request) => RaftReply::Vote(raft.pre_vote(request).await.ok()?),
            Self::Vote(request) => RaftReply::Vote(raft.vote(request).await.ok()?),
            Self::Snapshot(vote, meta, snapshot) => {
                RaftReply::Snapshot(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.ok()?)
            }
            Self::TransferLeader(request) => {
                RaftReply::TransferLeader(raft.handle_transfer_leader(request).await.ok()?)
            }
        })
    }
}

#[derive(Clone)]
pub struct GroupNetwork {
    pub services: Arc<Services>,
    pub group: GroupId,
    pub timing: Timing,
    pub pacemaker: Arc<Pacemaker>,
}

impl RaftNetworkFactory<Types> for GroupNetwork {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, _: &Member) -> Client {
        Client { network: self.clone(), target, patience: self.timing.retry_every() }
    }
}

pub struct Client {
    network: GroupNetwork,
    target: NodeId,
    /// Grows with each timeout, so that a slow disk or a large batch gets through in the end.
    patience: Duration,
}

impl Client {
    async fn call<T>(&mut self, call: RaftCall, pick: fn(RaftReply) -> Option<T>) -> Result<T, RPCError<Types>> {
        let GroupNetwork { services, group, timing, pacemaker } = &self.network;
        if call.is_from_leader() && !pacemaker.until_audible(self.target).await {
            return Err(Unreachable::new(&AnyError::error("the node or the majority does not answer")).into());
        }
        let on_the_wire = 2 * services.presence.round_trip(self.target);
        let timeout = self.patience + on_the_wire;
        let reconnections = services.presence.reconnections(self.target);
        let is_cheap_to_repeat = call.is_cheap_to_repeat();
        let may_resend = async || {
            while !services.may(Effort::Resend) {
                tokio::time::sleep(timing.retry_every()).await;
            }
        };
        let lost_with_the_link = async {
            reconnections.notified().await;
            // The old link may have come back to life at the same moment, with the reply on its way.
            tokio::time::sleep(on_the_wire.min(timing.slowest_commit())).await;
            may_resend().await;
        };
        let late = async {
            tokio::time::sleep(timeout).await;
            may_resend().await;
        };
        let request = Request::Raft(*group, *timing, call);
        let reply = tokio::select! {
            biased;
            reply = services.peers.call(self.target, request) => reply,
            () = late => Err(CallError::TimedOut),
            // The call may have died with the old link, and waiting longer would only stretch the blip.
            () = lost_with_the_link, if is_cheap_to_repeat => {
                self.patience = timing.retry_every();
                return Err(NetworkError::new(&AnyError::error("the link was replaced")).into());
            }
        };
        self.patience = match reply {
            Err(CallError::TimedOut) => (self.patience * 2).min(LONGEST_CALL),
            _ => (self.patience / 2).max(timing.retry_every()),
        };
        let picked = match reply.map_err(|error| Unreachable::new(&error))? {
            Reply::Raft(reply) => pick(reply),
            _ => None,
        };
        Ok(picked.ok_or_else(|| Unreachable::new(&AnyError::error("the node is not running this group")))?)
    }
}

/// Leaves out the notices that tell a follower only that a routine renewal is committed. They would double the
/// traffic, nobody waits for them, and the next call carries the same news.
fn without_routine_notices(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    timing: Timing,
) -> impl Stream<Item = AppendEntriesRequest<Types>> + Unpin {
    let is_routine = move |entry: &EntryOf<Types>| {
        matches!(&entry.payload, EntryPayload::Normal(Command::Policy(proposal))
            if proposal.command.is_plain_renewal(timing.ttl()) || proposal.command.is_named())
    };
    // The last entry whose commit is worth a notice, and the last commit that was sent.
    let (mut awaited, mut told) = (None, None);
    let mut is_first = true;
    requests.filter(move |request| {
        // A heartbeat is a stream of one. And what came before the stream is unknown.
        let must_send = std::mem::take(&mut is_first);
        let notable = request.entries.iter().rfind(|entry| !is_routine(entry)).map(|entry| entry.log_id);
        awaited = notable.or(if must_send { request.prev_log_id } else { awaited });
        let sends = must_send || !request.entries.is_empty() || told < awaited;
        if sends {
            told = request.leader_commit;
        }
        std::future::ready(sends)
    })
}

fn vote_reply(reply: RaftReply) -> Option<VoteResponse<Types>> {
    if let RaftReply::Vote(response) = reply { Some(response) } else { None }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let pick = |reply| if let RaftReply::Append(result) = reply { Some(result.map_err(Into::into)) } else { None };
        self.call(RaftCall::Append(request), pick).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = without_routine_notices(requests, self.network.timing);
        stream_append_sequential(self, requests, option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // The voter has to reach its disk, and each round makes a new client that has learned no patience.
        self.patience = self.network.timing.ttl();
        self.call(RaftCall::Vote(request), vote_reply).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.patience = self.network.timing.leader_lease();
        self.call(RaftCall::PreVote(request), vote_reply).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Vec<u8>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        self.patience = self.patience.max(self.network.timing.ttl());
        let pick = |reply| if let RaftReply::Snapshot(response) = reply { Some(response) } else { None };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            response = self.call(RaftCall::Snapshot(vote, snapshot.meta, snapshot.snapshot), pick) => Ok(response?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let pick = |reply| if let RaftReply::TransferLeader(response) = reply { Some(response) } else { None };
        self.call(RaftCall::TransferLeader(request), pick).await
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.network.timing.retry_every() / 2)))
    }
}
