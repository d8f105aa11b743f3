//! A takeover, told from the log.

use tenure_client::types::{Policy, RaftEntry, TimelineStep};
use tenure_lease::audit::{EndReason, Event};
use tenure_lease::settings::PartitionMode;
use tenure_lease::{Moment, Timing};

pub fn cause(Event { details, actor, .. }: &Event) -> String {
    let (Some(from), Some(reason)) = (&details.from_node_id, details.reason) else {
        return "It is the slot's first holder.".into();
    };
    let asker = actor.as_deref().unwrap_or("an operator");
    let why = match reason {
        EndReason::LeaseExpired => {
            format!("{from} stopped renewing its lease: its host or agent was down, or it could not reach a majority")
        }
        EndReason::Superseded => format!("{from} learned that its lease had passed on"),
        EndReason::HostFrozen => format!("{from} was paused for longer than its lease"),
        EndReason::WatchdogLost => format!("the watchdog on {from} went silent, so {from} stopped its copy"),
        EndReason::Unhealthy => format!("the copy on {from} kept failing, or failed its health check"),
        EndReason::DaemonBusy => format!("dockerd on {from} did not answer when asked to start the copy"),
        EndReason::LeaseClosed => format!("the lease of {from} was closed"),
        EndReason::Rollout => "a new version was rolled out, or the last good one put back".into(),
        EndReason::CandidateRemoved => format!("{from} was taken off the candidates"),
        EndReason::HostShutdown => format!("the host of {from} was shutting down"),
        EndReason::Handoff => format!("{asker} asked for a handoff"),
        EndReason::Drain => format!("{asker} drained {from}"),
        EndReason::Failback => "a preferred candidate had been back for `failback_after`".into(),
        EndReason::Reorder => "the candidates were put in a new order".into(),
        EndReason::Restart => format!("{asker} asked for a restart"),
        EndReason::Stop => format!("the policy had been stopped, and {asker} started it"),
        EndReason::BackendFailover => format!("the policy was in legacy mode, and a controller gave {from} up"),
        EndReason::NodeDown => format!("an operator said that the host of {from} was off"),
        EndReason::ScaledDown => "the slot had been scaled away, and is wanted again".into(),
    };
    let note = details.note.as_ref().map_or_default(|note| format!(" The note says: {note:?}"));
    format!("That was because {why}.{note}")
}

/// From the former holder's last renewal, or the operation that moved it, until the new copy was ready.
pub fn timeline(takeover: &Event, log: &[RaftEntry], policy: &Policy) -> Vec<TimelineStep> {
    let details = &takeover.details;
    let renews = |line: &RaftEntry| line.kind == "renew" && line.slot == details.slot && line.rejected.is_none();
    let Some(claim) = log.iter().position(|line| renews(line) && line.token == details.token) else {
        let step = |at, text: &str| TimelineStep { at, index: None, text: text.to_owned() };
        return vec![
            step(details.noticed_at, "the slot is granted"),
            step(details.takeover_at, "it is claimed; the log of this is no longer kept"),
        ];
    };
    let last_renewal = log[..claim].iter().rposition(|line| renews(line) && line.node_id == details.from_node_id);
    let is_planned = details.reason.is_some_and(EndReason::is_planned);
    let begun = log[..claim].iter().rposition(|line| is_planned && line.kind == "begin" && line.rejected.is_none());
    let grant = log[..claim].iter().rposition(|line| line.kind == "grant" && line.token == details.token);
    let start = [last_renewal, begun, grant].into_iter().flatten().min().unwrap_or(claim);
    let is_its_report = |line: &RaftEntry| line.kind == "report" && line.token == details.token;
    let ready = log[claim..].iter().position(|line| is_its_report(line) && !line.text.contains("is not ready"));
    let end = claim + ready.or(log[claim..].iter().rposition(is_its_report)).unwrap_or(0);

    let mut steps = Vec::new();
    for (place, line) in log.iter().enumerate().take(end + 1).skip(start) {
        let text = line.rejected.as_ref().map_or(line.text.clone(), |why| format!("{} (rejected: {why})", line.text));
        if Some(place) == last_renewal {
            steps.push(TimelineStep {
                at: line.last_at,
                index: Some(line.last_index),
                text: format!("{text}, for the last time"),
            });
            let is_fenced = details.reason == Some(EndReason::LeaseExpired)
                && policy.settings.partition_mode == PartitionMode::Strict;
            steps.extend(killed(line).filter(|step| is_fenced && step.at < details.noticed_at));
        } else if place == claim || line.kind != "renew" && line.slot.is_none_or(|slot| Some(slot) == details.slot) {
            steps.push(TimelineStep { at: line.at, index: Some(line.index), text });
        }
    }
    // An election comes long before the kill, and carries no time to sort it by.
    if let Some(kill) = steps.iter().position(|step| step.index.is_none()) {
        let at = steps[kill].at;
        let earlier = steps[kill + 1..].iter().take_while(|step| step.at < at).count();
        steps[kill..=kill + earlier].rotate_left(1);
    }
    steps
}

fn killed(last_renewal: &RaftEntry) -> Option<TimelineStep> {
    let after = Timing::new(last_renewal.ttl?.0).deadline(Moment::default()).kill_at.uptime();
    let text =
        format!("if {} is still running, its watchdog has killed the copy by now", last_renewal.node_id.as_ref()?);
    Some(TimelineStep { at: last_renewal.last_at?.checked_add(after).ok(), index: None, text })
}
