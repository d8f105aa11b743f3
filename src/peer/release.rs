//! Which Tenure a node runs, and whether that will do for the cluster.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use tenure_migrations::Format;

/// The default describes the release that did not say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    pub version: Option<Arc<str>>,
    pub newest_format: Format,
    /// As it is on the node's disk.
    pub store_format: Format,
    /// The cluster is in a format that the node does not know. Whoever hears the node judges that.
    #[serde(skip)]
    pub is_too_old: bool,
}

impl Release {
    pub fn this(store_format: Format) -> Self {
        static VERSION: LazyLock<Arc<str>> = LazyLock::new(|| env!("CARGO_PKG_VERSION").into());
        Self { version: Some(VERSION.clone()), newest_format: Format::NEWEST, store_format, is_too_old: false }
    }
}
