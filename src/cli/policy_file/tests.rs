use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const INDEXER: &str = include_str!("../../../examples/indexer.toml");
const WEB: &str = include_str!("../../../examples/web.toml");
const HEAD: &str = "name = \"job\"\ncandidates = [\"a\"]\n";

fn parse(text: &str) -> Result<Settings, String> {
    PolicyFile::parse("job.toml".into(), text).map(|(_, settings)| settings).map_err(|error| error.to_string())
}

#[test]
fn the_examples_are_valid() {
    let indexer = parse(INDEXER).unwrap();
    assert_eq!(indexer.candidates, ["a", "b", "c"]);
    assert_eq!(indexer.container.unwrap().env["RUST_LOG"].expose(), "info");
    assert_eq!(parse(include_str!("../../../examples/routed.toml")).unwrap().route.unwrap().max_connections, 200);
    assert!(parse(include_str!("../../../examples/process.toml")).unwrap().process.is_some());
    let web = parse(WEB).unwrap();
    assert_eq!(web.health.unwrap().http.unwrap().path, "/ready");
    let Container { ports, limits, .. } = web.container.unwrap();
    assert_eq!((ports[0].host, ports[0].container), (80, 8080));
    assert_eq!((limits.memory.unwrap().bytes(), limits.cpus.unwrap().nanos()), (512 << 20, 1_500_000_000));
}

#[test]
fn a_setting_spelled_another_way_is_the_same() {
    for (one, other) in [
        ("\"512m\"", "'0.5 GiB'"),
        ("\"512m\"", "'512MB'"),
        ("80:8080", " 80:8080/TCP"),
        ("http://127.0.0.1", "HTTP://127.0.0.1"),
        ("\"1000\"", "1000"),
        ("1.5", "'1.5'"),
    ] {
        assert!(WEB.contains(one));
        assert_eq!(parse(&WEB.replace(one, other)), parse(WEB));
    }
}

#[test]
fn no_complaint_quotes_a_login() {
    for login in [
        "registry = 'me:hunter22'",
        "registry = { username = 'me', password = hunter22 }",
        "registry = { username = 'me', password = ['hunter22'] }",
        "registry = { password = 'hunter22' }",
        "registry = { username = '', password = 'hunter22' }",
        "password = 'hunter22'",
        "password = hunter22",
    ] {
        let error = parse(&format!("{HEAD}[container]\nimage = 'x'\n{login}")).unwrap_err();
        assert!(error.starts_with("job.toml:5") && !error.contains("hunter22"), "{error}");
    }
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    for variant in [
        format!("\u{feff}{}", INDEXER.replace('\n', "\r\n")),
        INDEXER.replace("lease_ttl", "Lease-TTL").replace("[container]", "[Container]"),
        INDEXER.replace("\"strict\"", "\"Strict\"").replace("\"b\"", "\" B\""),
    ] {
        assert_eq!(parse(&variant), parse(INDEXER));
    }
}

