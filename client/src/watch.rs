//! Following changes, across the ends of connections.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use reqwest::Method;
use sse_stream::{Sse, SseStream};

use crate::types::Notice;
use crate::{Client, Error};

/// The agent ends a watch before this, and says something every few seconds.
const LONGEST_CONNECTION: Duration = Duration::from_secs(300);

pub struct Watch {
    client: Client,
    policy: Option<String>,
    /// Where the next connection goes on from. It can be saved, and is good on any node.
    pub cursor: Option<String>,
    stream: Option<BoxStream<'static, Result<Sse, sse_stream::Error>>>,
}

impl Client {
    /// Of one policy, with its audit events, or of all. Nothing is connected until the first `next`.
    pub fn watch(&self, policy: Option<&str>) -> Watch {
        Watch { client: self.clone(), policy: policy.map(str::to_owned), cursor: None, stream: None }
    }
}

impl Watch {
    /// After an error, calling it again goes on from where it was.
    pub async fn next(&mut self) -> Result<Notice, Error> {
        loop {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => self.connect().await?,
            };
            let Some(sse) = stream.next().await else { continue };
            let Sse { event, data, id, .. } = sse.map_err(|error| Error::Watch(error.to_string()))?;
            self.stream = Some(stream);
            let Some((event, data)) = event.zip(data) else { continue };
            let notice = serde_json::from_str(&data).and_then(|data: serde_json::Value| {
                serde_json::from_value(serde_json::json!({ "event": event, "data": data }))
            });
            let notice = notice.map_err(|error| Error::Watch(error.to_string()))?;
            self.cursor = id.or(self.cursor.take());
            return Ok(notice);
        }
    }

    async fn connect(&self) -> Result<BoxStream<'static, Result<Sse, sse_stream::Error>>, Error> {
        let request = match &self.policy {
            Some(name) => self.client.request(Method::GET, &["policies", name, "watch"]),
            None => self.client.request(Method::GET, &["watch"]),
        };
        let request = request.query(&[("after", &self.cursor)]).timeout(LONGEST_CONNECTION);
        Ok(SseStream::from_bytes_stream(self.client.send(request).await?.bytes_stream()).boxed())
    }
}
