//! The routes that send changes as they happen.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tenure_client::types::Notice;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Named, Params};
use super::{Failure, Routes, State};
use crate::agent::Watcher;

/// Shorter than a connection over TCP may last. It also bounds how long a revoked token goes on reading.
const LONGEST_SECONDS: u64 = 240;
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(watch_policies)).routes(routes!(watch_policy))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WatchParams {
    /// The last event id that was received. The `Last-Event-ID` header goes before it.
    after: Option<String>,
    /// End the stream after this long; 240 if left out.
    #[param(maximum = 240)]
    seconds: Option<u64>,
}

/// Watch every policy
#[utoipa::path(
    get, path = "/v1/watch", params(WatchParams),
    responses((status = 200, content_type = "text/event-stream", body = Notice)),
)]
async fn watch_policies(
    api: State,
    headers: HeaderMap,
    Params(params): Params<WatchParams>,
) -> Result<Response, Failure> {
    watch(api, None, &headers, params).await
}

/// Watch one policy and its audit events
#[utoipa::path(
    get, path = "/v1/policies/{name}/watch", params(("name" = String, Path), WatchParams),
    responses(
        (status = 200, content_type = "text/event-stream", body = Notice),
        (status = 410, description = "`cursor_too_old`"),
    ),
)]
async fn watch_policy(
    api: State,
    Named(name): Named,
    headers: HeaderMap,
    Params(params): Params<WatchParams>,
) -> Result<Response, Failure> {
    watch(api, Some(name), &headers, params).await
}

async fn watch(
    api: State,
    policy: Option<String>,
    headers: &HeaderMap,
    params: WatchParams,
) -> Result<Response, Failure> {
    let seconds = params.seconds.unwrap_or(LONGEST_SECONDS);
    if seconds > LONGEST_SECONDS {
        return Err(Failure::bad_request(format!(
            "a watch may last {LONGEST_SECONDS} seconds, and can then be resumed"
        )));
    }
    let cursor = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default()).or(params.after.as_deref());
    let mut watcher = Watcher::new(api.agent.clone(), policy, cursor)?;
    let first = watcher.next().await?;
    // A later error ends the stream, and whoever resumes it is told.
    let later = stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await.ok()?, watcher)) });
    let rounds = stream::iter([first]).chain(later.take_until(tokio::time::sleep(Duration::from_secs(seconds))));
    let events = rounds.flat_map(stream::iter).map(|(notice, cursor)| event(&notice, cursor));
    Ok(Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_EVERY)).into_response())
}

fn event(notice: &Notice, cursor: Option<String>) -> Result<Event, axum::Error> {
    let event = cursor.into_iter().fold(Event::default(), Event::id);
    match notice {
        Notice::Policy(policy) => event.event("policy").json_data(policy),
        Notice::Unavailable(policy) => event.event("unavailable").json_data(policy),
        Notice::Audit(audit) => event.event("audit").json_data(audit),
        Notice::Synced(synced) => event.event("synced").json_data(synced),
    }
}
