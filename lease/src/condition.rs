//! What a candidate reports of itself in its policy's log.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Exit, Revision, Token, WallTime};

/// All that the group needs to know of one candidate's side of things.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub preparation: Preparation,
    /// The holding whose copy is running.
    pub running: Option<Token>,
    /// Of that copy.
    pub fitness: Fitness,
    /// What its health check first found wrong, since it last passed.
    pub complaint: Option<String>,
    /// The copy was killed and is still there.
    pub stuck: bool,
    pub failure: Option<Failure>,
    /// When it claimed that token, if its clock could not be trusted at the time and now can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_at: Option<(Token, WallTime)>,
    /// Why it cannot adopt the container for which that token is reserved. Boxed, for every entry has room for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_adopt: Option<Box<(Token, String)>>,
}

impl Condition {
    /// How far the copy under `token` has come.
    pub fn fitness_of(&self, token: Token) -> Fitness {
        if self.running == Some(token) { self.fitness } else { Fitness::NotReady }
    }

    pub fn copy_is_gone(&mut self) {
        (self.running, self.fitness, self.complaint) = (None, Fitness::NotReady, None);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fitness {
    #[default]
    NotReady,
    /// It passes its health check, or runs and has none.
    Ready,
    /// It has stayed ready through its probation. Being ready alone says nothing of a copy that crashes at once.
    Proven,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    #[default]
    None,
    Prepared(Revision),
    Unable(Revision, String),
    /// As `Unable`, for a reason that is the node's and not the workload's. It fails no rollout.
    Delayed(Revision, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: WallTime,
    /// Orders failures on different nodes without trusting their clocks.
    pub token: Token,
    pub version: Revision,
    pub exit: Exit,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.preparation {
            Preparation::None => write!(f, "has nothing prepared")?,
            Preparation::Prepared(version) => write!(f, "has revision {version} prepared")?,
            Preparation::Unable(version, why) | Preparation::Delayed(version, why) => {
                write!(f, "cannot prepare revision {version}: {why}")?;
            }
        }
        if let Some(token) = self.running {
            let fitness = match self.fitness {
                Fitness::NotReady => "is not ready",
                Fitness::Ready => "is ready",
                Fitness::Proven => "has stayed ready",
            };
            write!(f, "; its copy runs with token {token} and {fitness}")?;
        }
        if self.stuck {
            write!(f, "; its copy will not die")?;
        }
        if let Some((_, why)) = self.cannot_adopt.as_deref() {
            write!(f, "; it cannot adopt the container: {why}")?;
        }
        match self.failure.as_ref().map(|failure| failure.exit.code) {
            Some(Some(code)) => write!(f, "; its copy last exited with code {code}"),
            Some(None) => write!(f, "; its copy last failed with no exit code"),
            None => Ok(()),
        }
    }
}
