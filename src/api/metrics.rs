//! Prometheus metrics and the two probes. Each node speaks from its own replicas, so none of it needs a quorum.

use std::fmt;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tenure_client::types::{Mode, OperationState, PlacementState, Policy, RaftStatus};
use tenure_lease::audit::Tally;
use tenure_lease::{GroupId, Timing};
use utoipa_axum::routes;

use super::{Failure, Routes, Shared, State};
use crate::agent::AdminError;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(metrics)).routes(routes!(livez)).routes(routes!(readyz))
}

/// Whether the agent answers at all
#[utoipa::path(get, path = "/livez", responses((status = 200, body = String)))]
async fn livez() -> &'static str {
    "ok\n"
}

/// Whether this node is a working part of its cluster
#[utoipa::path(
    get, path = "/readyz",
    responses((status = 200, body = String), (status = 503, description = "`unavailable`, with why")),
)]
async fn readyz(api: State) -> Result<&'static str, Failure> {
    let has_catalog = api.agent.read_catalog(|catalog| catalog.has_seen(api.agent.me().id));
    let why = match () {
        () if !has_catalog => "it has yet to receive the catalog",
        () if api.agent.misses_majority(GroupId::CATALOG) => "it does not reach a majority of the catalog's voters",
        () if api.agent.own_readings().write_stall >= Timing::DEFAULT.offline_after() => "its disk is stalled or full",
        () if api.agent.watchdog_is_missing() => "its watchdog is silent",
        () => return Ok("ok\n"),
    };
    Err(AdminError::Unavailable(format!("this node is not ready: {why}")).into())
}

/// Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", responses((status = 200, content_type = "application/openmetrics-text", body = String)),
)]
async fn metrics(axum::extract::State(api): State) -> Result<impl IntoResponse, Failure> {
    // A thousand policies take long enough to hold a renewal up.
    let encoding = tokio::task::spawn_blocking(move || {
        let (mut registry, meter) = (Registry::default(), &api.agent.meter);
        let help = "What was left of the time until SIGTERM when a renewal was accepted; 0 for a lease that ran out";
        registry.register("tenure_lease_headroom_ratio", help, meter.headroom.clone());
        registry.register(
            "tenure_renewal_seconds",
            "From sending a renewal to its commit",
            meter.renewal_seconds.clone(),
        );
        registry.register_collector(Box::new(Readings(api)));
        let mut body = String::new();
        text::encode(&mut body, &registry).map(|()| body)
    });
    let body = encoding.await.map_err(anyhow::Error::from)?.map_err(anyhow::Error::from)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}

struct Readings(Shared);

impl fmt::Debug for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Readings")
    }
}

/// Writes one metric: a value for each set of labels.
pub(super) fn family<'a, const N: usize>(
    encoder: &mut DescriptorEncoder,
    (kind, name, help): (MetricType, &str, &str),
    values: impl IntoIterator<Item = ([(&'a str, &'a str); N], f64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in values {
        let series = family.encode_family(&labels)?;
        if matches!(kind, Counter) {
            ConstCounter::new(value).encode(series)
        } else {
            ConstGauge::new(value).encode(series)
        }?;
    }
    Ok(())
}

fn count<T>(items: &[T], counts: impl Fn(&T) -> bool) -> f64 {
    items.iter().filter(|item| counts(item)).count() as f64
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.of_node(&mut encoder)?;
        super::traffic::encode_metrics(&self.0, &mut encoder)?;
        self.of_policies(&mut encoder)
    }
}

impl Readings {
    fn of_node(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let (agent, identity) = (&self.0.agent, self.0.notary.identity());
        let readings = agent.own_readings();
        let node = ("node", readings.node.as_str());
        let info = [([node, ("version", env!("CARGO_PKG_VERSION"))], 1.0)];
        family(encoder, (Gauge, "tenure_node", "Always 1; its labels name the node and its release"), info)?;
        let silence = readings.watchdog_silence.map(|silence| silence.min(Timing::MAX_TTL).as_secs_f64());
        let expires_at = identity.certificate.expires_at.as_second() as f64;
        for (name, help, value) in [
            ("tenure_watchdog_silence_seconds", "Since the watchdog's last sign of life, up to 300", silence),
            (
                "tenure_disk_write_seconds",
                "A running mean of a synced write",
                Some(readings.write_latency.as_secs_f64()),
            ),
            (
                "tenure_disk_stall_seconds",
                "The age of the oldest write that is not durable",
                Some(readings.write_stall.as_secs_f64()),
            ),
            ("tenure_certificate_expiry_timestamp_seconds", "When the node's certificate expires", Some(expires_at)),
            (
                "tenure_certificate_lifetime_seconds",
                "It is renewed half way",
                Some(identity.certificate_lifetime.0.as_secs_f64()),
            ),
            (
                "tenure_catalog_quorum",
                "Whether most of the catalog's voters are heard",
                Some(f64::from(!agent.misses_majority(GroupId::CATALOG))),
            ),
        ] {
            family(encoder, (Gauge, name, help), value.map(|value| ([node], value)))?;
        }
        type Reading = fn(&crate::diagnosis::PeerFacts) -> Option<f64>;
        let of_peers: [(_, _, Reading); 3] = [
            ("tenure_peer_up", "Whether the peer answers this node", |it| Some(it.round_trip.is_some().into())),
            ("tenure_peer_round_trip_seconds", "A running mean", |it| Some(it.round_trip?.as_secs_f64())),
            ("tenure_peer_clock_offset_seconds", "How far its time of day is ahead", |it| {
                Some(it.clock_ahead?.as_secs_f64())
            }),
        ];
        for (name, help, read) in of_peers {
            let values = readings.peers.iter().filter_map(|peer| Some(([node, ("peer", &*peer.name)], read(peer)?)));
            family(encoder, (Gauge, name, help), values)?;
        }
        Ok(())
    }

