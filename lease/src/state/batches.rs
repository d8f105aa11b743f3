//! Applying what applications ask for: whether the policy allows it, and what goes in the audit log.

use std::sync::Arc;

use super::PolicyState;
use crate::audit::{Action, Details};
use crate::named::{Batch, Done, Granting, Named, Op, Refusal, Reply};
use crate::{EntryId, WallTime};

impl PolicyState {
    pub fn named(&self) -> &Named {
        &self.named
    }

    /// One reply for each operation.
    pub fn apply_batch(&mut self, entry: EntryId, at: WallTime, batch: &Batch) -> Vec<Reply> {
        let named = Arc::make_mut(&mut self.named);
        named.batches += 1;
        let Some(config) = &self.config else { return vec![Err(Refusal::NoSettings); batch.ops.len()] };
        let (index, timing) = (entry.index, config.timing());
        let mut granting = Granting { index, at, clocks: batch.clocks, timing, last_token: &mut self.last_token };
        let apply = |op: &Op| {
            match op {
                Op::Acquire(..) | Op::Renew(..) | Op::Publish(_) if self.deleting => return Err(Refusal::Deleting),
                Op::Publish(message) => return Ok(Done::Published(named.publish(message, at))),
                _ if config.settings.has_workload() => return Err(Refusal::HasWorkload),
                Op::Acquire(..) if self.embargoed => return Err(Refusal::Embargoed),
                Op::Acquire(key, acquire) => return named.acquire(key, acquire, &mut granting),
                Op::Renew(key, token) => return named.renew(key, *token, &granting),
                Op::Release(key, which) => named.release(key, *which, index),
                Op::Expire(key, ticket, after) => named.expire(key, *ticket, *after, index),
                Op::Break(key, tokens, actor) => {
                    for &token in tokens {
                        let Some(holder) = named.break_lease(key, token) else { continue };
                        let message = Some(format!("lease {key}, held by {holder}"));
                        let details = Details { token: Some(token), message, ..Details::default() };
                        self.events.record(&config.settings.name, at, Action::LeaseBroken, Some(actor), details);
                    }
                }
            }
            Ok(Done::Noted)
        };
        batch.ops.iter().map(apply).collect()
    }
}
