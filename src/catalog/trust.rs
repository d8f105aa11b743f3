//! Which certificate authorities the cluster trusts. Nothing here is secret.
//!
//! Nodes learn of a rotation at different times, and some only long after. So each new CA is also certified by the
//! one that it replaces, and nodes show these bridges: whoever still trusts an old CA can verify a new certificate.
//! It does not work the other way, so an old CA's certificates are worthless once the rotation is over.

use serde::{Deserialize, Serialize};

/// rustls follows a chain through at most six.
const BRIDGES_KEPT: usize = 5;

/// Counts the cluster's CAs, from 0.
pub type Generation = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub generation: Generation,
    /// PEM.
    pub certificate: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// Rises by one with each change.
    pub version: u64,
    pub current: Authority,
    /// Trusted until the nodes have left it behind.
    pub previous: Option<Authority>,
    /// PEM, newest first.
    pub bridges: Vec<String>,
}

impl Trust {
    pub fn first(certificate: String) -> Self {
        Self { version: 0, current: Authority { generation: 0, certificate }, previous: None, bridges: Vec::new() }
    }

    pub fn authorities(&self) -> impl Iterator<Item = &Authority> {
        std::iter::once(&self.current).chain(&self.previous)
    }

    /// Every node's certificate leads to this one.
    pub fn oldest(&self) -> &Authority {
        self.previous.as_ref().unwrap_or(&self.current)
    }

    /// `bridge` is signed by the oldest CA. So a rotation whose key was lost with its node can be begun again.
    /// The abandoned CA's bridge stays, because nodes may already have its certificates.
    #[must_use]
    pub fn rotated(&self, certificate: String, bridge: String) -> Self {
        Self {
            version: self.version + 1,
            current: Authority { generation: self.current.generation + 1, certificate },
            previous: Some(self.oldest().clone()),
            bridges: std::iter::once(bridge).chain(self.bridges.iter().cloned()).take(BRIDGES_KEPT).collect(),
        }
    }

    #[must_use]
    pub fn settled(&self) -> Self {
        Self { version: self.version + 1, previous: None, ..self.clone() }
    }
}
