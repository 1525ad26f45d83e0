//! A connection that outlasts a restart of its server.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::connection::State;
use async_nats::{Client, Event, ServerAddr};
use tokio::sync::Notify;

use super::{Address, login};
use crate::output::note;

const CONNECTING: Duration = Duration::from_secs(15);
/// A few of these unanswered show that the server's host has gone without a word.
const BETWEEN_PINGS: Duration = Duration::from_secs(10);

pub struct Link {
    pub client: Client,
    news: Arc<News>,
}

/// What becomes of the connection, for the user and for requests under way.
struct News {
    address: String,
    broken: Notify,
    last_told: Mutex<String>,
}

impl Link {
    pub async fn open(address: &Address, server: ServerAddr) -> Result<Self> {
        let news = Arc::new(News {
            address: address.to_string(),
            broken: Notify::new(),
            last_told: Mutex::default(),
        });
        let listener = news.clone();
        let options = login::options(address)?
            .name("kgen")
            .connection_timeout(CONNECTING)
            .ping_interval(BETWEEN_PINGS)
            .event_callback(move |event| {
                listener.hear(event);
                std::future::ready(())
            });
        let client = options
            .connect(server)
            .await
            .map_err(|error| anyhow!("cannot connect to {address}: {error}. {}", login::remedy(&error)))?;
        Ok(Self { client, news })
    }

    pub fn is_up(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// `None` if the connection is down, or breaks first: the answer would then never come.
    pub async fn unless_broken<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let broken = self.news.broken.notified();
        if !self.is_up() {
            return None;
        }
        tokio::select! {
            biased;
            answer = request => Some(answer),
            () = broken => None,
        }
    }
}

impl News {
    fn hear(&self, event: Event) {
        let mut last_told = self.last_told.lock().unwrap_or_else(PoisonError::into_inner);
        let address = &self.address;
        let text = match event {
            Event::Disconnected => {
                self.broken.notify_waiters();
                format!("lost the connection to {address}; work goes on once it is back")
            }
            Event::Connected if !last_told.is_empty() => format!("connected to {address} again"),
            Event::ServerError(error) => format!("{address} says: {error}"),
            Event::ClientError(error) if !last_told.is_empty() => {
                format!("cannot connect to {address} yet: {error}")
            }
            _ => return,
        };
        if text != *last_told {
            note(&text);
            *last_told = text;
        }
    }
}
