//! schemathesis holds the API to its own OpenAPI document.

use std::fs;

use tenure_integration::bed::{Bed, Outcome};

use crate::common::*;

const CONFIG: &str = r#"
seed = 7400
[generation]
max-examples = 10
database = "none"

# A request can fit the schema and still name no node, or a duration that is none.
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "401", "403", "404", "409", "410", "412", "422"]

# A watch would otherwise go on for minutes.
[[operations]]
include-path-regex = "/watch$"
parameters = { "query.seconds" = 0 }
"#;

#[test]
fn no_request_gets_a_server_error_or_an_answer_that_the_document_does_not_allow() {
    // With no runtime, whatever policy it makes up runs nothing.
    let bed = Bed::new(&["a"]);
    let [a] = bed.hosts();
    bed.form_cluster(&["--runtime=process"]);
    a.apply_text(&sleeper("known", "['a']")).succeeds();
    tenure_integration::bed::wait_until("it has a history", || a.tenure(&["restart", "known"]).code == Some(0));
    a.tenure(&["stop", "known"]).succeeds();
    a.end_agent_with(tenure_integration::bed::Signal::TERM);
    a.start_agent(&["--runtime=none"]);
    let authorization = format!("Authorization: Bearer {}", token(a, "admin"));

    // First with a name that exists, so that the answers have something in them.
    for (parameters, options) in
        [("parameters = { 'path.name' = 'known' }\n", &["--exclude-method=DELETE"][..]), ("", &[])]
    {
        fs::write(a.dir().join("schemathesis.toml"), format!("{parameters}{CONFIG}")).unwrap();
        let mut fuzzer = tool_on(a, "schemathesis/bin/schemathesis");
        fuzzer.args(["--no-color", "run", &format!("{}/v1/openapi.json", url(a))]);
        fuzzer.args([
            "--tls-verify=ca.pem",
            "--header",
            &authorization,
            "--checks=all",
            "--phases=examples,coverage,fuzzing",
        ]);
        let outcome = Outcome::of(fuzzer.args(options));
        assert!(outcome.code == Some(0), "{}{}", outcome.stdout, outcome.stderr);
        assert_says(&outcome.stdout, &["Tested: ", "generated"]);
    }
}
