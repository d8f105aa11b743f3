//! The soak, cut short. It is still long enough for many snapshots and purges, but not for a slow leak to show.

use std::process::Command;

#[test]
fn a_voter_that_was_away_for_thirty_thousand_renewals_catches_up_by_snapshot() {
    let output = Command::new(env!("CARGO_BIN_EXE_soak")).arg("--renewals=30000").output().unwrap();

    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(report.contains("caught up by snapshot"), "{report}");
}
