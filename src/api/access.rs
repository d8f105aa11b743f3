//! The routes that let others in: tokens, and the CA.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use tenure_client::ApiToken;
use tenure_client::types::{
    ApiTokenRequest, CertificateAuthority, JoinToken, JoinTokenRequest, NewApiToken, TokenList,
};
use tenure_lease::Span;
use tenure_lease::settings::Invalid;
use utoipa_axum::routes;

use super::extract::{Body, Named, Params};
use super::{Failure, Freshness, Reply, Routes, State};
use crate::catalog::Fingerprint;
use crate::peer::tls::der;

const DEFAULT_JOIN_TOKEN_TTL: Duration = Duration::from_secs(3600);
const LONGEST_JOIN_TOKEN_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_join_token))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(get_authority))
        .routes(routes!(rotate_authority))
}

/// Make a token that lets one node join
#[utoipa::path(
    post, path = "/v1/join-tokens", request_body = Option<JoinTokenRequest>, responses((status = 200, body = JoinToken)),
)]
async fn create_join_token(api: State, Body(request): Body<JoinTokenRequest>) -> Reply<JoinToken> {
    let ttl = request.ttl.map_or(DEFAULT_JOIN_TOKEN_TTL, |ttl| ttl.0);
    if ttl.is_zero() || ttl > LONGEST_JOIN_TOKEN_TTL {
        let longest = Span(LONGEST_JOIN_TOKEN_TTL);
        return Err(Invalid::at("/ttl", format!("a join token's ttl must be above zero and at most {longest}")).into());
    }
    let (token, expires_at) = api.notary.invite(ttl).await?;
    Ok(Json(JoinToken { token, expires_at }))
}

/// Make an API token
#[utoipa::path(post, path = "/v1/tokens", request_body = ApiTokenRequest, responses((status = 200, body = NewApiToken)))]
async fn create_token(api: State, Body(request): Body<ApiTokenRequest>) -> Reply<NewApiToken> {
    let authority = der(&api.notary.identity().trust.oldest().certificate)?;
    let token = ApiToken::new(rand::random(), &authority).expose().to_owned();
    let info = api.agent.create_token(Fingerprint::of(token.as_bytes()), request).await?;
    Ok(Json(NewApiToken { token, info }))
}

/// The API's tokens
#[utoipa::path(get, path = "/v1/tokens", params(Freshness), responses((status = 200, body = TokenList)))]
async fn list_tokens(api: State, Params(Freshness { stale }): Params<Freshness>) -> Reply<TokenList> {
    Ok(Json(TokenList { tokens: api.agent.tokens(stale).await?, stale }))
}

/// End an API token
#[utoipa::path(delete, path = "/v1/tokens/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn revoke_token(api: State, Named(name): Named) -> Result<StatusCode, Failure> {
    api.agent.revoke_token(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The CA, as this node has it
#[utoipa::path(get, path = "/v1/ca", responses((status = 200, body = CertificateAuthority)))]
async fn get_authority(api: State) -> Json<CertificateAuthority> {
    Json(api.notary.describe())
}

/// Begin to replace the CA
#[utoipa::path(post, path = "/v1/ca/rotate", responses((status = 200, body = CertificateAuthority)))]
async fn rotate_authority(api: State) -> Reply<CertificateAuthority> {
    api.notary.rotate().await?;
    Ok(Json(api.notary.describe()))
}
