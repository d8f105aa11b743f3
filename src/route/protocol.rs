//! What an ingress and a gate agree on.

use std::time::Duration;

use http::{Request, StatusCode};
use tenure_lease::GroupId;
use tenure_lease::traffic::Miss;

/// The most that one end holds of one connection's bytes.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// The largest that there is, so that clients which do not read hold no others up.
pub const TRUNK_WINDOW: u32 = (1 << 31) - 1;
pub const LARGEST_FRAME: u32 = 128 << 10;
/// A trunk that has been silent this long is given up, with its connections. It outlasts any blip that a lease does.
pub const DEAD_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Ask {
    /// For lines of JSON: the node's present offer, or `null`.
    Offers,
    Connect,
}

impl Ask {
    fn path(self) -> &'static str {
        match self {
            Self::Offers => "/offers/",
            Self::Connect => "/connect/",
        }
    }

    pub fn request(self, group: GroupId) -> http::Result<Request<()>> {
        Request::post(format!("https://gate{}{group}", self.path())).body(())
    }

    pub fn read<T>(request: &Request<T>) -> Option<(Self, GroupId)> {
        let group = |ask: Self| Some((ask, GroupId(request.uri().path().strip_prefix(ask.path())?.parse().ok()?)));
        group(Self::Connect).or_else(|| group(Self::Offers))
    }
}

pub fn status_of(miss: Miss) -> StatusCode {
    match miss {
        Miss::Closed => StatusCode::GONE,
        Miss::Full => StatusCode::TOO_MANY_REQUESTS,
        Miss::Failed => StatusCode::BAD_GATEWAY,
    }
}

pub fn miss_of(status: StatusCode) -> Miss {
    [Miss::Closed, Miss::Full].into_iter().find(|&miss| status_of(miss) == status).unwrap_or(Miss::Failed)
}
