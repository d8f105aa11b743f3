//! The API over TLS, for callers with a token. The token is checked on every request, before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderValue, Request, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tenure_client::types::TokenInfo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::problem::Failure;
use super::roles::role_needed;
use super::shedding::{Class, Connections};
use super::{Api, Caller};
use crate::agent::Agent;
use crate::catalog::Fingerprint;

const LARGEST_HEAD: usize = 16 * 1024;
/// Also how long a connection may idle.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// After this it is closed between two requests. It bounds what a caller that stops reading can hold.
const LONGEST_CONNECTION: Duration = Duration::from_secs(300);
const LINGER: Duration = Duration::from_secs(2);

pub struct RemoteApi {
    agent: Arc<Agent>,
    router: TowerToHyperService<Router>,
    connections: Connections,
}

impl RemoteApi {
    pub fn new(api: Api) -> Self {
        let connections = Connections::default();
        Self { agent: api.agent.clone(), router: TowerToHyperService::new(api.router()), connections }
    }

    /// `stranger` is dropped once the caller has shown a token.
    pub async fn serve(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        stranger: impl Send,
    ) -> anyhow::Result<()> {
        let place = Mutex::new(Err(stranger));
        let admit = |request: &Request<Incoming>| {
            let token = self.authenticate(request)?;
            let (method, path) = (request.method(), request.uri().path());
            // A token that may take no lease cannot use up the places of those that do.
            let is_allowed = role_needed(method, path).is_some_and(|needed| token.role >= needed);
            let class = if is_allowed { Class::of(method, path) } else { Class::Ordinary };
            let mut place = place.lock();
            if !matches!(*place, Ok((held, _)) if held == class) {
                *place = Ok((class, self.connections.enter(class)?));
            }
            Ok(token)
        };
        let service = service_fn(|request| self.answer(admit(&request), request));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(LARGEST_HEAD);
        let serving = async {
            let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            if let Ok(ended) = timeout(LONGEST_CONNECTION, &mut connection).await {
                return Ok(ended?);
            }
            connection.as_mut().graceful_shutdown();
            Ok(timeout(2 * ANSWER_WITHIN, connection).await??)
        };
        let ended = serving.await;
        // Closing with a refused body unread would reset the connection, and the caller might never see why.
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        ended
    }

    /// Hashes are compared, so the time that this takes says nothing of any token.
    fn authenticate(&self, request: &Request<Incoming>) -> Result<TokenInfo, Failure> {
        let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let (_, token) = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| Failure::unauthorized("the request has no `Authorization: Bearer` token"))?;
        let known = self.agent.check_token(&Fingerprint::of(token.trim().as_bytes()));
        known.ok_or_else(|| Failure::unauthorized("the token is unknown to this node, expired or revoked"))
    }

    async fn answer(&self, token: Result<TokenInfo, Failure>, mut request: Request<Incoming>) -> Result<Response, !> {
        let Some(needed) = role_needed(request.method(), request.uri().path()) else {
            return self.router.call(request).await;
        };
        let token = match token {
            Ok(token) => token,
            // Hanging up would only bring another handshake, which costs far more than this answer.
            Err(failure) if failure.is_busy() => return Ok(failure.into_response()),
            Err(failure) => {
                return Ok(([(header::CONNECTION, HeaderValue::from_static("close"))], failure).into_response());
            }
        };
        if token.role < needed {
            return Ok(Failure::forbidden(&token, needed).into_response());
        }
        request.extensions_mut().insert(ConnectInfo(Caller(format!("token {}", token.name))));
        let answer = timeout(ANSWER_WITHIN, self.router.call(request)).await;
        answer.unwrap_or_else(|_| Ok(Failure::timed_out(ANSWER_WITHIN).into_response()))
    }
}
