//! What this node's ingress is doing.

use axum::Json;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use tenure_client::types::{RouteHolder, RouteList, RouteStatus};
use utoipa_axum::routes;

use super::metrics::family;
use super::{Api, Routes, State};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_routes))
}

/// The routes that this node is an ingress of, with their queues and holders
#[utoipa::path(get, path = "/v1/routes", responses((status = 200, body = RouteList)))]
async fn list_routes(api: State) -> Json<RouteList> {
    Json(RouteList { routes: api.ingress.describe() })
}

pub(super) fn encode_metrics(api: &Api, encoder: &mut DescriptorEncoder) -> std::fmt::Result {
    let (node, routes) = (("node", api.agent.me().name.as_str()), api.ingress.describe());
    let mut each = |kind, name, help, read: fn(&RouteStatus) -> f64| {
        family(encoder, (kind, name, help), routes.iter().map(|it| ([node, ("policy", &*it.policy)], read(it))))
    };
    each(Gauge, "tenure_route_listening", "Whether this ingress has its port", |it| it.trouble.is_none().into())?;
    each(Gauge, "tenure_route_queue_depth", "Connections that wait for a holder", |it| it.queued as f64)?;
    each(Gauge, "tenure_route_queue_limit", "How many may wait", |it| it.queue_limit.into())?;
    each(Counter, "tenure_route_forwarded", "Connections that a holder took", |it| it.totals.forwarded as f64)?;
    each(Counter, "tenure_route_missed", "Tries that a holder did not take", |it| it.totals.missed as f64)?;

    let refused = routes.iter().flat_map(|RouteStatus { policy, totals, .. }| {
        let counts = [("full", totals.full), ("timed_out", totals.timed_out), ("shed", totals.shed)];
        counts.map(|(reason, count)| ([node, ("policy", policy), ("reason", reason)], count as f64))
    });
    family(encoder, (Counter, "tenure_route_refused", "Connections that were refused"), refused)?;

    let mut each = |name, help, read: fn(&RouteHolder) -> f64| {
        let values = routes.iter().flat_map(|RouteStatus { policy, holders, .. }| {
            holders.iter().map(move |it| ([node, ("policy", policy), ("holder", &it.node_id)], read(it)))
        });
        family(encoder, (Gauge, name, help), values)
    };
    each("tenure_route_holder_weight", "From 0 to 100", |it| it.weight.into())?;
    each("tenure_route_holder_limit", "How many connections it may have", |it| it.limit.into())?;
    each("tenure_route_holder_connections", "Those from this ingress", |it| it.connections.into())
}
