//! A container's output, from Docker's log. The position in it is a line's time.

use bollard::container::LogOutput;
use bollard::query_parameters::LogsOptions;
use futures::TryStreamExt;
use tenure_lease::{PlacementId, WallTime};

use super::{DockerRuntime, has_run, id_of, is_running};
use crate::runtime::output::{Page, READ_OF_A_LINE};
use crate::runtime::{Output, OutputRequest, RuntimeError};

const NANOS: u64 = 1_000_000_000;

/// Docker begins each entry with its time and a space.
fn split_time(entry: &LogOutput) -> Option<(u64, &[u8])> {
    let bytes: &[u8] = entry.as_ref();
    let (time, text) = bytes.split_at(bytes.iter().position(|&byte| byte == b' ')?);
    let time: WallTime = std::str::from_utf8(time).ok()?.parse().ok()?;
    Some((time.as_nanosecond().try_into().ok()?, &text[1..]))
}

impl DockerRuntime {
    pub(super) async fn read_output(&self, id: PlacementId, request: &OutputRequest) -> Result<Output, RuntimeError> {
        let containers = self.containers().await?;
        let all = self.with_adopted(id, &containers).await?;
        let Some(container) =
            all.iter().find(|found| is_running(found)).or_else(|| all.iter().find(|found| has_run(found)))
        else {
            return Ok(request.nothing_new());
        };
        let source = format!("{:.12}", id_of(container));
        let after = request.position_in(&source);
        // With no `tail`, dockerd would read the whole log for each question.
        let tail = request.most_lines + 1;
        let since = after.and_then(|after| (after / NANOS).saturating_sub(1).try_into().ok()).unwrap_or(0);
        let options = LogsOptions {
            stdout: true,
            stderr: true,
            timestamps: true,
            since,
            tail: tail.to_string(),
            ..Default::default()
        };
        let mut entries = containers.docker.logs(id_of(container), Some(options));

        let (mut page, mut position) = (Page::new(request, &source), after.unwrap_or(0));
        let (mut has_met_cursor, mut is_in_a_line) = (false, [false; 2]);
        while let Some(entry) = self.engine.call("read the container's log", entries.try_next()).await? {
            let Some((time, text)) = split_time(&entry) else { continue };
            let stream = usize::from(matches!(entry, LogOutput::StdErr { .. }));
            let is_later_part =
                std::mem::replace(&mut is_in_a_line[stream], text.len() >= READ_OF_A_LINE && !text.ends_with(b"\n"));
            // The times of stdout and stderr are not quite in order, so past the cursor's own line only order counts.
            if after == Some(time) {
                (page, position, has_met_cursor) = (Page::new(request, &source), time, true);
            } else if !is_later_part && (has_met_cursor || after < Some(time)) {
                page.push(text);
                position = time;
            }
        }
        page.finish(self.guard.run_dir.placement(id), &source, position).await
    }
}
