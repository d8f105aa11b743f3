//! The web page. Its files hold no data: the page asks the API, with the token that its user gives it.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/web/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/web/api.js", JAVASCRIPT, include_str!("api.js")),
    ("/web/dom.js", JAVASCRIPT, include_str!("dom.js")),
    ("/web/leases.js", JAVASCRIPT, include_str!("leases.js")),
    ("/web/main.js", JAVASCRIPT, include_str!("main.js")),
    ("/web/overview.js", JAVASCRIPT, include_str!("overview.js")),
    ("/web/policy.js", JAVASCRIPT, include_str!("policy.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
