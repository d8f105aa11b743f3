//! An API token: a secret, and then the cluster's CA, so that it is all that a client needs to trust the server.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

const PREFIX: &str = "tenure-api1-";
const SECRET_BYTES: usize = 32;

/// No `Debug` and no `Display`, so that it cannot reach a log by accident.
#[derive(Clone)]
pub struct ApiToken {
    text: String,
    pub(crate) authority: CertificateDer<'static>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadToken {
    #[error("this is not an API token; make one with `tenure token create --role ROLE`")]
    OtherKind,
    #[error("the API token is damaged or cut short; copy all of what `tenure token create` printed")]
    Damaged,
}

impl ApiToken {
    pub fn new(secret: [u8; SECRET_BYTES], authority: &CertificateDer) -> Self {
        let text = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode([&secret, &authority[..]].concat()));
        Self { text, authority: authority.clone().into_owned() }
    }

    pub fn expose(&self) -> &str {
        &self.text
    }
}

impl FromStr for ApiToken {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        // A token is long, and terminals and mail break it over lines.
        let text: String = text.split_whitespace().collect();
        let encoded = text.strip_prefix(PREFIX).ok_or(BadToken::OtherKind)?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| BadToken::Damaged)?;
        let authority = CertificateDer::from(bytes.get(SECRET_BYTES..).ok_or(BadToken::Damaged)?.to_vec());
        RootCertStore::empty().add(authority.clone()).map_err(|_| BadToken::Damaged)?;
        Ok(Self { text, authority })
    }
}
