//! What the chart refuses, and what it makes of a user's text.

use tenure_integration::bed::{Bed, Outcome};

use crate::common::{VERSION, repository, shell};

const EVERYTHING: &str = "--set relay.enabled=true,relay.from[0].ipBlock.cidr=192.0.2.0/24,antiAffinity=preferred \
    --set controller.enabled=true,controller.tokenSecret=x,serviceMonitor.enabled=true,serviceMonitor.tokenSecret=x";

#[test]
fn the_chart_is_clean_and_refuses_values_that_cannot_work() {
    let bed = Bed::new(&["laptop"]);
    let helm = |line: &str| Outcome::of(&mut shell(bed.host("laptop"), &repository(""), &format!("helm {line}")));
    helm("lint --strict helm").succeeds();
    helm(&format!("lint --strict helm {EVERYTHING}")).succeeds();
    let chart = helm("show chart helm").succeeds();
    assert!(["\nversion", "\nappVersion"].iter().all(|key| chart.contains(&format!("{key}: {VERSION}\n"))), "{chart}");

    for (values, cause) in
        [("replicas=4", "replicas"), ("replica=3", "replica"), ("controller.enabled=true", "tokenSecret")]
    {
        helm(&format!("template tenure helm --set {values}")).fails_saying(&[cause]);
    }
    helm("template my.tenure helm").fails_saying(&["no dot"]);

    let odd = helm(r#"template no helm --set-json 'podAnnotations={"a":"b\nc: {{ d }}"}' --set-string image.tag=1.10"#);
    let odd = odd.succeeds();
    assert!([r#"name: "no""#, r#""b\nc: {{ d }}""#, r#""tenure:1.10""#].iter().all(|it| odd.contains(it)), "{odd}");
}
