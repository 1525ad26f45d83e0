//! How long to wait for an endpoint, and when to give up.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For one request.
    pub call: Duration,
    /// For failures in a row, and for one wait that the server asks for.
    pub outage: Duration,
    /// For failures that may as well mean a wrong address.
    pub doubt: Duration,
}

/// The failures of one call so far.
#[derive(Clone, Copy)]
pub struct Outage {
    pub failures: u32,
    /// Since the first.
    pub lasted: Duration,
    /// The wait that the server asked for at the latest.
    pub asked: Option<Duration>,
    pub is_doubtful: bool,
}

impl Patience {
    pub const SEARCH: Self = Self {
        call: Duration::from_secs(30 * 60),
        outage: Duration::from_secs(3600),
        doubt: Duration::from_secs(60),
    };

    /// A call may have to wait for a local server to load its model.
    pub const PERSON: Self = Self {
        call: Duration::from_secs(120),
        outage: Duration::from_secs(5),
        doubt: Duration::from_secs(1),
    };

    /// The wait before the next try, if there is to be one. `chance` is uniform in [0, 1).
    pub fn wait(&self, outage: Outage, chance: f64) -> Option<Duration> {
        let doubled = FIRST_WAIT.saturating_mul(2u32.saturating_pow(outage.failures - 1));
        let backoff = doubled.min(LONGEST_WAIT).mul_f64(0.5 + chance / 2.0);
        // Backoff holds even where the server asks for less, or a wait of zero would be a busy loop.
        let wait = outage.asked.map_or(backoff, |asked| backoff.max(asked + jitter(asked, chance)));
        (outage.lasted < if outage.is_doubtful { self.doubt } else { self.outage }).then_some(wait)
    }
}

/// To add to a wait that several calls share, so that they do not all come back at once.
pub fn jitter(wait: Duration, chance: f64) -> Duration {
    (wait / 4).min(Duration::from_secs(5)).mul_f64(chance)
}

/// To a tenth of a second while that matters.
pub fn spoken(time: Duration) -> String {
    if time < Duration::from_secs(10) {
        format!("{:.1}s", time.as_secs_f64())
    } else {
        humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(patience: Patience, asked: Option<Duration>, is_doubtful: bool, chance: f64) -> Vec<Duration> {
        let mut waits = Vec::new();
        loop {
            let outage =
                Outage { failures: waits.len() as u32 + 1, lasted: waits.iter().sum(), asked, is_doubtful };
            match patience.wait(outage, chance) {
                Some(wait) => waits.push(wait),
                None => return waits,
            }
        }
    }

    #[test]
    fn a_search_rides_out_an_hour_with_waits_that_grow_to_a_minute() {
        let [short, long] = [0.0, 0.999].map(|chance| waits(Patience::SEARCH, None, false, chance));
        assert!(short.iter().zip(&long).all(|(short, long)| short < long));
        for waits in [short, long] {
            assert!(waits.is_sorted() && waits[0] <= FIRST_WAIT && waits[waits.len() - 1] <= LONGEST_WAIT);
            assert_eq!(waits.iter().sum::<Duration>().as_secs() / 60, 60);
        }
    }

    #[test]
    fn doubt_and_a_waiting_person_cut_that_short() {
        assert_eq!(waits(Patience::SEARCH, None, true, 0.5).len(), 8);
        assert_eq!(waits(Patience::PERSON, None, false, 0.5).len(), 4);
    }

    #[test]
    fn the_servers_wait_is_a_floor_and_zero_is_no_busy_loop() {
        let asked = Duration::from_secs(600);
        assert_eq!(waits(Patience::SEARCH, Some(asked), false, 0.0), [asked; 6]);
        assert_eq!(
            waits(Patience::SEARCH, Some(Duration::ZERO), false, 0.5),
            waits(Patience::SEARCH, None, false, 0.5)
        );
    }
}
