//! One replica of a service whose sweep must run on one replica at a time.
//!
//!     TENURE_API_TOKEN=... cargo run -p tenure-client --example sweep -- a.example:7400 b.example:7400 c.example:7400

use std::time::Duration;

use tenure_client::{ApiToken, Client, Leases, Wanted};
use tenure_lease::Token;

async fn sweep(token: Token) {
    for part in 1..=20 {
        println!("sweeping part {part} with token {token}");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let token: ApiToken = std::env::var("TENURE_API_TOKEN")?.parse()?;
    let nodes = std::env::args().skip(1).map(|server| Client::remote(&server, &token, None));
    let mut nodes = nodes.collect::<Result<Vec<_>, _>>()?.into_iter();
    let leases = Leases::new(nodes.next().ok_or("name at least one node")?, nodes);

    let guard = leases.acquire("sweep", &Wanted::default()).await?;
    tokio::select! {
        biased;
        reason = guard.lost() => return Err(format!("the lease was lost: {reason}").into()),
        () = sweep(guard.token()) => guard.release().await?,
    }
    leases.publish(Some("sweeper"), "the sweep is done").await?;
    Ok(())
}
