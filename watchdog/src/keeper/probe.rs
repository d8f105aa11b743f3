//! A health check's command. It runs inside the gate, so whatever ends the copy ends it too.

use std::fs::File;
use std::io;

use procfs::FromRead;
use procfs::process::Stat;

use super::enter::{Launch, assume, execute};
use crate::{Gate, Placement};

/// Like a copy, it enters first and checks second. It also needs a copy to check, lest it pass for one.
pub(super) fn become_the_probe(placement: &Placement, answer: &mut File) -> io::Result<()> {
    let launch: Launch = serde_json::from_reader(io::stdin().lock())?;
    let require_copy = || {
        let main = placement.run().filter(|run| run.token == launch.token).map(|run| run.main.find()).transpose()?;
        main.flatten().and(placement.admitted(launch.token)?).ok_or_else(|| io::Error::other("the copy has ended"))
    };
    require_copy()?;
    placement.gate()?.join()?;
    require_copy()?;
    launch.account.as_ref().map_or(Ok(()), assume)?;
    execute(&launch, answer)
}

impl Gate {
    /// Kills a probe, which leads a session of its own, with all that it has started. Reaches nothing outside.
    pub fn kill_session(&self, leader: i32) -> io::Result<()> {
        // Again, for a child that was forked while its parent was being found.
        for _ in 0..3 {
            let mut found_any = false;
            self.visit(|process| {
                let stat = Stat::from_file(format!("/proc/{}/stat", process.pid));
                let is_member = stat.is_ok_and(|stat| stat.session == leader) && !process.has_exited();
                found_any |= is_member;
                if is_member { process.kill() } else { Ok(()) }
            })?;
            if !found_any {
                break;
            }
        }
        Ok(())
    }
}
