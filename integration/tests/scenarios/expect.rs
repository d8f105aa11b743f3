//! What several scenarios expect alike.

use std::time::Duration;

use tenure_client::types::{Mode, Operation, OperationState, Policy, Reason};
use tenure_integration::bed::{Bed, Host};
use tenure_integration::judge::Run;
use tenure_lease::audit::{Action, EndReason, Event};

/// Longer than a default lease, so whatever a fault was going to move has moved.
pub const A_LEASE_AND_MORE: Duration = Duration::from_secs(8);
/// For scenarios in which the default is not the point.
pub const SHORT_TTL: Duration = Duration::from_secs(3);

/// Waits for the copy that starts after `old`, which must be on `host` and have a higher token.
#[track_caller]
pub fn successor(bed: &Bed, old: &Run, host: &Host) -> Run {
    let place = bed.verdict().runs().iter().position(|run| run.id == old.id).unwrap();
    let new = bed.await_run(place + 1);
    assert!(new.node == host.name() && new.token > old.token, "after {old} came {new}");
    new
}

/// The events that record a holding after the first.
#[track_caller]
pub fn takeovers(asked: &Host) -> Vec<Event> {
    let actions = [Action::LeaseFailover, Action::LeaseHandoff, Action::LeaseReacquired];
    asked.events().into_iter().filter(|event| actions.contains(&event.action)).collect()
}

/// The status names `new` as the holder, and the audit log has one takeover: from `old` to `new`.
#[track_caller]
pub fn one_takeover(bed: &Bed, action: Action, old: &Run, new: &Run) -> Event {
    let host = bed.host(&new.node);
    let status = host.await_status("the new copy is ready", |policy| policy.lease.holders[0].ready);
    let holder = &status.lease.holders[0];
    assert_eq!((holder.holder_node_id.as_ref(), holder.token), (Some(&new.node), new.token));

    let [event] = takeovers(host).try_into().expect("there should be exactly one takeover");
    let details = &event.details;
    assert_eq!(
        (event.action, details.from_node_id.as_ref(), details.to_node_id.as_ref(), details.token),
        (action, Some(&old.node), Some(&new.node), new.token)
    );
    assert_eq!(details.takeover_at, holder.holder_since);
    event
}

/// The first copy runs on, and is still the only one that there has ever been.
#[track_caller]
pub fn undisturbed(bed: &Bed, run: &Run) {
    bed.assert_runs_on_for(run, A_LEASE_AND_MORE);
    assert_eq!(bed.verdict().nodes(), [&run.node]);
    let holder = bed.host(&run.node);
    assert_eq!(holder.status().lease.holders[0].token, run.token);
    assert_eq!(takeovers(holder), []);
}

/// Why each holding after the first began.
#[track_caller]
pub fn reasons(asked: &Host) -> Vec<EndReason> {
    takeovers(asked).into_iter().filter_map(|event| event.details.reason).collect()
}

/// Waits for the end of the latest operation, once that is of this kind.
#[track_caller]
pub fn operation(asked: &Host, kind: &str) -> Operation {
    let is_over = |it: &Operation| it.kind == kind && it.state != OperationState::Running;
    asked
        .await_status(&format!("the {kind} is over"), |it| it.operation.as_ref().is_some_and(is_over))
        .operation
        .unwrap()
}

#[track_caller]
pub fn mode(asked: &Host, mode: Mode) -> Policy {
    asked.await_status(&format!("the mode is {mode}"), |policy| policy.lease.mode == mode)
}

#[track_caller]
pub fn reason(asked: &Host, code: &str, words: &str) -> Policy {
    let fits = |reason: &Reason| reason.code == code && reason.message.contains(words);
    asked.await_status(&format!("the reason is {code}: {words}"), |it| it.lease.reason.as_ref().is_some_and(fits))
}

pub fn nodes(runs: &[Run]) -> Vec<&str> {
    runs.iter().map(|run| run.node.as_str()).collect()
}
