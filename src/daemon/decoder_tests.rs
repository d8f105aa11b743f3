//! Everything that a node reads from outside, given noise and damaged valid input: no panic, and memory in
//! proportion to the input.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::{Entry, EntryPayload, LogId, Membership, Vote};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tenure_client::ApiToken;
use tenure_lease::{Command, GroupId, Moment, NodeId, NodeRef, Proposal, Stamp, Timing, WallTime};
use tenure_migrations::Format;
use tenure_raft_store::{decode, encode};

use super::Address;
use super::authority::{SigningKeys, new_key};
use super::enrollment::Invitation;
use super::petition::{Issued, Petition};
use crate::agent::Question;
use crate::catalog::{self, Applicant, Fingerprint};
use crate::group::{self, RaftCall};
use crate::peer::greeting::Greeting;
use crate::peer::tls::{der, join_connector, node_of};
use crate::peer::{Message, Request, Vitals};

/// A fixed certificate, since a fresh one would make the cases differ from run to run.
const CERTIFICATE: &str = include_str!("decoder_tests.pem");

static MESSAGES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (node, at, stamp) = (NodeRef { id: NodeId(1), name: "a".into() }, WallTime::UNIX_EPOCH, Stamp::default());
    let limits = json!({ "memory": "1.5g", "cpus": 0.5 });
    let container = json!({ "image": "i", "env": { "A": "b" }, "ports": ["[::1]:80:8080/udp"], "limits": limits });
    let health = json!({ "http": "http://localhost:8080/ready?now" });
    let settings =
        json!({ "name": "p", "candidates": ["a"], "failbackAfter": "1m", "container": container, "health": health });
    let configure = Command::Configure {
        base: Default::default(),
        settings: serde_json::from_value(settings).unwrap(),
        candidates: vec![node.clone()],
        token_floor: Default::default(),
        actor: "test".into(),
    };
    let configure = group::Command::from(Proposal::new(at, configure));
    let admit = catalog::Command::Admit { secret: Fingerprint::of(b""), at, applicant: applicant() };
    let vote = Vote::new_committed(3, node.id);
    let log_id = LogId::new(vote.leader_id, 7);
    let members = Membership::new_with_defaults(vec![[node.id].into()], []);
    let entries = [EntryPayload::Normal(configure.clone()), EntryPayload::Membership(members), EntryPayload::Blank];
    let entries = entries.map(|payload| Entry { log_id, payload }).into();
    let append = AppendEntriesRequest { vote, prev_log_id: Some(log_id), entries, leader_commit: Some(log_id) };
    let requests = [
        Request::Raft(GroupId(1), Timing::DEFAULT, RaftCall::Append(append)),
        Request::Raft(GroupId(1), Timing::DEFAULT, RaftCall::Vote(VoteRequest::new(vote, Some(log_id)))),
        Request::Raft(GroupId(1), Timing::DEFAULT, RaftCall::Snapshot(vote, Default::default(), vec![7; 40])),
        Request::Ask(GroupId(1), Question::Propose(configure)),
        Request::Output(GroupId(1), crate::runtime::OutputRequest { after: Some("ab-12".into()), most_lines: 9 }),
        Request::Forwarded(GroupId::CATALOG, Question::Propose(admit.into())),
    ];
    let vitals = Vitals {
        protocol: Vitals::PROTOCOL,
        release: crate::peer::Release::this(Format::NEWEST),
        capabilities: Vitals::all_capabilities(),
        identity_pending: false,
        incarnation: stamp.incarnation,
        uptime: Moment::default(),
        wall: at,
        runtimes: Vec::new(),
        watchdog_missing: false,
        ingress_troubles: Vec::new(),
        disk_stall: Duration::MAX,
        unreachable: vec![node.id],
        distances: [(node.id, 250)].into(),
    };
    let pong = Message::Pong(stamp.incarnation, Moment::default(), vitals);
    encoded(requests.map(|request| Message::request(Format::NEWEST, stamp, request)).into_iter().chain([pong]))
});

fn applicant() -> Applicant {
    let [name, address, host_id] = ["a", "a:1", "h"].map(String::from);
    Applicant { name, address, host_id, host_id_is_explicit: true, key: Fingerprint::of(b""), replaces: false }
}

fn encoded(values: impl IntoIterator<Item = impl Serialize>) -> Vec<Vec<u8>> {
    values.into_iter().map(|value| encode(&value).unwrap()).collect()
}

fn greetings() -> Vec<Vec<u8>> {
    let run = json!({ "number": 1, "id": u64::MAX });
    encoded([json!({ "Hello": { "run": run, "you": { "run": run, "mark": 9 } } }), json!("IAmThatNode")])
}

fn petitions() -> Vec<Vec<u8>> {
    let bytes = || vec![1; 16].into();
    let join =
        Petition::Join { secret: bytes(), applicant: applicant(), public_key: bytes(), newest_format: Format::NEWEST };
    encoded([join, Petition::Certify { node: NodeId(1), public_key: bytes() }, Petition::Keys])
}

