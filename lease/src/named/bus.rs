//! A policy's messages, in the order of the log. Only the latest are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::memory::Past;
use super::{Named, Publication};
use crate::WallTime;

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    /// Counts a policy's messages from 1, with no gaps. It is also the cursor.
    pub id: u64,
    pub at: jiff::Timestamp,
    pub sender: String,
    #[schema(value_type = String)]
    pub body: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bus {
    kept: VecDeque<Message>,
    bytes: usize,
}

impl Bus {
    pub const KEPT: usize = 1000;
    pub const KEPT_BYTES: usize = 1 << 20;

    pub fn last_id(&self) -> u64 {
        self.kept.back().map_or(0, |message| message.id)
    }

    pub fn queued(&self) -> usize {
        self.kept.len()
    }

    /// Of the bodies that are kept.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The messages after `cursor`, or all that are kept. If some are gone, the id of the oldest that is not.
    pub fn after(&self, cursor: Option<u64>) -> Result<impl Iterator<Item = &Message>, u64> {
        let dropped = self.last_id() - self.kept.len() as u64;
        let skipped = cursor.unwrap_or(dropped).checked_sub(dropped).ok_or(dropped + 1)?;
        Ok(self.kept.iter().skip(skipped as usize))
    }

    fn push(&mut self, message: Message) {
        self.bytes += message.body.len();
        self.kept.push_back(message);
        while self.kept.len() > Self::KEPT || self.bytes > Self::KEPT_BYTES {
            self.bytes -= self.kept.pop_front().map_or(0, |oldest| oldest.body.len());
        }
    }
}

impl Named {
    /// Returns the message's id.
    pub(crate) fn publish(&mut self, Publication { ticket, sender, body }: &Publication, at: WallTime) -> u64 {
        if let Some(Past::Published(id)) = self.memory.recall(*ticket) {
            return id;
        }
        let id = self.bus.last_id() + 1;
        self.bus.push(Message { id, at, sender: sender.clone(), body: body.clone() });
        self.memory.keep(*ticket, Past::Published(id));
        id
    }
}