#[test]
fn users_own_keys_and_values_are_kept_as_typed() {
    let settings = parse(&format!("{HEAD}[process]\ncommand = [\"X\"]\nenv = {{ my_Key = 1.50, On = true }}")).unwrap();
    let Process { command, env, .. } = settings.process.unwrap();
    assert_eq!((command[0].as_str(), env["my_Key"].expose(), env["On"].expose()), ("X", "1.50", "true"));
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let run = "[process]\ncommand = [\"x\"]\n";
    let image = "[container]\nimage = 'x'\n";
    for (rest, complaint) in [
        (format!("lease_tll = \"5s\"\n{run}"), "job.toml:3: unknown key \"lease_tll\"; did you mean lease_ttl?"),
        (format!("lease_ttl = 5\n{run}"), "job.toml:3: lease_ttl: a duration needs quotes and a unit"),
        (format!("lease_ttl = \"1ms\"\n{run}"), "job.toml:3: lease_ttl: the lease ttl must be from 500ms to 5m"),
        (format!("NAME = \"x\"\n{run}"), "job.toml:3: name is given twice"),
        (format!("{run}lease_ttl = \"1s\""), "job.toml:5: lease_ttl does not belong in [process]"),
        (format!("{run}[adopt]\nnode = 'a'\ncontainer = 'x'"), "job.toml:5: adopt: only a container can be adopted"),
        (format!("settle = 5\n{run}"), "job.toml:3: settle: a duration needs quotes and a unit"),
        (format!("fallback_after = '5s'\n{run}"), "job.toml:3: fallback_after: this has no effect without fallback"),
        (format!("{run}[route]"), "job.toml:5: route.port: give the port on which the copy listens"),
        (format!("{run}[route]\nport = 1\nlisten = 80"), "job.toml:5: route.ingress: name the nodes that listen"),
        (
            format!("{run}[route]\nport = 1\nlisten = \"a:80\""),
            "job.toml:7: route.listen: \"a:80\" is not an IP address",
        ),
        (format!("{run}[route]\nport = 1\ndrain = 5"), "job.toml:7: route.drain: a duration needs quotes"),
        (format!("{run}env_file = '.env'"), "job.toml:5: process.env_file: this must be an absolute path"),
        (format!("{run}[health]"), "job.toml:5: health: give exactly one of http, tcp, exec and docker"),
        (format!("{run}[process.health]"), "job.toml:5: write [health], which is not a part of [process]"),
        (format!("{run}[health]\ndocker = true"), "job.toml:6: health.docker: only a container has"),
        (format!("{run}[health]\nhttp = '/ready'"), "job.toml:6: health.http: write the URL like"),
        (format!("{run}[health]\nhttp = 'https://[::1]/'"), "job.toml:6: health.http: a check cannot use TLS"),
        (format!("{run}[health]\ntcp = 'db:5432'"), "job.toml:6: health.tcp: a check reaches the copy itself"),
        (format!("{run}[health]\ntcp = 70000"), "job.toml:6: health.tcp: \"70000\" is not a port"),
        (format!("{run}[health]\ntcp = 1\ninterval = 5"), "job.toml:7: health.interval: a duration needs quotes"),
        (format!("{run}[health]\ntcp = 1\ntimeout = '0s'"), "job.toml:7: health.timeout: this must be from 100ms"),
        (format!("{run}[health]\ntcp = 1\nfailures = 0"), "job.toml:7: health.failures: this must be from 1"),
        (format!("{run}[health]\nintervall = '1s'"), "job.toml:6: unknown key \"intervall\"; did you mean interval?"),
        (format!("{image}memory = '1g'"), "job.toml:5: memory belongs under [container.limits]"),
        (format!("{image}limits.memory = 512"), "job.toml:5: container.limits.memory: \"512\" is not a size"),
        (format!("{image}limits.memory = '1m'"), "job.toml:5: container.limits.memory: Docker needs at least 6m"),
        (format!("{image}limits.cpus = 0.0"), "job.toml:5: container.limits.cpus: cpus must be from 0.01"),
        (format!("{image}limits.pids = 0"), "job.toml:5: container.limits.pids: this must be above zero"),
        (format!("{image}ports = [80]"), "job.toml:5: container.ports: give the host's port too, like \"80:80\""),
        (
            format!("{image}ports = ['1:2',\n'1:3']"),
            "job.toml:6: container.ports: the host's port 1 is published twice",
        ),
        (format!("{image}network = 'host'\nports = ['1:2']"), "job.toml:6: container.ports: the network \"host\""),
        (format!("{image}mounts = ['/a:/b:readonly']"), "job.toml:5: container.mounts: \"readonly\" is not an option"),
        (format!("{image}mounts = ['/a:/b', '/c:/b/']"), "job.toml:5: container.mounts: /b is mounted twice"),
        (format!("{image}registry.username = 'u'"), "job.toml:5: container.registry: give either password or"),
        ("[process]\ncommand = \"x y\"".into(), "job.toml:4: process.command: this must be a list"),
        ("[process]\ncommand = [\n\"x\",\n1]".into(), "job.toml:6: process.command: invalid type: integer"),
        ("[container]\nuser = \"x\"".into(), "job.toml:3: container: missing field `image`"),
        (format!("image = \"x\"\n{run}"), "job.toml:3: image belongs under [container]"),
        ("container = [\"x\"]".into(), "job.toml:3: container: this must be a table: [container]"),
        ("replicas = 2".into(), "job.toml:3: replicas: the policy has nothing to run"),
    ] {
        let error = parse(&format!("{HEAD}{rest}")).unwrap_err();
        assert!(error.starts_with(complaint), "{error}");
    }
}

#[test]
fn a_string_of_several_lines_is_the_same_with_crlf() {
    let text = format!("{HEAD}[process]\ncommand = ['sh', '-c', '''\none\ntwo''']");
    assert_eq!(parse(&text.replace('\n', "\r\n")).unwrap(), parse(&text).unwrap());
}

#[test]
fn a_complaint_quotes_the_faulty_setting_and_no_more_of_its_line() {
    for (rest, quote) in [
        ("lease_ttl = \"1ms\" # soon", "    3 | lease_ttl = \"1ms\""),
        ("stop_grace = 5s\n", "    3 | stop_grace = 5s"),
        ("[container]\nimage = 'x'\nmounts = [\n  '/a:/a',\n  'b',\n]", "    7 | 'b',"),
        ("process = { env.A = 'hunter22', command = [], env.B = 'hunter22' }", "    3 | command = []"),
    ] {
        let error = parse(&format!("{HEAD}{rest}")).unwrap_err();
        assert_eq!(error.lines().nth(1), Some(quote), "{error}");
    }
}

#[test]
fn characters_pasted_from_a_page_are_named() {
    for line in ["witness\u{a0}= \"auto\"", "witness = “auto”"] {
        let error = parse(&format!("{HEAD}{line}")).unwrap_err();
        assert!(error.starts_with("job.toml:3") && error.contains("curly quote or a no-break space"), "{error}");
    }
}

#[test]
fn no_complaint_quotes_a_value_of_env() {
    for env in ["{ KEY = hunter22 }", "{ KEY = [\"hunter22\"] }", "\"KEY=hunter22\"", "[\"KEY=hunter22\"]"] {
        let error = parse(&format!("{HEAD}[process]\ncommand = [\"x\"]\nenv = {env}")).unwrap_err();
        assert!(error.starts_with("job.toml:5") && !error.contains("hunter22"), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_is_valid_or_refused_by_name(start in 0..INDEXER.len(), length in 0..20_usize, patch in "[\\PC\n]{0,8}") {
        let damaged = format!("{}{patch}{}", &INDEXER[..start], &INDEXER[(start + length).min(INDEXER.len())..]);
        match parse(&damaged) {
            Ok(settings) => prop_assert_eq!(settings.validate(), Ok(())),
            Err(error) => prop_assert!(error.starts_with("job.toml"), "{}", error),
        }
    }
}
