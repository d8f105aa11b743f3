//! Settings as a policy file, with only what differs from the defaults.

use serde_json::{Value, json};
use tenure_lease::settings::{Container, Settings};

use super::snake_case;

/// `usual` has no keys for `env` and `labels`, whose own keys are the user's and stay as they are.
fn differences(value: &Value, usual: &Value) -> Value {
    let (Some(fields), Some(known)) = (value.as_object(), usual.as_object().filter(|known| !known.is_empty())) else {
        return value.clone();
    };
    let own = fields.iter().filter(|(key, value)| known.get(*key) != Some(value));
    own.map(|(key, value)| (snake_case(key), differences(value, &usual[key]))).collect()
}

pub fn to_toml(settings: &Settings) -> anyhow::Result<String> {
    let usual = Settings { container: Some(Container::default()), ..Settings::named("") };
    Ok(toml::to_string(&differences(&json!(settings), &json!(usual)))?)
}
