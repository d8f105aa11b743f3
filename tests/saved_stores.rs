//! A store of each format, saved by the release that wrote it, opens whole in this one.
//!
//! Each is node `c` of three. Its policy `job` was handed from `a` to `b`, which was then drained, and was stopped.

use std::process::Command;
use std::sync::Arc;

use tenure::catalog::Catalog;
use tenure::group::history::Stored;
use tenure_lease::audit::Action;
use tenure_lease::{GroupId, PolicyState, Token, WallTime};
use tenure_raft_store::{RocksDisk, Store};

#[tokio::test]
async fn every_saved_store_opens_whole() {
    for format in 1..=tenure_migrations::CURRENT {
        let dir = tempfile::tempdir().unwrap();
        let saved = format!("{}/migrations/stores/{format}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("cp").args(["-r", &saved]).arg(dir.path()).status().unwrap().success());
        let store = Store::new(Arc::new(RocksDisk::open(dir.path()).unwrap()));

        let catalog = Stored::<Catalog>::read(&store, GroupId::CATALOG, "c").await.unwrap();
        let catalog = catalog.state.read(|catalog| Catalog::clone(catalog));
        let nodes = catalog.nodes().values().map(|node| (node.name.as_str(), node.is_draining()));
        assert_eq!(nodes.collect::<Vec<_>>(), [("a", false), ("b", true), ("c", false)]);
        assert_eq!(catalog.api_tokens().valid(WallTime::now()).map(|(_, it)| &it.name).collect::<Vec<_>>(), ["reader"]);

        let policy = Stored::<PolicyState>::read(&store, catalog.groups_by_name()["job"], "c").await.unwrap();
        let seed = policy.state.read(|state| state.seed()).unwrap();
        assert_eq!((seed.stopped, seed.last_token, seed.events.last_id()), (true, Token(3), 6));
        assert_eq!(seed.events.kept().filter(|event| event.action == Action::LeaseHandoff).count(), 2);
        assert_eq!(seed.settings.workload().unwrap().env()["LEVEL"].expose(), "three");
        assert_eq!(policy.tape().verify().await.replica.faults, [""; 0]);
    }
}
