//! The OpenAPI document. The routes describe themselves; this adds what is true of them all.

use axum::http::Method;
use serde_json::{Value, json};
use tenure_client::types::Problem;
use utoipa::OpenApi;

use super::roles::role_needed;

#[derive(OpenApi)]
#[openapi(
    info(title = "Tenure", description = "Every agent serves this on agent.sock and, with a token, over TLS."),
    components(schemas(Problem, tenure_lease::Slot, tenure_lease::Token))
)]
pub struct Frame;

/// What a route may answer although it does not list it.
const PROBLEMS: [(u16, &str); 9] = [
    (400, "`invalid`: the request cannot be read"),
    (401, "`unauthorized`: the token is missing or not valid"),
    (403, "`forbidden`: the token's role is too weak"),
    (404, "`not_found`"),
    (408, "`timed_out`: it may have taken effect"),
    (409, "`conflict`: it cannot be met as things are"),
    (413, "`too_large`"),
    (422, "`invalid`: `pointer` names what is at fault"),
    (503, "`no_quorum`, `unavailable`, or `busy`: nothing was done, so try again after `Retry-After`"),
];

fn members(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}

pub fn finish(routes: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    document["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
    for (path, item) in members(&mut document["paths"]) {
        for (method, operation) in members(item) {
            let method = method.to_uppercase().parse::<Method>().unwrap_or_default();
            if let Some(role) = role_needed(&method, path) {
                operation["security"] = json!([{ "token": [role] }]);
                for (status, description) in PROBLEMS {
                    let response = &mut operation["responses"][status.to_string()];
                    *response =
                        if response.is_null() { json!({ "description": description }) } else { response.take() };
                }
            }
            for (_, response) in members(&mut operation["responses"]).filter(|(status, _)| status.as_str() >= "400") {
                let problem = json!({ "schema": { "$ref": "#/components/schemas/Problem" } });
                response["content"] = json!({ "application/problem+json": problem });
            }
        }
    }
    // A request may have no unknown member, while a policy has many beside its settings.
    let schemas = &mut document["components"]["schemas"];
    let mut settings = schemas["Settings"].clone();
    settings["additionalProperties"] = true.into();
    schemas["Policy"]["allOf"][0] = settings;
    for notice in schemas["Notice"]["oneOf"].as_array_mut().into_iter().flatten() {
        let data = &mut notice["properties"]["data"];
        *data = json!({ "type": "string", "contentMediaType": "application/json", "contentSchema": data.take() });
    }
    widen_unsigned(&mut document);
    document
}

/// utoipa calls a `u64` an `int64` that is not negative, which leaves half of them out.
fn widen_unsigned(value: &mut Value) {
    if value["format"] == "int64" && value["minimum"].is_number() {
        value["format"] = "uint64".into();
    }
    match value {
        Value::Object(members) => members.values_mut().for_each(widen_unsigned),
        Value::Array(items) => items.iter_mut().for_each(widen_unsigned),
        _ => {}
    }
}
