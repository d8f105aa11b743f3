//! Going on through failures without filling the log.

use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Of one duty.
pub struct Trouble {
    duty: &'static str,
    last: Option<String>,
}

impl Trouble {
    pub fn with(duty: &'static str) -> Self {
        Self { duty, last: None }
    }

    /// Logs a failure unless it is the same as the last, and pauses after it.
    pub async fn outlast<T>(&mut self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        let duty = self.duty;
        match result {
            Ok(value) => {
                if self.last.take().is_some() {
                    tracing::info!(duty, "it works again");
                }
                Some(value)
            }
            Err(error) => {
                let error = format!("{:#}", error.into());
                if self.last.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(duty, error, "still trying");
                }
                tokio::time::sleep(RETRY_AFTER).await;
                None
            }
        }
    }
}
