//! Waiting for something that the cluster does by itself, and saying how it goes.

use std::time::{Duration, Instant};

use anyhow::Context;
use tenure_client::Error;

use super::output::note;

const SAY_PROGRESS_AFTER: Duration = Duration::from_secs(1);
const QUICKEST_POLL: Duration = Duration::from_millis(5);
/// Longer than an election or an agent's restart.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Waiting {
    began: Instant,
    answered: Instant,
    last_said: String,
}

impl Waiting {
    pub fn new() -> Self {
        Self { began: Instant::now(), answered: Instant::now(), last_said: String::new() }
    }

    pub async fn pause(&mut self, progress: &str) {
        if self.began.elapsed() > SAY_PROGRESS_AFTER && progress != self.last_said {
            note(progress);
            progress.clone_into(&mut self.last_said);
        }
        tokio::time::sleep((self.began.elapsed() / 8).clamp(QUICKEST_POLL, super::POLL_EVERY)).await;
    }

    /// `None` for a failure that may pass.
    pub fn outlast<T>(&mut self, answer: Result<T, Error>) -> anyhow::Result<Option<T>> {
        match answer {
            Err(error) if error.is("no_quorum") || !matches!(error, Error::Problem(_)) => {
                let is_patient = self.answered.elapsed() < LONGEST_SILENCE;
                if is_patient {
                    Ok(None)
                } else {
                    Err(error).context("gave up waiting, and the work goes on when it can")
                }
            }
            answer => {
                self.answered = Instant::now();
                Ok(Some(answer?))
            }
        }
    }
}
