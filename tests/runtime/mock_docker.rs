//! What a real dockerd cannot be made to do here: change its cgroup driver, or hang on just some requests.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use tenure::runtime::CopySpec;
use tenure_lease::settings::{Container, RuntimeKind, Workload};
use tenure_lease::{Slot, Token};

use crate::fixture::*;

/// Never finishes pulling the image `remote`, nor looking for the image `stuck`.
struct MockDockerd {
    threads: Option<tokio::runtime::Runtime>,
    hung_requests: Arc<AtomicUsize>,
}

async fn answer(path: &str, driver: &str, hung_requests: &AtomicUsize) -> (StatusCode, Json<Value>) {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let is = |end| path.ends_with(end);
    if is("/images/create") || is("/stuck/json") {
        hung_requests.fetch_add(1, SeqCst);
        std::future::pending::<()>().await;
    }
    let status = if is("/remote/json") { StatusCode::NOT_FOUND } else { StatusCode::OK };
    let anything = json!({"ApiVersion": "1.44", "KernelVersion": kernel.trim(), "CgroupDriver": driver, "Id": "1", "Warnings": [], "message": ""});
    (status, Json(if is("/containers/json") { json!([]) } else { anything }))
}

impl MockDockerd {
    fn start(node: &Node, driver: &'static str) -> Self {
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (socket, hung_requests) = (node.file("mock.sock"), Arc::<AtomicUsize>::default());
        _ = std::fs::remove_file(&socket);
        let listener = {
            let _inside = threads.enter();
            tokio::net::UnixListener::bind(socket).unwrap()
        };
        let hung = Arc::clone(&hung_requests);
        let routes = Router::new().fallback(move |uri: Uri| async move { answer(uri.path(), driver, &hung).await });
        threads.spawn(axum::serve(listener, routes).into_future());
        Self { threads: Some(threads), hung_requests }
    }

    async fn assert_hung_requests(&self, count: usize) {
        soon(async {
            while self.hung_requests.load(SeqCst) < count {
                pause(10).await;
            }
        })
        .await;
        pause(300).await;
        assert_eq!(self.hung_requests.load(SeqCst), count);
    }
}

impl Drop for MockDockerd {
    fn drop(&mut self) {
        let threads = self.threads.take();
        std::thread::spawn(|| drop(threads)).join().unwrap();
    }
}

async fn setting() -> (Node, MockDockerd) {
    let mut node = Node::new();
    let dockerd = MockDockerd::start(&node, "cgroupfs");
    (node.kind, node.neighbours.docker_host) =
        (RuntimeKind::Docker, format!("unix://{}", node.file("mock.sock").display()));
    node.start_agent().await.unwrap();
    (node, dockerd)
}

fn copy_of(node: &Node, image: &str) -> CopySpec {
    node.copy(Workload::Container(Container { image: image.into(), ..Container::default() }))
}

#[tokio::test]
async fn a_new_dockerd_is_asked_for_its_own_cgroup_driver() {
    let (node, dockerd) = setting().await;
    let copy = copy_of(&node, "local");
    node.runtime().prepare(&copy).await.unwrap();
    drop(dockerd);
    let _dockerd = MockDockerd::start(&node, "systemd");
    pause(100).await;
    let refusal = node.runtime().prepare(&copy).await.unwrap_err();
    assert!(refusal.to_string().contains("systemd cgroup driver"), "{refusal}");
}

#[tokio::test]
async fn pulls_hold_up_no_other_prepare_and_prepares_no_start() {
    let (node, dockerd) = setting().await;
    let prepare_many = |image, groups: std::ops::Range<u64>| {
        for group in groups {
            let copy = CopySpec { placement: placement(group), ..copy_of(&node, image) };
            let runtime = Arc::clone(node.runtime());
            tokio::spawn(async move { runtime.prepare(&copy).await });
        }
    };
    let copy = copy_of(&node, "local");
    prepare_many("remote", 10..20);
    dockerd.assert_hung_requests(4).await;
    soon(node.runtime().prepare(&copy)).await.unwrap();

    prepare_many("stuck", 20..30);
    dockerd.assert_hung_requests(8).await;
    node.guard().arm(ID, armed(1, LONG, LONG)).await.unwrap();
    soon(node.runtime().start(&copy, Slot(0), Token(1))).await.unwrap();
}