fn invitation() -> Vec<Vec<u8>> {
    encoded([json!({ "s": [1, 2, 3], "c": der(CERTIFICATE).unwrap().to_vec(), "a": ["a:7400"] })])
}

fn join_token(bytes: &[u8]) -> String {
    format!("tenure1-{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn api_token() -> String {
    ApiToken::new([7; 32], &der(CERTIFICATE).unwrap()).expose().to_owned()
}

/// Noise, or a sample in which a few stretches are replaced, often by a huge length or a deep nest.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let huge =
        select(vec![0xc6, 0xc9, 0xdb, 0xdd, 0xdf, 0xcf, 0x84]).prop_map(|kind| vec![kind, 0xff, 0xff, 0xff, 0xff]);
    let noise = |longest| prop::collection::vec(any::<u8>(), 0..longest);
    let patch = prop_oneof![6 => noise(3), 3 => huge, 1 => select(vec![vec![0x91; 3000], vec![0x81; 3000]])];
    let edits = prop::collection::vec((any::<Index>(), prop_oneof![9 => 0..3_usize, 1 => Just(9999)], patch), 1..4);
    let edited = (select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (at, length, patch) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), patch);
        }
        bytes
    });
    prop_oneof![9 => edited, 1 => noise(200)]
}

#[track_caller]
fn within_bounds<T>(input: &[u8], read: impl FnOnce() -> T) {
    // The constant part leaves room for an error's backtrace.
    let (memory, bound) = (allocation_counter::measure(|| _ = read()), 32 * 1024 + 16 * input.len() as u64);
    assert!(memory.bytes_max <= bound, "{} bytes took {memory:?}", input.len());
}

fn all_decode<T: DeserializeOwned>(samples: &[Vec<u8>]) -> bool {
    samples.iter().all(|sample| decode::<T>(sample).is_ok())
}

#[test]
fn the_samples_are_valid() {
    assert!(all_decode::<Message>(&MESSAGES) && all_decode::<Greeting>(&greetings()));
    assert!(all_decode::<Petition>(&petitions()) && api_token().parse::<ApiToken>().is_ok());
    assert!(join_token(&invitation()[0]).parse::<Invitation>().is_ok());
    assert_eq!(node_of(&der(CERTIFICATE).unwrap()).unwrap().0, NodeId(1));
}

#[test]
fn no_part_of_a_reply_with_a_certificate_passes_for_the_whole() {
    let (keys, trust) = SigningKeys::found("test").unwrap();
    let (node, signer) = (NodeRef { id: NodeId(1), name: "a".into() }, keys.signer(&trust.current).unwrap());
    let certificate = signer.certify(&node, "a".parse().unwrap(), &new_key().unwrap(), Duration::ZERO).unwrap();
    let whole = encode(&Issued { certificate, trust }).unwrap();
    assert!((0..=whole.len()).all(|length| decode::<Issued>(&whole[..length]).is_ok() == (length == whole.len())));
}

proptest! {
    #![proptest_config(crate::testing::seeded(3000))]

    #[test]
    fn messages(bytes in damaged(MESSAGES.clone())) {
        within_bounds(&bytes, || decode::<Message>(&bytes));
    }

    #[test]
    fn greetings_and_petitions(bytes in damaged([greetings(), petitions()].concat())) {
        within_bounds(&bytes, || (decode::<Greeting>(&bytes), decode::<Petition>(&bytes)));
    }

    #[test]
    fn certificates(bytes in damaged(vec![der(CERTIFICATE).unwrap().to_vec()])) {
        within_bounds(&bytes, || (node_of(&bytes.clone().into()), join_connector(bytes.clone().into())));
    }

    #[test]
    fn join_tokens(bytes in damaged(invitation())) {
        within_bounds(&bytes, || join_token(&bytes).parse::<Invitation>());
    }

    #[test]
    fn tokens_as_text(bytes in damaged(vec![join_token(&invitation()[0]).into(), api_token().into()])) {
        let text = String::from_utf8_lossy(&bytes);
        within_bounds(&bytes, || (text.parse::<Invitation>(), text.parse::<ApiToken>()));
    }

    #[test]
    fn an_address_that_is_accepted_reads_back_and_can_be_certified(
        bytes in damaged(["a.example:7400", "[2001:db8::1]:1", "192.0.2.1", "node-1.tenure.internal"].map(Vec::from).into()),
    ) {
        let text = String::from_utf8_lossy(&bytes);
        within_bounds(text.as_bytes(), || text.parse::<Address>());
        if let Ok(address) = text.parse::<Address>() {
            prop_assert_eq!(address.to_string().parse(), Ok(address.clone()));
            prop_assert!(!address.host().unwrap().ends_with(".tenure.internal"));
            prop_assert!(rcgen::CertificateParams::new([address.host().unwrap()]).is_ok());
        }
    }
}
