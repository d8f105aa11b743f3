//! Reading a request's parts, with a problem document for whatever is wrong with them.

use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::{IF_MATCH, IF_NONE_MATCH};
use axum::http::request::Parts;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use tenure_lease::operation::MAX_NOTE_LENGTH;
use tenure_lease::settings::Invalid;
use tenure_lease::{GroupId, Revision};

use super::problem::Failure;
use super::{Caller, Shared};
use crate::agent::Precondition;

/// The variable parts of the path.
pub struct Named<T = String>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Named<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(named)| Self(named)).map_err(|rejection| Failure::bad_request(rejection.body_text()))
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(params)| Self(params)).map_err(|rejection| Failure::bad_request(rejection.body_text()))
    }
}

/// A JSON object. An empty body counts as one with no members.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let bytes = Bytes::from_request(request, state).await?;
        let value: serde_json::Value = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
            .map_err(|error| Failure::bad_request(format!("the body is not JSON: {error}")))?;
        if !value.is_object() {
            return Err(Failure::bad_request("the body must be a JSON object".into()));
        }
        Ok(Self(from_value(value)?))
    }
}

/// Who is asking, as the audit events will say.
pub struct Actor(pub String);

impl FromRequestParts<Shared> for Actor {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, api: &Shared) -> Result<Self, Self::Rejection> {
        let ConnectInfo(Caller(caller)) = parts.extensions.get().expect("both listeners say who calls");
        Ok(Self(format!("{caller} on {}", api.agent.me())))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let header = |name| parts.headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let tagged = |tag: &str| {
            let (group, revision) = tag.trim_matches('"').split_once('-')?;
            Some(Self::At(GroupId(group.parse().ok()?), Revision(revision.parse().ok()?)))
        };
        let precondition = match (header(IF_MATCH), header(IF_NONE_MATCH)) {
            (None, None) => Some(Self::None),
            (None, Some("*")) => Some(Self::Absent),
            (Some("*"), None) => Some(Self::Present),
            (Some(tag), None) => tagged(tag),
            _ => None,
        };
        let why = "give either `If-Match` with * or one ETag of this policy, or `If-None-Match: *`";
        precondition.ok_or_else(|| Failure::bad_request(why.into()))
    }
}

pub fn checked_note(note: Option<String>) -> Result<Option<String>, Invalid> {
    match note.as_deref().map(str::trim) {
        None | Some("") => Ok(None),
        Some(note) if note.chars().count() <= MAX_NOTE_LENGTH => Ok(Some(note.to_owned())),
        Some(_) => Err(Invalid::at("/note", format!("a note may have {MAX_NOTE_LENGTH} characters"))),
    }
}

pub fn checked_limit(limit: Option<usize>) -> Result<(), Failure> {
    if limit == Some(0) { Err(Failure::bad_request("the limit must be at least 1".into())) } else { Ok(()) }
}

/// Like `serde_json::from_value`, with a pointer to what is wrong.
pub fn from_value<T: DeserializeOwned>(value: serde_json::Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => format!("/{index}"),
            other => format!("/{}", other.to_string().replace('~', "~0").replace('/', "~1")),
        };
        let pointer: String = error.path().iter().map(step).collect();
        // serde quotes the offending value, and one under `env` or `registry` may be a secret.
        let is_under = |name| error.path().iter().any(|segment| matches!(segment, Segment::Map { key } if key == name));
        let message = match () {
            () if is_under("env") => "env maps names to strings".to_owned(),
            () if is_under("registry") => "a login is a username, and a password or a password file".to_owned(),
            () => error.inner().to_string(),
        };
        Invalid::at(pointer, message)
    })
}
