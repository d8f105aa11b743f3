use std::collections::BTreeSet;
use std::sync::Arc;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use proptest::prelude::*;
use tenure_client::types::{IndexRange, RaftLog, RaftLogRequest};
use tenure_lease::audit::EndReason;
use tenure_lease::settings::{Process, Settings};
use tenure_lease::{
    Command, Incarnation, NodeRef, Proposal, Release, Renewal, Revision, Slot, Stamp, Timing, Token, WallTime,
};
use tenure_raft_store::{MemoryDisk, StateMachine, Store};

use super::*;
use crate::clock::SystemClock;

const GROUP: GroupId = GroupId(1);

/// A replica that is handed its entries, with no Raft around it.
struct Node {
    name: &'static str,
    store: Store,
    replica: Arc<Replica<PolicyState>>,
    log: LogStore<Types>,
    machine: StateMachine<Types>,
}

impl Node {
    async fn new(name: &'static str) -> Self {
        let store = Store::new(Arc::new(MemoryDisk::default()));
        let replica = Arc::new(Replica::new(Arc::new(SystemClock), GROUP, Arc::default(), store.clone()));
        let (log, machine) = store.open_group(GROUP.0, replica.clone()).await.unwrap();
        Self { name, store, replica, log, machine }
    }

    async fn take(&mut self, entry: &Entry) {
        self.log.blocking_append([entry.clone()]).await.unwrap();
        self.log.save_committed(Some(entry.log_id)).await.unwrap();
        self.machine.apply(futures::stream::iter([Ok((entry.clone(), None))])).await.unwrap();
    }

    async fn compact(&mut self, upto: u64) {
        self.machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        self.log.purge(log_id(upto)).await.unwrap();
    }

    async fn catch_up_with(&mut self, leader: &mut Self) {
        let snapshot = leader.machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        self.machine.install_snapshot(&snapshot.meta, snapshot.snapshot).await.unwrap();
        self.log.purge(snapshot.meta.last_log_id.unwrap()).await.unwrap();
    }

    fn tape(&self) -> Tape {
        Tape::of(GROUP, self.name, false, &self.log, &self.replica)
    }

    async fn lines(&self, request: &RaftLogRequest) -> RaftLog {
        self.tape().lines(request).await.unwrap()
    }

    /// The entry that `choice` comes to as things are. Most are renewals, of which some are late.
    fn next(&self, choice: u8) -> Entry {
        let (index, state) = self.replica.read(|it| (it.chronicle.next, PolicyState::clone(it)));
        let node = |number: u8| NodeRef { id: NodeId(number.into()), name: format!("n{number}") };
        let slot = Slot(choice % 2);
        let held = state.slots().nth(slot.0.into()).map(|(_, it)| (it.changed, it.lease.clone()));
        let command = match (held, choice / 2 % 16) {
            _ if index == 0 => return Entry { log_id: log_id(0), payload: EntryPayload::Blank },
            (None, _) => {
                let process = Some(Process { command: vec!["true".into()], ..Process::default() });
                let settings = Box::new(Settings { replicas: 2, process, ..Settings::named("job") });
                let (base, token_floor) = (Revision(0), Token(0));
                Command::Configure {
                    base,
                    settings,
                    candidates: [1, 2, 3].map(node).into(),
                    token_floor,
                    actor: "me".into(),
                }
            }
            (_, 0) => return Entry { log_id: log_id(index), payload: EntryPayload::Blank },
            (Some((after, None)), _) | (Some((after, _)), 1) => {
                Command::Grant { slot, to: node(1 + choice / 32 % 3), after, because: Vec::new() }
            }
            (Some((_, Some(lease))), 2) => {
                let release = Release { slot, token: lease.token, reason: EndReason::Unhealthy, exit: None };
                Command::Release { node: lease.node, release }
            }
            (Some((_, Some(lease))), kind) => {
                let stamp = Stamp { incarnation: Incarnation(1), sequence: if kind == 3 { index / 2 } else { index } };
                let (claims, ttl) = (lease.claim.is_none().then_some(Revision(1)), Timing::DEFAULT.ttl());
                let renewal = Renewal { slot, token: lease.token, stamp, ttl, claims, unfenced: false, retains: false };
                Command::Renew { node: lease.node, renewal }
            }
        };
        let proposal = Proposal::new(WallTime::from_second(index as i64).unwrap(), command);
        Entry { log_id: log_id(index), payload: EntryPayload::Normal(proposal.into()) }
    }
}

fn log_id(index: u64) -> LogIdOf<Types> {
    LogIdOf::<Types>::new(VoteOf::<Types>::new(1, NodeId(1)).leader_id, index)
}

fn whole(fold: bool) -> RaftLogRequest {
    RaftLogRequest { fold, from: Some(0), limit: Some(RaftLog::MAX_LIMIT), ..RaftLogRequest::default() }
}

