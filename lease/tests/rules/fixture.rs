//! A policy with a log that is only ever appended to, and nodes named by one letter.

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use tenure_lease::audit::{Action, EndReason};
use tenure_lease::settings::{Process, Settings};
use tenure_lease::*;

pub const T: Duration = Duration::from_secs(5);
pub const SLOT: Slot = Slot(0);

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default() }
}

pub fn node(name: char) -> NodeRef {
    NodeRef { id: NodeId(name as u64), name: name.into() }
}

pub fn stamp(incarnation: u64, sequence: u64) -> Stamp {
    Stamp { incarnation: Incarnation(incarnation), sequence }
}

pub fn at(millis: u64) -> Moment {
    Moment::after_boot(Duration::from_millis(millis))
}

pub fn settings(candidates: &str, program: &str) -> Settings {
    Settings {
        candidates: candidates.chars().map(String::from).collect(),
        process: Some(Process { command: vec![program.into()], ..Process::default() }),
        ..Settings::named("job")
    }
}

pub fn releasing(name: char, slot: Slot, token: Token, reason: EndReason) -> Command {
    Command::Release { node: node(name), release: Release { slot, token, reason, exit: None } }
}

#[derive(Default)]
pub struct Log {
    pub state: PolicyState,
    index: u64,
}

impl Log {
    /// With every candidate prepared.
    pub fn of(candidates: &str) -> Self {
        let mut log = Self::default();
        log.configure(candidates, "v1").unwrap();
        candidates.chars().for_each(|name| log.prepared(name));
        log
    }

    pub fn apply(&mut self, command: Command) -> Outcome {
        self.apply_doubting(command, false)
    }

    pub fn apply_doubting(&mut self, command: Command, is_doubtful: bool) -> Outcome {
        self.index += 1;
        let at = WallTime::from_second(self.index as i64).unwrap();
        self.state
            .apply(EntryId { index: self.index, term: 1, leader: NodeId(1) }, &Proposal { at, is_doubtful, command })
    }

    pub fn configuring(&self, candidates: &str, program: &str) -> Command {
        Command::Configure {
            base: self.state.revision(),
            settings: Box::new(settings(candidates, program)),
            candidates: candidates.chars().map(node).collect(),
            token_floor: Token(40),
            actor: "a test".into(),
        }
    }

    pub fn configure(&mut self, candidates: &str, program: &str) -> Outcome {
        self.apply(self.configuring(candidates, program))
    }

    pub fn report(&mut self, name: char, condition: Condition) {
        self.apply(Command::Report { node: node(name), stamp: stamp(1, self.index), condition }).unwrap();
    }

    pub fn version(&self) -> Revision {
        self.state.config().unwrap().version
    }

    pub fn prepared(&mut self, name: char) {
        self.report(name, Condition { preparation: Preparation::Prepared(self.version()), ..Condition::default() });
    }

    pub fn slot(&self) -> &SlotState {
        self.state.slots().next().unwrap().1
    }

    pub fn granting(&self, name: char) -> Command {
        Command::Grant { slot: SLOT, to: node(name), after: self.slot().changed, because: Vec::new() }
    }

    pub fn renew(&mut self, name: char, token: Token, stamp: Stamp, claims: bool) -> Outcome {
        let renewal = Renewal {
            slot: SLOT,
            token,
            stamp,
            ttl: T,
            claims: claims.then(|| self.version()),
            unfenced: false,
            retains: false,
        };
        self.apply(Command::Renew { node: node(name), renewal })
    }

    /// A grant and its claim.
    pub fn give(&mut self, name: char) -> Token {
        self.apply(self.granting(name)).unwrap();
        let token = self.state.last_token();
        self.renew(name, token, stamp(1, 1), true).unwrap();
        token
    }

    pub fn release(&mut self, name: char, token: Token, reason: EndReason) {
        self.apply(releasing(name, SLOT, token, reason)).unwrap();
    }

    pub fn holder(&self) -> Option<&str> {
        self.slot().lease.as_ref().map(|lease| lease.node.name.as_str())
    }

    /// All but the changes of settings.
    pub fn actions(&self) -> Vec<Action> {
        let actions = self.state.events().after(None).unwrap().map(|event| event.action);
        actions.filter(|action| *action != Action::SettingsChanged).collect()
    }
}
