//! The web page, in headless Chromium. `TENURE_SCREENSHOTS=DIR` keeps pictures of it.

use std::process::Stdio;

use base64::Engine;
use serde_json::{Value, json};
use tenure_integration::bed::{Bed, Host, KEY, Outcome, POLICY, Running, Signal, wait_for, wait_until};

use crate::common::*;

const DRIVER: &str = "http://127.0.0.1:9515";
const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"><b>kernel</b> update";

/// It runs on a test host, from where it can reach nothing but the other test hosts.
struct Browser<'a> {
    host: &'a Host,
    session: String,
    _driver: Running,
}

impl<'a> Browser<'a> {
    fn open(host: &'a Host) -> Self {
        let mut driver = host.command("chromedriver");
        driver.arg("--port=9515").env("HOME", host.dir()).stdout(Stdio::null()).stderr(Stdio::null());
        let driver = Running::spawn(&mut driver);
        wait_until("the driver answers", || {
            Outcome::of(host.command("curl").arg(format!("{DRIVER}/status"))).code == Some(0)
        });
        let profile = format!("--user-data-dir={}", host.dir().join("browser").display());
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1280,1240",
            &profile,
        ];
        let wanted = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": { "args": args } });
        let request = json!({ "capabilities": { "alwaysMatch": wanted } }).to_string();
        let answer = curl(host, &[&format!("{DRIVER}/session"), "-d", &request]).json();
        let id = answer["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{answer}"));
        Self { host, session: format!("{DRIVER}/session/{id}"), _driver: driver }
    }

    #[track_caller]
    fn tell(&self, path: &str, body: &Value) -> Value {
        let answer = curl(self.host, &[&format!("{}/{path}", self.session), "-d", &body.to_string()]);
        assert_eq!(answer.status, 200, "{}", answer.text);
        answer.json()["value"].take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.tell("execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: &Value) {
        let found = self.tell("element", &json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.tell(&format!("element/{id}/{action}"), body);
    }

    #[track_caller]
    fn await_text(&self, phrase: &str) -> String {
        wait_for(&format!("the page says {phrase:?}"), || {
            Some(self.evaluate("document.body.innerText").as_str()?.to_owned()).filter(|text| text.contains(phrase))
        })
    }

    fn photograph(&self, name: &str) {
        let picture = curl(self.host, &[&format!("{}/screenshot", self.session)]).json();
        let picture = base64::prelude::BASE64_STANDARD.decode(picture["value"].as_str().unwrap()).unwrap();
        let dir = std::env::var_os("TENURE_SCREENSHOTS").map_or(self.host.dir().to_owned(), Into::into);
        std::fs::write(dir.join(format!("{name}.png")), picture).unwrap();
    }
}

#[test]
fn the_page_needs_a_token_and_follows_a_failover_by_itself() {
    let (bed, _) = deployed();
    let [a, b, c] = bed.hosts();
    c.apply_text(&sleeper("mailer", "['b', 'c', 'a']")).succeeds();
    let browser = Browser::open(c);
    browser.tell("url", &json!({ "url": url(c) }));
    browser.act("#token", "value", &json!({ "text": "guess\n" }));
    assert!(!browser.await_text("the token is unknown").contains(POLICY));

    browser.tell("url", &json!({ "url": c.tenure(&["web", "--node=c"]).succeeds().trim() }));
    assert_says(&browser.await_text(POLICY), &["live", POLICY, "lease", "a", "3 of 3, margin 1"]);
    assert!(!browser.evaluate("location.href").as_str().unwrap().contains("token"));
    browser.act("#filter", "value", &json!({ "text": "WRI" }));
    wait_until("the filter hides the other", || !browser.await_text(POLICY).contains("mailer"));
    browser.act("a[href='#policy=writer']", "click", &json!({}));
    browser.await_text("It is the slot's first holder");

    for (to, note) in [("--to=b", "kernel update"), ("--to=a", "kernel update is done")] {
        c.tenure(&["handoff", POLICY, to, "--note", note]).succeeds();
        browser.await_text(&format!("The note says: \"{note}\""));
    }
    a.power_off();
    browser.await_text("runs with token 4 and has stayed ready");
    let text = browser.await_text("a stopped renewing its lease");
    assert_says(
        &text,
        &[
            "Cure: start a",
            "2 of 3, margin 0",
            "a is excluded: offline",
            "token 3, after handoff",
            "lease_failover",
            "times",
        ],
    );
    assert_eq!(browser.evaluate("document.querySelectorAll('.bar').length"), 4);
    browser.photograph("policy");

    c.tenure(&["handoff", POLICY, "--to=c", "--note", MARKUP]).succeeds();
    browser.await_text(MARKUP);
    assert_eq!(
        browser.evaluate("[document.title, document.querySelectorAll('img, b').length]"),
        json!(["writer · Tenure", 0])
    );

    browser.act(".brand", "click", &json!({}));
    browser.act("#filter", "value", &json!({ "text": "\u{e003}".repeat(3) }));
    c.tenure(&["delete", "mailer"]).succeeds();
    c.apply_text(&sleeper("indexer", "['b', 'c', 'a']")).succeeds();
    assert!(!browser.await_text("indexer").contains("mailer"));
    b.power_off();
    browser.await_text("STALE");
    browser.photograph("overview");
    c.end_agent_with(Signal::KILL);
    browser.await_text("not live");
    c.start_agent_again();
    wait_until("it is live again", || !browser.await_text("live").contains("not live"));

    let errors = browser.tell("se/log", &json!({ "type": "browser" }));
    let is_of_the_network = |error: &&Value| error["source"] == "network";
    assert_eq!(errors.as_array().unwrap().iter().find(|error| !is_of_the_network(error)), None);
}

#[test]
fn the_page_shows_named_leases_members_and_messages_as_text() {
    let bed = Bed::lease_cluster(&["a", "b", "c"], "5s");
    let [a, b, c] = bed.hosts();
    let _wrappers = [a, b].map(|host| bed.contend(host, &[]));
    let browser = Browser::open(c);
    browser.tell("url", &json!({ "url": c.tenure(&["web", "--node=c"]).succeeds().trim() }));
    browser.await_text("named leases");
    browser.act("a[href='#policy=default']", "click", &json!({}));
    assert_says(&browser.await_text("waits (1)"), &[KEY, "holds", "on a", "on b", ": leader", ": voter"]);

    c.tenure(&["bus", "publish", "--sender=<b>app</b>", MARKUP]).succeeds();
    assert_says(&browser.await_text(MARKUP), &["<b>app</b>"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
    browser.photograph("leases");
}
