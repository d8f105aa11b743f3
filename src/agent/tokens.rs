//! Making, listing, revoking and checking the API's tokens.

use tenure_client::types::{ApiTokenRequest, TokenInfo};
use tenure_lease::settings::{Invalid, check_name, did_you_mean};

use super::{AdminError, Agent};
use crate::catalog::{Command, Fingerprint};

impl Agent {
    pub async fn create_token(&self, secret: Fingerprint, request: ApiTokenRequest) -> Result<TokenInfo, AdminError> {
        let ApiTokenRequest { role, name, ttl } = request;
        let name = name.unwrap_or_else(|| format!("{role}-{:.8}", secret.to_string()));
        check_name(&name).map_err(|message| Invalid::at("/name", message))?;
        let created_at = self.node.presence.wall();
        let expires_at = ttl.map(|ttl| {
            let expires_at = created_at.checked_add(ttl.0).ok().filter(|&at| at > created_at);
            expires_at
                .ok_or_else(|| Invalid::at("/ttl", format!("a token cannot last {ttl}; leave the ttl out for no end")))
        });
        let token = TokenInfo { name, role, created_at, expires_at: expires_at.transpose()? };
        self.refresh_catalog().await?;
        let revocations_seen = self.read_catalog(|catalog| catalog.api_tokens().revocations());
        self.record(Command::CreateApiToken { secret, token: token.clone(), revocations_seen }).await?;
        Ok(token)
    }

    async fn valid_tokens(&self, stale: bool) -> Result<Vec<(Fingerprint, TokenInfo)>, AdminError> {
        self.refresh_catalog_unless(stale).await?;
        let now = self.node.presence.wall();
        Ok(self.read_catalog(|catalog| {
            catalog.api_tokens().valid(now).map(|(secret, token)| (secret.clone(), token.clone())).collect()
        }))
    }

    pub async fn tokens(&self, stale: bool) -> Result<Vec<TokenInfo>, AdminError> {
        let mut tokens: Vec<_> = self.valid_tokens(stale).await?.into_iter().map(|(_, token)| token).collect();
        tokens.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tokens)
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), AdminError> {
        let tokens = self.valid_tokens(false).await?;
        let Some((secret, _)) = tokens.iter().find(|(_, token)| token.name == name) else {
            let hint = did_you_mean(name, tokens.iter().map(|(_, token)| token.name.as_str()));
            return Err(AdminError::NotFound(format!("there is no token named {name:?}{hint}")));
        };
        self.record(Command::RevokeApiToken { secret: secret.clone() }).await
    }

    /// From this node's own catalog, so that a stranger costs no other node anything, and no quorum is needed.
    pub fn check_token(&self, secret: &Fingerprint) -> Option<TokenInfo> {
        let now = self.node.presence.wall();
        self.read_catalog(|catalog| catalog.api_tokens().get(secret, now).cloned())
    }
}
