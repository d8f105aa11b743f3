//! Which format the cluster is in.

use tenure_migrations::Format;

use super::{AdminError, Agent};

impl Agent {
    /// Whether this node may write and send what the previous release cannot read. It never turns false again.
    pub fn is_finalized(&self) -> bool {
        self.read_catalog(|catalog| catalog.format()) >= Format::MODES
    }

    /// `what` is the subject of the error's sentence, such as "adopting a container".
    pub fn require_finalized(&self, what: &str) -> Result<(), AdminError> {
        if self.is_finalized() {
            return Ok(());
        }
        Err(AdminError::Conflict(format!(
            "{what} needs format {}, and the cluster's upgrade is not finalized; \
             upgrade every node, then run `tenure upgrade finalize`",
            Format::MODES
        )))
    }
}
