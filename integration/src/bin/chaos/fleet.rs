//! The hosts, and the policies on them.

use std::thread::sleep;
use std::time::Duration;

use tenure_client::types::PolicyList;
use tenure_integration::bed::{Bed, Disk, LiveRestore, Running, now};

use crate::reckoning::Snapshot;
use crate::service::Service;

pub const HOSTS: [&str; 5] = ["a", "b", "c", "d", RELAY];
pub const WORKERS: [&str; 4] = ["a", "b", "c", "d"];
pub const RELAY: &str = "relay";
pub const INGRESS: [&str; 2] = ["a", "c"];
/// Its programs are never restarted. It has the controller, and the disk that fails.
pub const VETERAN: &str = "a";
/// Has the wall clock that steps.
pub const CLOCK_KEEPER: &str = "d";

const DISK_MEBIBYTES: u64 = 256;
const LOOK_EVERY: Duration = Duration::from_millis(400);
const SETTLES_WITHIN: Duration = Duration::from_secs(90);

pub struct Fleet<'a> {
    pub bed: &'a Bed,
    pub services: Vec<Service>,
    pub disk: Disk<'a>,
    pub controller: Running,
}

impl<'a> Fleet<'a> {
    pub fn deploy(bed: &'a Bed, policies: u16) -> Self {
        let veteran = bed.host(VETERAN);
        let disk = veteran.mount_disk_of(DISK_MEBIBYTES, &veteran.data_dir());
        bed.host(CLOCK_KEEPER).fake_wall_clock();
        WORKERS.iter().for_each(|name| bed.host(name).dockerd().start(LiveRestore::On));
        bed.form_cluster_with(|host| {
            host.start_agent(&[if host.name() == RELAY { "--relay" } else { "--runtime=docker,process" }]);
        });
        let controller = veteran.start_controller(&[]);
        let services = (0..policies).map(|number| Service::deploy(bed, number)).collect();
        Self { bed, services, disk, controller }
    }

    pub fn await_settled(&mut self) -> Vec<Snapshot> {
        let give_up = now() + SETTLES_WITHIN;
        loop {
            self.services.iter_mut().for_each(|service| service.keep_contending(self.bed));
            match self.look() {
                Ok(snapshots) => return snapshots,
                Err(amiss) => assert!(now() < give_up, "after {SETTLES_WITHIN:?}, {amiss}"),
            }
        }
    }

    fn look(&self) -> Result<Vec<Snapshot>, String> {
        let since = now();
        sleep(LOOK_EVERY);
        let list: PolicyList = self.bed.host(VETERAN).ask(&["status"]).ok_or("the policies cannot be listed")?;
        let look_at = |service: &Service| {
            let status = list.policies.iter().find(|it| it.settings.name == service.name);
            let status = status.ok_or_else(|| format!("{} cannot be read", service.name))?;
            service.settled(self.bed, status, since).map_err(|amiss| format!("{amiss}\n{status:#?}"))
        };
        self.services.iter().map(look_at).collect()
    }
}
