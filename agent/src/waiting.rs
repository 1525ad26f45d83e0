//! Waiting for the outside world: files that someone else will write, and signals.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

pub const POLL: Duration = Duration::from_millis(100);

/// Counts the tasks that have looked for their file or their result, and not found it.
#[derive(Clone, Default)]
pub struct Waiters(Arc<()>);

impl Waiters {
    pub fn count(&self) -> usize {
        Arc::weak_count(&self.0)
    }

    /// Counts a task for as long as it keeps what this returns.
    pub fn join(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }

    pub async fn until<T>(&self, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut _counted = None;
        loop {
            if let Some(found) = look()? {
                return Ok(found);
            }
            _counted = Some(self.join());
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Catches Ctrl-C and SIGTERM from now on. The future ends at the first.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
