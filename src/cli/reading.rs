//! Reading from an agent that may lack a quorum or restart: once, again and again, or at each change.

use tenure_client::types::Notice;
use tenure_client::{Client, Error, Read};

use super::POLL_EVERY;
use super::output::note;

/// Without a quorum, an answer that is marked as stale is worth more than none.
pub async fn fresh_or_stale<T>(read: impl AsyncFn(Read) -> Result<T, Error>) -> Result<T, Error> {
    match read(Read::Linearizable).await {
        Err(error) if error.is("no_quorum") => read(Read::Stale).await,
        result => result,
    }
}

/// Runs `round` once, or for ever. After a first success it outlasts an agent's restart or a policy's absence.
pub async fn repeat(for_ever: bool, mut round: impl AsyncFnMut() -> anyhow::Result<()>) -> anyhow::Result<()> {
    round().await?;
    if !for_ever {
        return Ok(());
    }
    let (mut last_complaint, mut began) = (None, tokio::time::Instant::now());
    loop {
        tokio::time::sleep_until(began + POLL_EVERY).await;
        began = tokio::time::Instant::now();
        let complaint = match round().await {
            Err(error) if error.is::<Error>() => Some(error.to_string()),
            result => result.map(|()| None)?,
        };
        if let Some(complaint) = complaint.as_ref().filter(|&new| Some(new) != last_complaint.as_ref()) {
            note(format_args!("{complaint}; still trying"));
        }
        last_complaint = complaint;
    }
}

/// Hands `show` each round of changes, for ever. The first says how things are.
pub async fn watch(
    client: &Client,
    policy: Option<&str>,
    mut show: impl AsyncFnMut(Vec<Notice>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut watch, mut round) = (client.watch(policy), Vec::new());
    repeat(true, async || {
        while !matches!(round.last(), Some(Notice::Synced(_))) {
            let notice = watch.next().await;
            if notice.as_ref().is_err_and(|error| error.is("cursor_too_old")) {
                watch.cursor = None;
            }
            round.push(notice?);
        }
        show(std::mem::take(&mut round)).await
    })
    .await
}
