//! One look at one placement. Every look reads the records afresh, so a watchdog that was stopped or restarted
//! acts on what is true now.

use std::io;
use std::time::Duration;

use tenure_lease::{Moment, Token};

use crate::log::Log;
use crate::rules::{Record, Status, Verdict, judge};
use crate::wake::Waker;
use crate::{Cgroup, Found, Gate, Placement, format, now};

const FIRST_RETRY: Duration = Duration::from_millis(1);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum Stop<'a> {
    /// SIGTERM to the main process.
    Terminate(&'a Placement),
    /// Close the door, and SIGKILL to everything.
    Kill(&'a Placement),
}

/// How the watchdog stops a copy. A kill is repeated until it finds nothing.
pub type Killer = fn(&Gate, Stop<'_>) -> io::Result<Found>;

/// The real [`Killer`].
pub fn enforce(gate: &Gate, stop: Stop<'_>) -> io::Result<Found> {
    match stop {
        Stop::Terminate(placement) => placement.terminate(gate).map(|()| Found::Processes),
        Stop::Kill(placement) => {
            let was_open = gate.cgroup().map_or(Ok(false), Cgroup::close_door);
            let found = gate.kill();
            // Not every time: the agent needs the directory for a moment, to create a standby.
            if was_open? {
                placement.remove_lease_dir()?;
            }
            found
        }
    }
}

pub(super) struct Tools<'a> {
    pub killer: Killer,
    pub waker: Waker,
    pub log: &'a Log,
    pub has_agent_left: bool,
    pub is_leaving: bool,
}

pub(super) enum Next {
    At(Moment),
    OnNews,
    Never,
}

pub(super) struct Ward {
    placement: Placement,
    /// Remembered, so that a copy can be killed after its files are gone.
    gate: Option<Gate>,
    pub due: Option<Moment>,
    /// The `kill_at` that was last read. Until then, a read that fails is only tried again.
    spared_until: Option<Moment>,
    retry: Duration,
    /// Nothing can enter a closed process tree, and searching for one is slow.
    tree_is_empty: bool,
    last_said: String,
}

impl Ward {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            gate: None,
            due: None,
            spared_until: None,
            retry: FIRST_RETRY,
            tree_is_empty: false,
            last_said: String::new(),
        }
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.gate.as_ref()?.cgroup()
    }

    pub fn look(&mut self, tools: &mut Tools) -> Next {
        let moment = now();
        let record = self.placement.load_record();
        let is_gone = tools.is_leaving || record.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let gate = match self.placement.gate().or_else(|error| self.gate.clone().ok_or(error)) {
            Ok(Gate::Cgroup(found)) => {
                let found = found.or_annex_of(self.cgroup());
                self.gate.insert(Gate::Cgroup(found)).clone()
            }
            Ok(gate) => self.gate.insert(gate).clone(),
            Err(_) if is_gone => return Next::Never,
            Err(error) => {
                self.say(tools, format!("cannot guard it: {error}"));
                return Next::OnNews;
            }
        };
        let status = self.placement.status();
        let is_void = is_gone || record.as_ref().is_err_and(format::is_void);
        if let Some(error) = record.as_ref().err().or(status.as_ref().err())
            && !is_void
            && self.spared_until.is_some_and(|kill_at| moment < kill_at)
        {
            self.say(tools, format!("keeping the last deadline that was read: {error}"));
            return self.try_again(self.spared_until);
        }
        let verdict = match (&record, &status) {
            (Ok(record), Ok(status)) if !is_gone => judge(record, status, moment),
            _ => Verdict::Kill,
        };
        self.spared_until = match verdict {
            Verdict::Run(holding) => Some(holding.deadline.kill_at),
            Verdict::Terminate(expiry) => Some(expiry.kill_at),
            Verdict::Kill => None,
        };
        // Only a kill goes on without the status, and an empty one gives it nothing to write.
        let status = status.unwrap_or_default();
        let (done, latest) = match verdict {
            Verdict::Run(holding) => {
                let until = holding.deadline.first_signal_at();
                (self.admit(tools, &gate, &status, holding.token), Some(until))
            }
            Verdict::Terminate(expiry) => (self.terminate(tools, &gate, &status, expiry.token), Some(expiry.kill_at)),
            Verdict::Kill => (self.empty(tools, &gate, &record), None),
        };
        // An opening is noted only once it has happened, because the agent takes the note as its answer.
        let is_final = matches!(done, Ok(true)) || !matches!(verdict, Verdict::Run(_));
        let after = status.after(verdict, moment);
        let noted = if is_final && !is_gone && after != status { self.placement.write_status(&after) } else { Ok(()) };
        match noted.and(done) {
            Ok(true) if verdict == Verdict::Kill && (is_gone || tools.has_agent_left) => {
                return self.leave(tools, &gate, is_gone);
            }
            Ok(true) => {
                self.retry = FIRST_RETRY;
                return latest.map_or(Next::OnNews, Next::At);
            }
            Ok(false) => {}
            Err(error) => self.say(tools, error.to_string()),
        }
        self.try_again(latest)
    }

    fn try_again(&mut self, latest: Option<Moment>) -> Next {
        let again = now() + self.retry;
        self.retry = SLOWEST_RETRY.min(self.retry * 2);
        Next::At(latest.map_or(again, |latest| latest.min(again)))
    }

    // These three return whether they have finished.

    fn admit(&mut self, tools: &mut Tools, gate: &Gate, status: &Status, token: Token) -> io::Result<bool> {
        self.tree_is_empty = false;
        if status.opened == Some(token) {
            return Ok(true);
        }
        // What an earlier token left behind must not live on under this one.
        if gate.is_occupied()? {
            return (tools.killer)(gate, Stop::Kill(&self.placement)).map(|_| false);
        }
        tools.waker.listen(self.placement.id, &[])?;
        gate.cgroup().map_or(Ok(()), Cgroup::open_door)?;
        self.say(tools, format!("opened for token {token}"));
        Ok(true)
    }

    fn terminate(&mut self, tools: &Tools, gate: &Gate, status: &Status, token: Token) -> io::Result<bool> {
        if status.expired.is_none_or(|expiry| expiry.token < token) {
            (tools.killer)(gate, Stop::Terminate(&self.placement))?;
            self.say(tools, format!("token {token} has ended"));
        }
        Ok(true)
    }

    fn empty(&mut self, tools: &mut Tools, gate: &Gate, record: &io::Result<Record>) -> io::Result<bool> {
        if self.tree_is_empty {
            return Ok(true);
        }
        if (tools.killer)(gate, Stop::Kill(&self.placement))? == Found::Processes {
            let why = record.as_ref().map_or_else(ToString::to_string, |_| "it has no live token".into());
            self.say(tools, format!("killing what runs there: {why}"));
            return Ok(false);
        }
        let Some(cgroup) = gate.cgroup() else {
            self.tree_is_empty = true;
            return Ok(true);
        };
        // A process can be moved into a closed cgroup. One that came before we listened made no news.
        let listened_to = cgroup.dirs()?;
        tools.waker.listen(self.placement.id, &listened_to)?;
        Ok(cgroup.dirs()? == listened_to && !gate.is_occupied()?)
    }

    fn leave(&mut self, tools: &mut Tools, gate: &Gate, is_gone: bool) -> Next {
        let removed = if is_gone {
            // The files are their remover's business: the agent may already be making them anew.
            self.placement.remove_lease_dir().and_then(|()| gate.cgroup().map_or(Ok(()), Cgroup::remove))
        } else if self.placement.verdict().ok() == Some(Verdict::Kill) {
            self.say(tools, "dropping it: its agent has not come back".into());
            self.placement.remove(gate)
        } else {
            return self.try_again(None);
        };
        if let Err(error) = tools.waker.listen(self.placement.id, &[]).and(removed) {
            self.say(tools, error.to_string());
        }
        Next::Never
    }

    fn say(&mut self, tools: &Tools, line: String) {
        if line != self.last_said {
            tools.log.say(format_args!("{}: {line}", self.placement.id));
            self.last_said = line;
        }
    }
}