async fn faults(nodes: &[&Node]) -> Vec<Vec<String>> {
    let reports = futures::future::join_all(nodes.iter().map(async |node| node.tape().verify().await)).await;
    compare(reports, false).replicas.into_iter().map(|replica| replica.faults).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn compaction_loses_nothing_but_single_renewals(choices: Vec<u8>, cut: prop::sample::Index, page: u64) {
    let (mut full, mut compacted, mut away) =
        (Node::new("full").await, Node::new("compacted").await, Node::new("away").await);
    let (end, mut states) = (choices.len() as u64, Vec::new());
    let (left, back) = (end / 4, end / 2 + cut.index(choices.len() / 4) as u64);
    for (index, choice) in (0..).zip(choices) {
        let entry = full.next(choice);
        full.take(&entry).await;
        compacted.take(&entry).await;
        match index {
            _ if index == back => away.catch_up_with(&mut compacted).await,
            _ if index < left || index > back => away.take(&entry).await,
            _ => {}
        }
        states.push(full.tape().state_at(None).await.unwrap().unwrap());
    }
    compacted.compact(cut.index(states.len()) as u64).await;

    let folded = full.lines(&whole(true)).await;
    assert_eq!(folded.entries.iter().map(|line| line.count).sum::<u64>(), end);
    assert_eq!(compacted.lines(&whole(true)).await.entries, folded.entries);
    let offline = Stored::<PolicyState>::read(&compacted.store, GROUP, "compacted").await.unwrap().tape();
    assert_eq!(offline.lines(&whole(true)).await.unwrap().entries, folded.entries);
    assert_eq!(offline.verify().await.replica.faults, [""; 0]);

    let mut patched = away.lines(&whole(true)).await;
    assert!(patched.missing.iter().all(|gap| gap.to <= back), "{:?}", patched.missing);
    fill_in(&mut patched, compacted.lines(&whole(true)).await, &whole(true));
    assert_eq!((patched.entries, patched.missing), (folded.entries.clone(), Vec::new()));

    for fold in [false, true] {
        for node in [&full, &compacted] {
            let (mut request, mut seen) = (RaftLogRequest { limit: Some(page), ..whole(fold) }, BTreeSet::new());
            for _ in 0..=end {
                let log = node.lines(&request).await;
                seen.extend(log.entries.iter().map(|line| line.index));
                if request.from.replace(log.next) == Some(log.next) {
                    break;
                }
            }
            let all = node.lines(&whole(fold)).await.entries;
            assert_eq!(seen, all.iter().map(|line| line.index).collect(), "paging {} with fold {fold}", node.name);
        }
    }

    for expected in states.iter().step_by(17) {
        let found = compacted.tape().state_at(Some(expected.index)).await.unwrap().unwrap();
        assert_eq!(
            (&found.slots, found.last_token, found.last_event_id),
            (&expected.slots, expected.last_token, expected.last_event_id)
        );
    }
    assert_eq!(faults(&[&full, &compacted, &away]).await, [[""; 0]; 3]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(12))]

    #[test]
    fn every_replica_tells_the_same_history(choices in prop::collection::vec(any::<u8>(), 40..300), cut: prop::sample::Index, page in 7..40_u64) {
        compaction_loses_nothing_but_single_renewals(choices, cut, page);
    }
}

#[tokio::test]
async fn of_three_replicas_the_one_that_differs_is_blamed() {
    let mut nodes = [Node::new("a").await, Node::new("b").await, Node::new("c").await];
    for index in 0..40 {
        let entry = nodes[0].next(20);
        for node in &mut nodes {
            let mut entry = entry.clone();
            if let (EntryPayload::Normal(crate::group::Command::Policy(proposal)), "b", 3) =
                (&mut entry.payload, node.name, index)
            {
                proposal.at = WallTime::UNIX_EPOCH;
            }
            node.take(&entry).await;
        }
    }
    let [a, b, c] = &nodes;
    let of_b = ["its entry 3 differs from that on a, c", "its state after entry 3 differs from that on a, c"];
    assert_eq!(faults(&[a, b, c]).await, [&[][..], &of_b, &[]]);
    assert!(faults(&[a, b]).await.iter().all(|faults| !faults.is_empty()), "two cannot tell which is right");
}

#[tokio::test]
async fn history_is_bounded_and_says_what_is_gone() {
    let mut node = Node::new("a").await;
    let _others =
        futures::future::join_all((2..2000).map(|group| node.store.open_group::<Types>(group, node.replica.clone())))
            .await;
    for _ in 0..3000 {
        node.take(&node.next(0)).await;
    }
    node.compact(2999).await;
    let log = node.lines(&whole(true)).await;
    assert!((200..1200).contains(&log.entries.len()), "{} are kept", log.entries.len());
    assert_eq!(log.missing, [IndexRange { from: 0, to: log.entries[0].index - 1 }]);
    assert!(node.tape().state_at(Some(5)).await.unwrap().unwrap_err().contains("no longer"));
    node.tape().state_at(Some(log.entries[0].index)).await.unwrap().unwrap();
    assert_eq!(faults(&[&node]).await, [[""; 0]]);
}
