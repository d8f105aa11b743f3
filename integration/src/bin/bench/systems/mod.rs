//! The systems that are compared, each with its settings, behind one trait.

pub mod consul;
pub mod etcd;
pub mod nomad;
pub mod peer;
pub mod tenure;

use std::time::Duration;

use tenure_integration::bed::{Bed, Host};
use tenure_integration::judge::Run;

/// A few hosts that keep one copy of the workload running.
pub trait Cluster {
    fn bed(&self) -> &Bed;
    /// Returns the copy once all is ready for a takeover.
    fn await_steady(&self) -> Run;
    /// Of its consensus group.
    fn leader(&self) -> Option<&Host>;
    /// Stops the process that started the copy and keeps its lease.
    fn hang_supervisor(&self, holder: &Host);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Defaults,
    Tuned,
}

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Its renewals repeat in this time, so a fault can come at any moment of it.
    pub cycle: Duration,
    /// A trial gives up after this.
    pub takeover_within: Duration,
    /// After another host's death: long enough for the holder's lease to run out, and a copy to start elsewhere.
    pub watch_for: Duration,
}

impl Pace {
    fn in_seconds(cycle: f64, takeover_within: f64, watch_for: f64) -> Self {
        let [cycle, takeover_within, watch_for] = [cycle, takeover_within, watch_for].map(Duration::from_secs_f64);
        Self { cycle, takeover_within, watch_for }
    }
}

/// Makes a cluster, given whether the holder is to lead it.
type Form = Box<dyn Fn(bool) -> Box<dyn Cluster> + Sync>;

pub struct System {
    pub name: &'static str,
    pub class: Class,
    /// A command that prints its version first.
    pub version_command: [&'static str; 2],
    pub runtime: &'static str,
    /// What differs from its defaults.
    pub settings: Vec<String>,
    pub pace: Pace,
    pub form: Form,
}

impl System {
    pub fn is_tenure(&self) -> bool {
        self.version_command[0] == "tenure"
    }

    /// Tenure moves leadership to the holder. The peers do not, and recover sooner when the leader is spared.
    pub fn holder_usually_leads(&self) -> bool {
        self.is_tenure()
    }

    /// Asked on a test host, where it can reach nothing.
    pub fn version(&self) -> String {
        let bed = Bed::new(&["a"]);
        let ([host], [program, argument]) = (bed.hosts(), self.version_command);
        let text = if self.is_tenure() { host.tenure(&[argument]) } else { peer::run(host, program, &[argument]) };
        let text = text.succeeds();
        let number = text.split_whitespace().map(|word| word.trim_start_matches('v')).find(|word| word.contains('.'));
        number.expect("it prints a version").to_owned()
    }
}
