//! From a fault to the moment when traffic has left the old holder, or found the new one.

use std::thread::sleep;
use std::time::Duration;

use tenure_integration::bed::{Bed, CHECK_PORTS, Exchange, INGRESS_PORT, PROCESSES, now};

use crate::page::{Section, Standing, Target};
use crate::tally::seconds;

const TRIALS: usize = 6;
const EVERY: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(10);
const DROPPED_WITHIN: Duration = Duration::from_millis(1500);
const FOLLOWED_WITHIN: Duration = Duration::from_secs(2);
/// A request that takes longer has been waiting for a node that does not answer.
const HELD_UP: Duration = Duration::from_millis(50);
const NAMES: [&str; 4] = ["a", "b", "c", "edge"];

pub fn measure(most_trials: usize) -> Section {
    let trials = TRIALS.min(most_trials);
    let target = |what: String, mut times: Vec<Duration>, limit| {
        times.sort();
        Target {
            what,
            found: format!("median {}, worst {}, of {trials}", seconds(times[trials / 2]), seconds(times[trials - 1])),
            standing: Standing::of(times[trials - 1] <= limit, trials == TRIALS),
        }
    };
    let what = "With three replicas, a dead or cut-off holder gets no new connection after 1.5 s".into();
    let mut targets = vec![target(what, dropping(trials), DROPPED_WITHIN)];
    for (name, times) in ["The ingress", "HAProxy", "nginx"].into_iter().zip(takeovers(trials)) {
        targets.push(target(
            format!("{name} follows a takeover within 2 s of the new copy's start"),
            times,
            FOLLOWED_WITHIN,
        ));
    }
    let mut section = Section::default();
    section.targets(targets);
    section
}

fn dropping(trials: usize) -> Vec<Duration> {
    let bed = Bed::process_cluster(&NAMES, &[]);
    let edge = bed.host("edge");
    edge.apply(&bed.process_policy().with("replicas", 3).serving().behind(&["edge"]));
    let trial = |number: usize| {
        bed.await_service(edge);
        edge.await_holders(&NAMES[..3]);
        let (victim, dies) = (&bed.all_hosts()[number % 3], number.is_multiple_of(2));
        let clients = edge.clients(&[edge.at(INGRESS_PORT)], EVERY, PATIENCE);
        sleep(Duration::from_millis(rand::random_range(300..500)));
        let fault = now();
        if dies {
            victim.power_off()
        } else {
            bed.isolate(victim)
        }
        let done = now();
        sleep(2 * DROPPED_WITHIN);
        let after: Vec<_> = clients.finish().into_iter().filter(|it| it.began > done).collect();
        assert!(after.iter().all(|it| it.answer.is_ok()), "a request that began after the fault failed");
        if dies {
            victim.boot()
        } else {
            bed.heal()
        }
        let held_up = after.iter().filter(|it| it.took() > HELD_UP).map(|it| it.ended.since(fault));
        held_up.max().expect("some requests were first sent to the victim")
    };
    (0..trials).map(trial).collect()
}

fn takeovers(trials: usize) -> [Vec<Duration>; 3] {
    let bed = Bed::new(&NAMES);
    bed.form_cluster(&[&[PROCESSES][..], &CHECK_PORTS].concat());
    let edge = bed.host("edge");
    let mut run = bed.deploy(&bed.process_policy().serving().behind(&["edge"]));
    let _balancers = [("haproxy", 81), ("nginx", 82)].map(|(name, port)| edge.follow_with(name, port, edge));
    let mut times: [Vec<Duration>; 3] = Default::default();
    for number in 1..=trials {
        let clients = [INGRESS_PORT, 81, 82].map(|port| edge.clients(&[edge.at(port)], 2 * EVERY, PATIENCE / 2));
        clients.iter().for_each(|clients| _ = clients.await_answer_from(&run.node));
        let old = bed.host(&run.node);
        old.power_off();
        run = bed.await_run(number);
        sleep(FOLLOWED_WITHIN + Duration::from_millis(500));
        clients.iter().for_each(|clients| _ = clients.await_answer_from(&run.node));
        old.boot();
        for (times, clients) in times.iter_mut().zip(clients) {
            // The first answer to a request after which none failed.
            let all: Vec<Exchange> = clients.finish();
            let last_failure = all.iter().filter(|it| !it.is_from(&run.node)).map(|it| it.began).max();
            let settled = all.iter().filter(|it| Some(it.began) > last_failure).map(|it| it.ended).min();
            times.push(settled.expect("the new copy has answered").since(run.first));
        }
        bed.await_settled(&run);
    }
    bed.assert_never_two();
    times
}
