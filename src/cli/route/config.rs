//! Configuration for other balancers. Only checked names, parsed addresses and numbers go into it.

use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use clap::value_parser;
use tenure_client::Client;
use tenure_client::types::Node;
use tenure_lease::settings::{Listen, Settings, check_name};

use crate::cli::output::say;
use crate::daemon::Address;

#[derive(clap::Args)]
pub struct Options {
    #[arg(ignore_case = true)]
    balancer: Balancer,
    #[arg(value_parser = crate::cli::name)]
    policy: String,
    /// Where the balancer is to listen
    #[arg(long, default_value = "0.0.0.0:80", value_name = "IP:PORT", value_parser = |text: &str| Listen::try_from(text.to_owned()))]
    listen: Listen,
    /// The port on which the copy listens [default: route.port]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The port of the candidates' --holder-listen
    #[arg(long, default_value_t = 7401, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    holder_port: u16,
    /// The port of the candidates' --agent-check-listen
    #[arg(long, default_value_t = 7402, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    agent_check_port: u16,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Balancer {
    Haproxy,
    Nginx,
}

/// A candidate's name, and its host as it is written before a port.
type Server<'a> = (&'a str, String);

pub async fn run(client: &Client, options: &Options) -> anyhow::Result<()> {
    let policy = crate::cli::reading::fresh_or_stale(async |read| client.policy(&options.policy, read).await).await?;
    say(options.text(&policy.settings, &client.nodes().await?.nodes)?)
}

impl Options {
    fn text(&self, settings: &Settings, nodes: &[Node]) -> anyhow::Result<String> {
        let policy = &self.policy;
        let port = self.port.or(settings.route.as_ref().map(|route| route.port));
        let port =
            port.with_context(|| format!("policy {policy} has no [route]; say where its copy listens with --port"))?;
        let port = settings.host_port(port).with_context(|| {
            format!("the container does not publish port {port}; add it to container.ports, or use network = \"host\"")
        })?;
        let servers = settings.candidates.iter().map(|name| Ok((name.as_str(), host_of(name, nodes)?)));
        let servers = servers.collect::<anyhow::Result<Vec<_>>>()?;
        Ok(match self.balancer {
            Balancer::Haproxy => self.haproxy(&servers, port),
            Balancer::Nginx => self.nginx(&servers, port),
        })
    }

    fn haproxy(&self, servers: &[Server], port: u16) -> String {
        let Self { policy, listen, holder_port, agent_check_port, .. } = self;
        let servers = lines(servers, |(name, host)| format!("    server {name} {host}:{port}"));
        format!(
            r#"# Each candidate's agent needs --holder-listen on port {holder_port}, and --agent-check-listen on port {agent_check_port}.
listen {policy}
    bind {listen}
    mode tcp
    balance roundrobin
    retries 3
    option redispatch 1
    timeout connect 1s
    timeout check 500ms
    timeout queue 30s
    timeout client 1h
    timeout server 1h
    # The agent-check gives the weight and the limit. HAProxy keeps its last answer when a host dies, so the
    # ordinary check is what takes such a host out.
    option httpchk GET /v1/policies/{policy}/holder
    default-server check port {holder_port} inter 250ms fall 2 rise 1 weight 100
    default-server agent-check agent-port {agent_check_port} agent-inter 250ms agent-send "{policy}\n"
    # So that HAProxy starts although a dead host's name no longer resolves.
    default-server init-addr libc,none
{servers}"#
        )
    }

    fn nginx(&self, servers: &[Server], port: u16) -> String {
        let Self { policy, listen, holder_port, .. } = self;
        // A variable's name may have only letters, digits and '_', and two policies must not share one.
        let id = format!("tenure_{}", policy.replace('_', "__").replace('-', "_h").replace('.', "_d"));
        let holders = lines(servers, |(_, host)| format!("    server {host}:{holder_port} fail_timeout=1s;"));
        let copies = lines(servers, |(name, host)| format!("upstream {id}.{name}.copy {{ server {host}:{port}; }}"));
        format!(
            r#"# For the http block, as in conf.d. Each candidate's agent needs --holder-listen on port {holder_port}.
# nginx has no active checks, so each request first asks the candidates in turn for a ready holder.
upstream {id}.holders {{
{holders}
    keepalive 16;
    keepalive_timeout 20s;
}}
{copies}

server {{
    listen {listen};

    location / {{
        auth_request /.tenure-holder;
        auth_request_set $tenure_node $upstream_http_tenure_node;
        error_page 500 =503 @no_holder;
        proxy_pass http://{id}.$tenure_node.copy;
        proxy_connect_timeout 1s;
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    }}

    location = /.tenure-holder {{
        internal;
        proxy_pass http://{id}.holders/v1/policies/{policy}/holder?otherwise=404;
        proxy_method GET;
        proxy_http_version 1.1;
        proxy_pass_request_headers off;
        proxy_pass_request_body off;
        proxy_set_header Content-Length "";
        proxy_set_header Connection "";
        proxy_connect_timeout 250ms;
        proxy_read_timeout 250ms;
        proxy_next_upstream error timeout http_404 non_idempotent;
    }}

    location @no_holder {{
        add_header Retry-After 1 always;
        return 503;
    }}
}}"#
        )
    }
}

fn lines(servers: &[Server], line: impl Fn(&Server) -> String) -> String {
    servers.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn host_of(name: &str, nodes: &[Node]) -> anyhow::Result<String> {
    check_name(name).map_err(|error| anyhow!(error))?;
    let address = nodes.iter().find(|node| node.name == name).and_then(|node| node.address.as_ref());
    let address =
        address.with_context(|| format!("candidate {name} has no address, so only route.ingress can reach it"))?;
    Ok(match address.parse().map_err(|error: String| anyhow!(error))? {
        Address::Ip(SocketAddr::V6(socket)) => format!("[{}]", socket.ip()),
        other => other.host().unwrap_or_default(),
    })
}
