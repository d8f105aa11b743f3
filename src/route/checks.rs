//! What other balancers ask a node: whether it is a ready holder. The answers come from its own door, with no
//! quorum. Anybody may ask, so nothing here changes a policy or repeats what was sent.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tenure_lease::settings::{MAX_NAME_LENGTH, Route};
use tenure_lease::traffic::Offer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::accept;
use crate::agent::Agent;

const CONNECTIONS_AT_ONCE: usize = 256;
const ASKED_WITHIN: Duration = Duration::from_secs(2);
/// Also how long a kept connection may idle.
const HEAD_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Checks(pub Arc<Agent>);

enum Standing {
    Ready(Offer, u32),
    Draining,
    NoCopy,
    /// The policy is stopped, or this node has no part in it.
    Off,
}

impl Checks {
    pub async fn serve(self, holder: Option<TcpListener>, agent_check: Option<TcpListener>) {
        let router = Router::new().route("/v1/policies/{name}/holder", get(Self::holder)).with_state(self.clone());
        let http = |stream| {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(16 << 10);
            let serving = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            async { _ = serving.await }
        };
        let agent = |stream| {
            let answering = timeout(ASKED_WITHIN, self.clone().agent_check(stream));
            async { _ = answering.await }
        };
        tokio::join!(serve_each(holder, http), serve_each(agent_check, agent));
    }

    fn standing(&self, policy: &str) -> Standing {
        let Self(agent) = self;
        let known = agent.read_catalog(|catalog| catalog.groups_by_name().get(policy).copied()).and_then(|group| {
            let limit = |route: &Route| route.max_connections;
            let own = agent.read_policy(group, |state| {
                Some((state.is_stopped(), state.config()?.settings.route.as_ref().map(limit)))
            });
            Some((group, own??))
        });
        let Some((group, (is_stopped, limit))) = known else { return Standing::Off };
        let door = agent.door(group).tell_balancer(agent.now());
        match door.offer(agent.now()) {
            Some(offer) => Standing::Ready(offer, offer.grade.limit(limit.unwrap_or(Route::default().max_connections))),
            None if door.is_draining => Standing::Draining,
            None if is_stopped => Standing::Off,
            None => Standing::NoCopy,
        }
    }

    /// `?otherwise=404` is for nginx, which would take a node that answers 503 for broken, and stop asking it.
    async fn holder(State(this): State<Self>, Path(policy): Path<String>, RawQuery(query): RawQuery) -> Response {
        let otherwise = match query.as_deref() {
            None | Some("" | "otherwise=503") => StatusCode::SERVICE_UNAVAILABLE,
            Some("otherwise=404") => StatusCode::NOT_FOUND,
            Some(_) => return (StatusCode::BAD_REQUEST, "the only parameter is otherwise=404\n").into_response(),
        };
        let Standing::Ready(Offer { slot, token, grade }, _) = this.standing(&policy) else {
            return (otherwise, "this node is not a ready holder\n").into_response();
        };
        let node = ("Tenure-Node", this.0.me().name.clone());
        let numbers =
            [("Tenure-Slot", slot.0.into()), ("Tenure-Token", token.0), ("Tenure-Weight", grade.weight().into())];
        ([node], numbers.map(|(name, number)| (name, number.to_string())), ()).into_response()
    }

    /// HAProxy keeps whatever an answer leaves out, so each has the whole state.
    async fn agent_check(self, mut stream: TcpStream) -> std::io::Result<()> {
        let mut policy = String::new();
        BufReader::new((&mut stream).take(2 * MAX_NAME_LENGTH as u64)).read_line(&mut policy).await?;
        // To HAProxy, maxconn:0 means no limit.
        let answer = match self.standing(policy.trim()) {
            Standing::Ready(offer, limit) => format!("up ready {}% maxconn:{limit}\n", offer.grade.weight()),
            Standing::Draining => "up drain 0% maxconn:1\n".into(),
            Standing::NoCopy => "down ready 0% maxconn:1\n".into(),
            Standing::Off => "down maint 0% maxconn:1\n".into(),
        };
        stream.write_all(answer.as_bytes()).await
    }
}

/// The oldest connection makes room, so idle ones cannot keep a balancer out.
async fn serve_each<Serving>(listener: Option<TcpListener>, serve: impl Fn(TcpStream) -> Serving)
where
    Serving: Future<Output = ()> + Send + 'static,
{
    let Some(listener) = listener else { return };
    let (mut tasks, mut oldest_first) = (JoinSet::new(), std::collections::VecDeque::new());
    loop {
        oldest_first.push_back(tasks.spawn(serve(accept(&listener).await)));
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() > CONNECTIONS_AT_ONCE {
            oldest_first.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}