    fn of_policies(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let agent = &self.0.agent;
        let (me, policies) = (agent.me().name.as_str(), Vec::from_iter(agent.own_policies()));
        let mut each = |kind, name, help, read: &dyn Fn(&Policy, &RaftStatus, &Tally) -> Option<f64>| {
            let values = policies.iter().filter_map(|(policy, raft, tally)| {
                Some(([("node", me), ("policy", &*policy.settings.name)], read(policy, raft, tally)?))
            });
            family(encoder, (kind, name, help), values)
        };
        each(Gauge, "tenure_policy_slots_wanted", "How many copies should run", &|it, _, _| {
            Some(if it.stopped || it.deleting || it.settings.workload().is_none() {
                0.0
            } else {
                it.settings.replica_count() as f64
            })
        })?;
        each(Gauge, "tenure_policy_slots_ready", "Slots whose holder has reported a ready copy", &|it, _, _| {
            Some(it.lease.copies().filter(|holder| holder.ready).count() as f64)
        })?;
        each(Gauge, "tenure_policy_lease_mode", "Whether its mode is `lease`", &|it, _, _| {
            Some((it.lease.mode == Mode::Lease).into())
        })?;
        each(Gauge, "tenure_policy_holder", "Whether this node holds a slot", &|it, _, _| {
            Some(it.is_held_by(me).into())
        })?;
        each(Gauge, "tenure_policy_spares", "Candidates that hold no slot", &|it, _, _| {
            Some(count(&it.placements, |placement| !it.is_held_by(&placement.node_id)))
        })?;
        each(Gauge, "tenure_policy_standbys", "Spares that are prepared and not excluded", &|it, _, _| {
            let is_excluded = |node| it.lease.excluded_nodes.iter().any(|excluded| excluded.node_id == node);
            Some(count(&it.placements, |it| it.state == PlacementState::Standby && !is_excluded(it.node_id.clone())))
        })?;
        each(Gauge, "tenure_policy_stuck_copies", "Copies that were killed and are still there", &|it, _, _| {
            Some(count(&it.placements, |placement| placement.state == PlacementState::Stuck))
        })?;
        each(Gauge, "tenure_policy_stray_copies", "Copies that may run beside a slot's holder", &|it, _, _| {
            Some(it.stray_holders.len() as f64)
        })?;
        each(Gauge, "tenure_policy_operation_failed", "Whether the last operation failed", &|it, _, _| {
            Some(it.operation.as_ref().is_some_and(|it| it.state == OperationState::Failed).into())
        })?;
        each(
            Gauge,
            "tenure_policy_voter_margin",
            "How many more voters may be lost; below 0 without a quorum",
            &|it, _, _| Some(it.lease.voter_margin.margin as f64),
        )?;
        each(
            Gauge,
            "tenure_policy_lease_headroom_ratio",
            "The least headroom of this node's lease in the last minute or two",
            &|it, _, _| agent.least_headroom(GroupId(it.group_id)),
        )?;
        each(Gauge, "tenure_policy_raft_leader", "Whether this node leads the group", &|_, raft, _| {
            Some((raft.leader.as_deref() == Some(me)).into())
        })?;
        each(Gauge, "tenure_policy_raft_term", "It rises with each election", &|_, raft, _| Some(raft.term as f64))?;
        each(Counter, "tenure_policy_failovers", "Unplanned takeovers", &|_, _, tally| Some(tally.failovers as f64))?;
        each(Counter, "tenure_policy_handoffs", "Planned moves", &|_, _, tally| Some(tally.handoffs as f64))?;
        each(Counter, "tenure_policy_reacquisitions", "New holdings on the same node", &|_, _, it| {
            Some(it.reacquisitions as f64)
        })?;
        each(Counter, "tenure_policy_fences", "Copies that their own nodes stopped", &|_, _, tally| {
            Some(tally.fences as f64)
        })
    }
}
