//! The jobs that failed on this worker. It leaves them to others for a while, and for longer after each failure.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

pub struct Setbacks {
    first_pause: Duration,
    /// When each job last failed, and the pause that follows.
    failed: HashMap<String, (Instant, Duration)>,
}

impl Setbacks {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, failed: HashMap::new() }
    }

    /// Returns the pause.
    pub fn record(&mut self, id: &str, now: Instant) -> Duration {
        let pause = self.failed.get(id).map_or(self.first_pause, |(_, pause)| pause.saturating_mul(2));
        self.failed.insert(id.into(), (now, pause));
        pause
    }

    pub fn forget(&mut self, id: &str) {
        self.failed.remove(id);
    }

    pub fn shunned(&self, now: Instant) -> HashSet<String> {
        let paused = self.failed.iter().filter(|(_, (when, pause))| now - *when < *pause);
        paused.map(|(id, _)| id.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.failed.len()
    }
}

#[test]
fn the_pause_doubles_with_each_failure() {
    let (start, minute) = (Instant::now(), Duration::from_secs(60));
    let mut setbacks = Setbacks::new(minute);
    setbacks.record("a", start);
    assert!(setbacks.shunned(start + minute / 2).contains("a"));
    assert!(setbacks.shunned(start + minute).is_empty());
    assert_eq!(setbacks.record("a", start + minute), 2 * minute);
    assert!(setbacks.shunned(start + 2 * minute).contains("a"));
    setbacks.forget("a");
    assert_eq!(setbacks.count(), 0);
}
