//! The tokens that open the API over TCP, by their hashes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenure_client::types::TokenInfo;
use tenure_lease::WallTime;

use super::{Fingerprint, Refusal};

pub const MAX_API_TOKENS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApiTokens {
    tokens: BTreeMap<Fingerprint, TokenInfo>,
    revocations: u64,
}

fn is_valid(token: &TokenInfo, at: WallTime) -> bool {
    token.expires_at.is_none_or(|expires_at| at < expires_at)
}

impl ApiTokens {
    pub fn get(&self, secret: &Fingerprint, at: WallTime) -> Option<&TokenInfo> {
        self.tokens.get(secret).filter(|token| is_valid(token, at))
    }

    pub fn valid(&self, at: WallTime) -> impl Iterator<Item = (&Fingerprint, &TokenInfo)> {
        self.tokens.iter().filter(move |(_, token)| is_valid(token, at))
    }

    pub fn revocations(&self) -> u64 {
        self.revocations
    }

    pub(super) fn create(&mut self, secret: &Fingerprint, token: &TokenInfo, revocations: u64) -> Result<(), Refusal> {
        if self.tokens.contains_key(secret) {
            return Ok(());
        }
        if revocations != self.revocations {
            return Err(Refusal::Outdated);
        }
        if self.valid(token.created_at).any(|(_, other)| other.name == token.name) {
            return Err(Refusal::TokenNameTaken(token.name.clone()));
        }
        if self.valid(token.created_at).count() >= MAX_API_TOKENS {
            return Err(Refusal::TooManyApiTokens(MAX_API_TOKENS));
        }
        self.tokens.retain(|_, other| is_valid(other, token.created_at));
        self.tokens.insert(secret.clone(), token.clone());
        Ok(())
    }

    pub(super) fn revoke(&mut self, secret: &Fingerprint) {
        self.revocations += u64::from(self.tokens.remove(secret).is_some());
    }
}
