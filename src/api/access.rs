//! The routes that let others in: tokens, and the CA.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tenure_client::ApiToken;
use tenure_client::types::{CertificateAuthority, JoinToken, JoinTokenRequest, NewApiToken, TokenList};
use tenure_lease::Span;
use tenure_lease::settings::Invalid;

use super::problem::{Failure, json_body};
use super::{Body, Reply, Shared};
use crate::catalog::Fingerprint;
use crate::peer::tls::der;

const DEFAULT_JOIN_TOKEN_TTL: Duration = Duration::from_secs(3600);
const LONGEST_JOIN_TOKEN_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

pub async fn create_join_token(State(api): Shared, body: Body) -> Reply<JoinToken> {
    let body = body?;
    let request: JoinTokenRequest = if body.is_empty() { JoinTokenRequest::default() } else { json_body(&body)? };
    let ttl = request.ttl.map_or(DEFAULT_JOIN_TOKEN_TTL, |ttl| ttl.0);
    if ttl.is_zero() || ttl > LONGEST_JOIN_TOKEN_TTL {
        let longest = Span(LONGEST_JOIN_TOKEN_TTL);
        return Err(Invalid::at("/ttl", format!("a join token's ttl must be above zero and at most {longest}")).into());
    }
    let (token, expires_at) = api.notary.invite(ttl).await?;
    Ok(Json(JoinToken { token, expires_at }))
}

pub async fn create_token(State(api): Shared, body: Body) -> Reply<NewApiToken> {
    let request = json_body(&body?)?;
    let authority = der(&api.notary.identity().trust.oldest().certificate)?;
    let token = ApiToken::new(rand::random(), &authority).expose().to_owned();
    let info = api.agent.create_token(Fingerprint::of(token.as_bytes()), request).await?;
    Ok(Json(NewApiToken { token, info }))
}

pub async fn tokens(State(api): Shared) -> Reply<TokenList> {
    Ok(Json(TokenList { tokens: api.agent.tokens().await? }))
}

pub async fn revoke_token(State(api): Shared, Path(name): Path<String>) -> Result<StatusCode, Failure> {
    api.agent.revoke_token(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn authority(State(api): Shared) -> Json<CertificateAuthority> {
    Json(api.notary.describe())
}

pub async fn rotate_authority(State(api): Shared) -> Reply<CertificateAuthority> {
    api.notary.rotate().await?;
    Ok(Json(api.notary.describe()))
}
