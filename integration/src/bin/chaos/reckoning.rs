//! Which restarts a fault accounts for.

use tenure_integration::judge::Run;

/// One policy, while it is settled.
pub struct Snapshot {
    pub running: Vec<Run>,
    /// Of all its copies so far.
    pub starts: usize,
    pub voters: Vec<String>,
}

/// `may_end` says on which nodes the fault may cost a copy, and each such copy accounts for `starts_each`.
pub fn needless_restarts(
    before: &Snapshot,
    after: &Snapshot,
    may_end: impl Fn(&str) -> bool,
    starts_each: usize,
) -> usize {
    let ended = before.running.iter().filter(|old| after.running.iter().all(|run| run.id != old.id));
    let (rightly, wrongly): (Vec<_>, Vec<_>) = ended.partition(|run| may_end(&run.node));
    (after.starts - before.starts).saturating_sub(rightly.len() * starts_each).max(wrongly.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is named by its node and a number.
    fn snapshot(running: &[&str], starts: usize) -> Snapshot {
        let run = |id: &&str| Run {
            id: id.to_string(),
            node: id[..1].to_owned(),
            slot: tenure_lease::Slot(0),
            token: None,
            first: Default::default(),
            last: Default::default(),
        };
        Snapshot { running: running.iter().map(run).collect(), starts, voters: Vec::new() }
    }

    #[test]
    fn a_fault_on_one_node_accounts_for_the_loss_of_its_copy_and_nothing_else() {
        let before = snapshot(&["a1", "b1"], 2);
        let needless = |after, starts_each| needless_restarts(&before, &after, |node| node == "a", starts_each);

        assert_eq!(needless(snapshot(&["a1", "b1"], 2), 1), 0);
        assert_eq!(needless(snapshot(&["c1", "b1"], 3), 1), 0);
        assert_eq!(needless(snapshot(&["a2", "b1"], 4), 2), 0, "there and back");
        assert_eq!(needless(snapshot(&["a2", "b1"], 4), 1), 1, "started twice");
        assert_eq!(needless(snapshot(&["a1", "b1"], 3), 1), 1, "started beside a copy that went on");
        assert_eq!(needless(snapshot(&["a1", "c1"], 3), 1), 1, "the wrong one");
        assert_eq!(needless(snapshot(&["c1", "b2"], 4), 2), 1, "the wrong one too");
    }
}
