//! A store of each format, saved by the release that wrote it, opens whole in this one, and migrates to the newest.
//!
//! Each is node `c` of three, with an API token `reader`. Its policy `job` was handed from `a` to `b`, which was then
//! drained, and was stopped. From format 2 on, policy `switched` was disabled and enabled. RocksDB's
//! `LOCK` and `OPTIONS` files are left out.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tenure::catalog::Catalog;
use tenure::group::history::Stored;
use tenure_lease::audit::Action;
use tenure_lease::mode::Mode;
use tenure_lease::{GroupId, PolicyState, Token, WallTime};
use tenure_migrations::Format;
use tenure_raft_store::{RocksDisk, Store};

/// How many that story made, in each format.
const EVENTS: [u64; Format::NEWEST.0 as usize] = [6, 7];

async fn assert_whole(store: &Store, saved_in: Format) {
    let catalog = Stored::<Catalog>::read(store, GroupId::CATALOG, "c").await.unwrap();
    let catalog = catalog.state.read(|catalog| Catalog::clone(catalog));
    assert_eq!(catalog.format(), saved_in);
    let nodes = catalog.nodes().values().map(|node| (node.name.as_str(), node.is_draining()));
    assert_eq!(nodes.collect::<Vec<_>>(), [("a", false), ("b", true), ("c", false)]);
    assert_eq!(catalog.api_tokens().valid(WallTime::now()).map(|(_, it)| &it.name).collect::<Vec<_>>(), ["reader"]);

    let policy = Stored::<PolicyState>::read(store, catalog.groups_by_name()["job"], "c").await.unwrap();
    let seed = policy.state.read(|state| state.seed()).unwrap();
    assert_eq!(
        (seed.stopped, seed.last_token, seed.events.last_id()),
        (true, Token(3), EVENTS[saved_in.0 as usize - 1])
    );
    assert_eq!(seed.events.kept().filter(|event| event.action == Action::LeaseHandoff).count(), 2);
    assert_eq!(seed.settings.workload().unwrap().env()["LEVEL"].expose(), "three");
    assert_eq!(policy.tape().verify().await.replica.faults, [""; 0]);

    if saved_in >= Format::MODES {
        let policy = Stored::<PolicyState>::read(store, catalog.groups_by_name()["switched"], "c").await.unwrap();
        let modes: Vec<_> = policy.state.read(|it| it.events().kept().filter_map(|event| event.details.mode).collect());
        assert_eq!(modes, [Mode::Closing, Mode::Legacy, Mode::Bootstrapping, Mode::Lease]);
        assert_eq!(policy.tape().verify().await.replica.faults, [""; 0]);
    }
}

fn succeeds(program: &str, saved: &str, copy: &Path) -> bool {
    Command::new(program).args(["-r", saved]).arg(copy).status().unwrap().success()
}

#[tokio::test]
async fn every_saved_store_opens_whole_before_and_after_its_migration() {
    for format in (Format::FIRST.0..=Format::NEWEST.0).map(Format) {
        let dir = tempfile::tempdir().unwrap();
        let saved = format!("{}/migrations/stores/{format}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(succeeds("cp", &saved, dir.path()));

        let (disk, damage) = RocksDisk::open_read_only(dir.path()).unwrap();
        assert_whole(&Store::new(Arc::new(disk)), format).await;
        assert!(damage.is_none() && succeeds("diff", &saved, dir.path()), "reading changes nothing");

        for expected in [format, Format::NEWEST] {
            let store = Store::new(Arc::new(RocksDisk::open(dir.path()).unwrap()));
            assert_eq!(store.durable_format(), expected);
            assert_whole(&store, format).await;
            store.raise_format(Format::NEWEST);
        }
    }
}
