//! A node with a good certificate still acts only as itself, and only in its own groups.

use openraft::Vote;
use openraft::raft::VoteRequest;
use tenure::agent::Question;
use tenure::catalog;
use tenure::group::RaftCall;
use tenure::peer::link::Connection;
use tenure::peer::{Message, Reply, Request};
use tenure_integration::bed::Signal;
use tenure_lease::audit::EndReason;
use tenure_lease::{Command, EntryId, GroupId, NodeId, NodeRef, Proposal, Slot, Stamp, Timing, WallTime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::{cluster, identity};
use crate::wire;

const MARK: [u8; 8] = [0; 8];

async fn call(link: &mut Connection, request: Request) -> Reply {
    let message = tenure_raft_store::encode(&Message::Request(Stamp::default(), request)).unwrap();
    let length = u32::try_from(MARK.len() + message.len()).unwrap().to_be_bytes();
    let stream = link.get_mut();
    stream.write_all(&[&length[..], &MARK, &message].concat()).await.unwrap();
    stream.flush().await.unwrap();
    let reading = async {
        loop {
            let mut frame = vec![0; stream.read_u32().await.unwrap() as usize];
            stream.read_exact(&mut frame).await.unwrap();
            if let Message::Reply(_, reply) = tenure_raft_store::decode(&frame[MARK.len()..]).unwrap() {
                return reply;
            }
        }
    };
    tokio::time::timeout(wire::PATIENCE, reading).await.unwrap()
}

#[tokio::test]
async fn a_node_cannot_speak_for_another_or_in_a_group_that_it_is_not_in() {
    let bed = cluster(&["a", "b", "c", "d"]);
    let [a, _, _, d] = bed.hosts();
    let run = bed.deploy(&bed.process_policy());
    bed.await_holder_leading(a);
    d.end_agent_with(Signal::TERM);
    let mut link = wire::link(&wire::tls(&identity(d)), d, a).await;

    let (group, slot, token) = (GroupId(1), Slot(0), run.token.unwrap());
    let [holder, outsider] = [(1, "a"), (4, "d")].map(|(id, name)| NodeRef { id: NodeId(id), name: name.into() });
    // Not a pre-vote, which a leader refuses from anyone. Its term is too old to depose anybody.
    let vote = |node: &NodeRef| RaftCall::Vote(VoteRequest::new(Vote::new(0, node.id), None));
    let propose = |command| Question::Propose(Proposal::new(WallTime::now(), command).into());
    let release = propose(Command::Release {
        node: holder.clone(),
        release: tenure_lease::Release { slot, token, reason: EndReason::Unhealthy, exit: None },
    });
    let report = Command::Report { node: outsider.clone(), stamp: Stamp::default(), condition: Default::default() };
    let move_holder = catalog::Command::Move { node: holder.id, address: "d.test:1".into() };

    let own_group = call(&mut link, Request::Raft(GroupId::CATALOG, Timing::DEFAULT, vote(&outsider))).await;
    assert!(matches!(own_group, Reply::Raft(_)), "{own_group:?}");
    for request in [
        Request::Raft(group, Timing::DEFAULT, vote(&holder)),
        Request::Raft(group, Timing::DEFAULT, vote(&outsider)),
        Request::Raft(GroupId(1 << 40), Timing::DEFAULT, vote(&outsider)),
        Request::Ask(group, release.clone()),
        Request::Forwarded(group, release),
        Request::Ask(
            group,
            propose(Command::Grant { slot, to: outsider.clone(), after: EntryId::default(), because: Vec::new() }),
        ),
        Request::Ask(group, propose(report)),
        Request::Ask(GroupId::CATALOG, Question::Propose(move_holder.into())),
    ] {
        let shown = format!("{request:?}");
        let reply = call(&mut link, request).await;
        assert!(matches!(reply, Reply::Cannot), "{shown} got {reply:?}");
    }
    bed.await_settled(&run);
    bed.assert_never_two();
}
