//! A bound on what a node does *because* answers are late.
//!
//! Without one, a short overload of a thousand groups never ends:
//!
//! 1. Answers come late, so every group asks again, by every route, and some hold elections.
//! 2. That is several times the usual work, so answers come later still.
//! 3. Leases run out, and starting the copies anew is yet more work.
//!
//! A few groups never use their allowance up, so they retry as quickly as ever.

use std::time::Duration;

use crate::Moment;

/// So much can be saved up.
const BURST: Duration = Duration::from_secs(1);
/// Beyond this many groups, the rates grow with their number.
const GROUPS_AT_BASE_RATE: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// Sending a renewal again, to every voter.
    Renewal,
    /// The same for any other question.
    Question,
    /// Giving up on a Raft call, which is then repeated.
    Resend,
    Campaign,
    /// Moving leadership to a holder.
    Transfer,
}

impl Effort {
    fn per_second(self) -> u32 {
        match self {
            Self::Renewal | Self::Question => 100,
            Self::Resend | Self::Campaign => 300,
            Self::Transfer => 50,
        }
    }
}

#[derive(Debug, Default)]
pub struct Allowance {
    spent_until: [Moment; Effort::Transfer as usize + 1],
}

impl Allowance {
    /// False if the effort has to wait.
    pub fn spend(&mut self, effort: Effort, groups: u32, now: Moment) -> bool {
        let cost = Duration::from_secs(1) / effort.per_second() * GROUPS_AT_BASE_RATE / groups.max(GROUPS_AT_BASE_RATE);
        let spent_until = &mut self.spent_until[effort as usize];
        let is_allowed = spent_until.since(now) < BURST;
        if is_allowed {
            *spent_until = now.max(*spent_until) + cost;
        }
        is_allowed
    }
}
