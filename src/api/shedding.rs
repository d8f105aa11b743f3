//! Refusing requests that would only wait. Each class has places of its own, so a flood of one starves no other.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Failure;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// It may wait for long, and costs little meanwhile.
    Lasting,
    /// A lease is lost, or a node is taken for dead, if it is not answered.
    Urgent,
}

impl Class {
    const ALL: [Self; 3] = [Self::Ordinary, Self::Lasting, Self::Urgent];

    pub fn of(method: &Method, path: &str) -> Self {
        match (method.as_str(), &path.split('/').skip(1).take(7).collect::<Vec<_>>()[..]) {
            ("POST", ["v1", "policies", _, "leases", _, "renew" | "release"]) | (_, ["livez" | "readyz"]) => {
                Self::Urgent
            }
            ("POST", ["v1", "policies", _, "leases", _, "acquire" | "break"])
            | ("GET", ["v1", "watch"] | ["v1", "policies", _, "watch"] | ["v1", "policies", _, "bus", "messages"])
            | ("GET", ["metrics"]) => Self::Lasting,
            _ => Self::Ordinary,
        }
    }

    /// How many are worked on at once. As many again may wait.
    fn requests(self) -> usize {
        match self {
            Self::Ordinary => 64,
            Self::Lasting => 4096,
            Self::Urgent => 1024,
        }
    }

    fn connections(self) -> usize {
        if self == Self::Ordinary { 256 } else { 1024 }
    }
}

/// Over TCP. A connection counts under the class of its latest request.
pub struct Connections([Semaphore; 3]);

impl Default for Connections {
    fn default() -> Self {
        Self(Class::ALL.map(|class| Semaphore::new(class.connections())))
    }
}

impl Connections {
    pub fn enter(&self, class: Class) -> Result<SemaphorePermit<'_>, Failure> {
        self.0[class as usize].try_acquire().map_err(|_| Failure::busy(class.connections(), "connections"))
    }
}

pub struct Requests {
    working: [Semaphore; 3],
    present: [Semaphore; 3],
}

impl Default for Requests {
    fn default() -> Self {
        let times = |factor: usize| Class::ALL.map(|class| Semaphore::new(factor * class.requests()));
        Self { working: times(1), present: times(2) }
    }
}

pub async fn shed(State(requests): State<Arc<Requests>>, request: Request, next: Next) -> Result<Response, Failure> {
    let class = Class::of(request.method(), request.uri().path());
    // First, so that a caller who dawdles holds no place.
    let (head, body) = request.into_parts();
    let body = Bytes::from_request(Request::from_parts(head.clone(), body), &()).await?;
    let busy = || Failure::busy(class.requests(), "requests");
    let _present = requests.present[class as usize].try_acquire().map_err(|_| busy())?;
    let _working = timeout(LONGEST_WAIT, requests.working[class as usize].acquire()).await.map_err(|_| busy())?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::body::Body;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;

    #[tokio::test]
    async fn a_full_class_is_refused_and_starves_no_other() {
        let answer = async |request: Request| {
            if !request.uri().path().ends_with("renew") {
                std::future::pending::<()>().await;
            }
        };
        let layer = axum::middleware::from_fn_with_state(Arc::<Requests>::default(), shed);
        let api = TowerToHyperService::new(Router::new().fallback(answer).layer(layer));
        let post = |path: &str| api.call(Request::post(path).body(Body::empty()).unwrap());
        let mut held = Vec::new();
        for (path, count) in [("/v1/policies/p/leases/k/acquire", 500), ("/v1/policies/renew/stop", 128)] {
            for _ in 0..count {
                let mut call = Box::pin(tokio::task::unconstrained(post(path)));
                assert!(futures::poll!(&mut call).is_pending());
                held.push(call);
            }
        }

        let refused = post("/v1/nodes").await.unwrap();
        assert_eq!((refused.status().as_u16(), &refused.headers()["retry-after"]), (503, &1.into()));
        assert_eq!(post("/v1/policies/p/leases/k/renew").await.unwrap().status(), 200);
        assert_eq!(held.pop().unwrap().await.unwrap().status(), 503, "the wait for a place is bounded");
    }
}
