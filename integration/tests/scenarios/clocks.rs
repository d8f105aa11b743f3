//! Wall clocks step. No lease depends on them, and the audit log should not believe one that stands alone.

use jiff::{SignedDuration, Timestamp};
use tenure_integration::bed::{Bed, Host, PROCESSES, wait_until};
use tenure_integration::judge::Run;
use tenure_lease::audit::Action;

use crate::expect::{self, SHORT_TTL};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn deploy_with_fake_clocks() -> (Bed, Run) {
    let bed = Bed::new(&["a", "b", "c"]);
    bed.form_cluster_with(|host| {
        host.fake_wall_clock();
        host.start_agent(&[PROCESSES]);
    });
    let run = bed.deploy(&bed.process_policy().ttl(SHORT_TTL));
    (bed, run)
}

fn is_off_by(time: Timestamp, error: SignedDuration) -> bool {
    time.duration_since(Timestamp::now() + error).abs() < SignedDuration::from_mins(5)
}

fn await_renewals_dated(asked: &Host, error: SignedDuration) {
    wait_until(&format!("renewals are dated {error:#} from now"), || {
        let newest = asked.raft_log().into_iter().rfind(|entry| entry.kind == "renew");
        newest.and_then(|entry| entry.at).is_some_and(|at| is_off_by(at, error))
    });
}

#[test]
fn clocks_step_by_an_hour_either_way_and_a_takeover_follows_as_usual() {
    let (bed, old) = deploy_with_fake_clocks();
    let [a, b, c] = bed.hosts();

    for error in [HOUR, -HOUR] {
        for host in [a, b] {
            host.set_wall_clock_off_by(error);
            bed.assert_runs_on_for(&old, SHORT_TTL * 3 / 2);
        }
        // It takes both of them to outvote c, so both steps were real.
        await_renewals_dated(c, error);
    }
    expect::undisturbed(&bed, &old);

    a.power_off();
    let new = expect::successor(&bed, &old, b);
    expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
    bed.assert_never_two();
}

#[test]
fn a_takeover_by_a_host_whose_clock_is_off_is_dated_by_the_others() {
    for error in [HOUR, -HOUR] {
        let (bed, old) = deploy_with_fake_clocks();
        let [a, b, _] = bed.hosts();
        b.set_wall_clock_off_by(error);
        bed.assert_runs_on_for(&old, SHORT_TTL);

        a.power_off();

        let new = expect::successor(&bed, &old, b);
        let event = expect::one_takeover(&bed, Action::LeaseFailover, &old, &new);
        wait_until("b's own log shows that its clock is off", || {
            let own_time = b.logged().lines().last().and_then(|line| line.split(' ').next()?.parse().ok());
            own_time.is_some_and(|time| is_off_by(time, error))
        });
        for time in [Some(event.at), event.details.takeover_at, event.details.noticed_at] {
            assert!(time.is_some_and(|time| is_off_by(time, SignedDuration::ZERO)), "{event:#?}");
        }
        bed.assert_never_two();
    }
}
