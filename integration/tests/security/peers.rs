//! A node with a good certificate still acts only as itself, and only in its own groups.

use std::assert_matches;

use openraft::Vote;
use openraft::raft::VoteRequest;
use rcgen::PublicKeyData;
use serde_json::json;
use tenure::agent::Question;
use tenure::catalog;
use tenure::group::RaftCall;
use tenure::peer::link::{Connection, receive_one, send_one};
use tenure::peer::{Message, Reply, Request};
use tenure_integration::bed::{Signal, wait_until};
use tenure_lease::audit::EndReason;
use tenure_lease::{Command, EntryId, Exclusion, GroupId, NodeId, NodeRef, Proposal, Slot, Stamp, Timing, WallTime};
use tenure_migrations::Format;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::{cluster, identity};
use crate::wire;

const MARK: [u8; 8] = [0; 8];

async fn send(link: &mut Connection, message: &impl serde::Serialize) {
    let message = tenure_raft_store::encode(message).unwrap();
    let length = u32::try_from(MARK.len() + message.len()).unwrap().to_be_bytes();
    let stream = link.get_mut();
    stream.write_all(&[&length[..], &MARK, &message].concat()).await.unwrap();
    stream.flush().await.unwrap();
}

async fn receive<T>(link: &mut Connection, pick: fn(Message) -> Option<T>) -> T {
    let stream = link.get_mut();
    let reading = async {
        loop {
            let mut frame = vec![0; stream.read_u32().await.unwrap() as usize];
            stream.read_exact(&mut frame).await.unwrap();
            if let Some(picked) = pick(tenure_raft_store::decode(&frame[MARK.len()..]).unwrap()) {
                return picked;
            }
        }
    };
    tokio::time::timeout(wire::PATIENCE, reading).await.unwrap()
}

async fn call_in(format: Format, link: &mut Connection, request: Request) -> Reply {
    send(link, &Message::request(format, Stamp::default(), request)).await;
    receive(link, |message| if let Message::Reply(_, reply) = message { Some(reply) } else { None }).await
}

async fn call(link: &mut Connection, request: Request) -> Reply {
    call_in(Format::NEWEST, link, request).await
}

#[tokio::test]
async fn a_node_that_is_too_old_for_the_cluster_is_excluded_and_refused_and_no_other_such_can_join() {
    let bed = cluster(&["a", "b", "c"]);
    let [a, _, c] = bed.hosts();
    c.end_agent_with(Signal::TERM);
    let tls = wire::tls(&identity(c));
    let mut link = wire::link(&tls, c, a).await;

    let vote = || {
        Request::Raft(
            GroupId::CATALOG,
            Timing::DEFAULT,
            RaftCall::Vote(VoteRequest::new(Vote::new(0, NodeId(3)), None)),
        )
    };
    assert_matches!(call(&mut link, vote()).await, Reply::Raft(_));
    for format in [Format::FIRST, Format(99)] {
        assert!(matches!(call_in(format, &mut link, vote()).await, Reply::Cannot), "{format}");
    }
    let own = catalog::Command::Relay { node: NodeId(3), is_relay: false };
    let own = || Request::Ask(GroupId::CATALOG, Question::Propose(own.clone().into()));
    let answered = async { while !matches!(call_in(Format::FIRST, &mut link, own()).await, Reply::Answer(_)) {} };
    tokio::time::timeout(wire::PATIENCE, answered).await.expect("it may still speak for itself");

    send(&mut link, &Message::Ping(Default::default(), Default::default())).await;
    let vitals = receive(&mut link, |it| if let Message::Pong(.., vitals) = it { Some(vitals) } else { None }).await;
    let mut vitals = serde_json::to_value(vitals).unwrap();
    vitals.as_object_mut().unwrap().remove("release").unwrap();
    let is_outdated =
        |name| a.nodes().iter().any(|it| it.name == name && it.excluded == Some(Exclusion::DaemonOutdated));
    let excluded = async {
        while !is_outdated("c") {
            let ping =
                receive(&mut link, |it| if let Message::Ping(run, at) = it { Some((run, at)) } else { None }).await;
            send(&mut link, &json!({ "Pong": [ping.0, ping.1, vitals] })).await;
        }
    };
    tokio::time::timeout(wire::PATIENCE, excluded).await.unwrap();
    assert!(is_outdated("a"), "it has heard of format 99");
    wait_until("both are logged", || {
        ["a node is too old", "upgrade Tenure here"].iter().all(|it| a.logged().contains(it))
    });

    let key = rcgen::KeyPair::generate().unwrap().subject_public_key_info();
    let applicant = json!({
        "name": "d", "address": "d.test:7400", "host_id": "d", "host_id_is_explicit": true,
        "key": catalog::Fingerprint::of(&key), "replaces": false,
    });
    let mut petition = wire::connect(&tls, wire::Protocol::AnonymousPetition, c, a).await;
    send_one(&mut petition, &json!({ "Join": { "secret": [0], "applicant": applicant, "public_key": key } }))
        .await
        .unwrap();
    let refusal = receive_one::<serde_json::Value>(&mut petition).await.unwrap().to_string();
    assert!(refusal.contains("knows only up to 1; join with a newer Tenure"), "{refusal}");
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

#[tokio::test]
async fn a_policy_whose_first_apply_was_cut_short_holds_only_its_founders_back() {
    let bed = cluster(&["a", "b", "c", "d"]);
    let [a, _, c, _] = bed.hosts();
    c.end_agent_with(Signal::TERM);
    let mut link = wire::link(&wire::tls(&identity(c)), c, a).await;
    let first_voters = [(1, "a"), (2, "b")].map(|(id, name)| NodeRef { id: NodeId(id), name: name.into() }).into();
    let record = catalog::PolicyRecord { name: "half".into(), first_voters, first_ttl: Timing::DEFAULT.ttl() };
    let create = catalog::Command::CreatePolicy { record, drops_seen: 0 };
    let create = || Request::Ask(GroupId::CATALOG, Question::Propose(create.clone().into()));
    let created = async { while !matches!(call(&mut link, create()).await, Reply::Answer(_)) {} };
    tokio::time::timeout(wire::PATIENCE, created).await.unwrap();
    drop(link);

    wait_until("it says what is wrong", || a.tenure(&["stop", "half"]).stderr.contains("it has no settings yet"));
    a.tenure(&["node", "remove", "b"]).fails_saying(&["policy half", "apply it again or delete it"]);
    wait_until("c is offline", || a.nodes().iter().any(|node| node.excluded == Some(Exclusion::Offline)));
    a.tenure(&["node", "down", "c"]).succeeds();
    a.tenure(&["node", "remove", "c"]).succeeds();
    a.tenure(&["delete", "half"]).succeeds();
}
