//! What a placement's records mean at a given moment. No I/O and no clock, so a simulator can use the same rules.
//!
//! Each record has one writer, and neither writer ever waits for the other. They can still cross:
//!
//! 1. The agent sees that `term_at` has not come, and is held up before it writes a later deadline.
//! 2. At `term_at` the watchdog reads the old deadline and sends SIGTERM.
//! 3. The agent's write lands.
//!
//! So the watchdog notes the expiry in its [`Status`], which no later deadline overrides, and the agent reads
//! the clock again after it has written.

use serde::{Deserialize, Serialize};
use tenure_lease::{Deadline, Moment, Slot, Token};

/// Which holding a placement is armed for, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Armed {
    pub slot: Slot,
    pub token: Token,
    pub deadline: Deadline,
}

/// What the agent says. The default allows nothing, and stands in for a record that is missing or undecodable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub armed: Option<Armed>,
    /// This token and all below it have ended.
    pub ended: Option<Token>,
}

/// What the watchdog has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The last token that it opened the gate for.
    pub opened: Option<Token>,
    pub expired: Option<Expiry>,
    /// A watchdog outlives upgrades, and one that does not say this would spare an adopted container.
    #[serde(default)]
    pub guards_annex: bool,
}

/// The watchdog has ended `token` and all below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub token: Token,
    pub kill_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The gate may be open for this holding, until its `term_at`.
    Run(Armed),
    /// The holding is over, and its copy has until `kill_at` to stop by itself.
    Terminate(Expiry),
    /// The gate must be closed, and empty.
    Kill,
}

/// Read the clock *before* the record when about to stop a copy, and *after* it when about to start one.
pub fn judge(record: &Record, status: &Status, now: Moment) -> Verdict {
    let Some(holding) = record.armed.filter(|holding| Some(holding.token) > record.ended) else {
        return Verdict::Kill;
    };
    let Armed { token, deadline, .. } = holding;
    let kill_at = match status.expired.filter(|expiry| expiry.token >= token) {
        None if now < deadline.first_signal_at() => return Verdict::Run(holding),
        None => deadline.kill_at,
        Some(expiry) => deadline.kill_at.min(expiry.kill_at),
    };
    // Behind a gate that never opened for this token, anything that runs is a stray and has earned no grace.
    if now < kill_at && status.opened == Some(token) {
        Verdict::Terminate(Expiry { token, kill_at })
    } else {
        Verdict::Kill
    }
}

impl Status {
    /// The status once the watchdog has acted on `verdict`.
    #[must_use]
    pub fn after(self, verdict: Verdict, now: Moment) -> Self {
        match verdict {
            Verdict::Run(holding) => Self { opened: Some(holding.token), guards_annex: true, ..self },
            Verdict::Terminate(expiry) => Self { expired: Some(expiry), ..self },
            Verdict::Kill => {
                let stands = |expiry: &Expiry| Some(expiry.token) >= self.opened && expiry.kill_at <= now;
                let new = self.opened.map(|token| Expiry { token, kill_at: now });
                Self { expired: self.expired.filter(stands).or(new), ..self }
            }
        }
    }
}

impl Record {
    /// The record that arms `holding`, or moves its deadline. `None` if its token has ended or been overtaken.
    pub fn arming(self, holding: Armed, status: &Status, now: Moment) -> Option<Self> {
        let token = Some(holding.token);
        let newest = self.armed.map(|armed| armed.token).max(status.opened);
        let allowed = match judge(&self, status, now) {
            Verdict::Run(running) if running.token == holding.token => true,
            _ => token > newest && token > self.ended && token > status.expired.map(|expiry| expiry.token),
        };
        allowed.then_some(Self { armed: Some(holding), ..self })
    }

    /// The record in which `token` has ended. So has whatever was armed, because its gate closes too.
    #[must_use]
    pub fn ending(self, token: Token) -> Self {
        Self { armed: None, ended: self.ended.max(Some(token)).max(self.armed.map(|armed| armed.token)) }
    }
}
