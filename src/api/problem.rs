//! Every error as an RFC 9457 problem document.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tenure_client::types::{Problem, Role, TokenInfo};
use tenure_lease::settings::{Invalid, MAX_POLICY_BYTES};

use crate::agent::AdminError;

const BUSY: &str = "busy";

pub struct Failure {
    status: StatusCode,
    code: &'static str,
    detail: String,
    pointer: Option<String>,
}

impl Failure {
    fn new(status: StatusCode, code: &'static str, detail: String) -> Self {
        Self { status, code, detail, pointer: None }
    }

    pub fn unauthorized(cause: &str) -> Self {
        let detail = format!("{cause}; make one with `tenure token create --role ROLE`");
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    pub fn forbidden(TokenInfo { name, role, .. }: &TokenInfo, needed: Role) -> Self {
        Self::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            format!("this needs the role {needed}, and token {name} has {role}"),
        )
    }

    pub fn busy(limit: usize, what: &str) -> Self {
        let detail = format!("this node already serves {limit} such {what}; try again, or ask another node");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, BUSY, detail)
    }

    pub fn is_busy(&self) -> bool {
        self.code == BUSY
    }

    pub fn timed_out(limit: Duration) -> Self {
        let detail = format!("the request took over {limit:?} to arrive or to be answered; it may have taken effect");
        Self::new(StatusCode::REQUEST_TIMEOUT, "timed_out", detail)
    }

    pub fn bad_request(detail: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", detail)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let problem = Problem {
            kind: format!("urn:tenure:{}", self.code),
            title: self.status.canonical_reason().unwrap_or_default().to_owned(),
            status: self.status.as_u16(),
            detail: self.detail,
            pointer: self.pointer,
        };
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid { pointer, message }: Invalid) -> Self {
        Self { pointer: Some(pointer), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid", message) }
    }
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        let (status, code) = match error {
            AdminError::Invalid(invalid) => return invalid.into(),
            AdminError::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            AdminError::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            AdminError::PreconditionFailed(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
            AdminError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            AdminError::CursorTooOld(_) => (StatusCode::GONE, "cursor_too_old"),
            AdminError::MessagesGone { .. } => (StatusCode::GONE, "cursor_too_old"),
            AdminError::StillWaiting(_) => (StatusCode::CONFLICT, "held"),
            AdminError::Lease(refusal) => super::leases::status_and_code(refusal),
            AdminError::NoQuorum(_) => (StatusCode::SERVICE_UNAVAILABLE, "no_quorum"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let other = |error| Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", format!("{error:#}"));
        error.downcast::<AdminError>().map_or_else(other, Self::from)
    }
}

impl From<BytesRejection> for Failure {
    fn from(rejection: BytesRejection) -> Self {
        if rejection.status() != StatusCode::PAYLOAD_TOO_LARGE {
            return Self::bad_request(rejection.body_text());
        }
        Self::new(rejection.status(), "too_large", format!("a request may have {} KiB", MAX_POLICY_BYTES / 1024))
    }
}

pub async fn no_such_path(uri: Uri) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "not_found", format!("the API has no {}", uri.path()))
}

pub async fn no_such_method(method: Method, uri: Uri) -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", format!("{} does not take {method}", uri.path()))
}
