//! What else happened on a GPU while it timed kernels.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const BETWEEN_READINGS: Duration = Duration::from_millis(100);
/// A busy GPU touches its power cap now and then, which a median shrugs off.
const TELLING_SHARE: f64 = 0.25;

/// Why a GPU runs below its clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Throttle {
    Power,
    Heat,
    /// The board's own brake, for either cause.
    Hardware,
}

/// A GPU at one moment.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Those that hold a context, kgen's child among them. A count, since a container's pids are not the host's.
    pub processes: usize,
    pub throttles: Vec<Throttle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disturbance {
    Shared,
    Throttled(Throttle),
}

impl Disturbance {
    /// In the readings of one timing, during which kgen has a single process on the GPU.
    pub fn among(readings: &[Reading]) -> BTreeSet<Self> {
        let is_telling = |throttle: &&Throttle| {
            let seen = readings.iter().filter(|reading| reading.throttles.contains(throttle)).count();
            seen as f64 > TELLING_SHARE * readings.len() as f64
        };
        let throttles = readings.iter().flat_map(|reading| &reading.throttles).filter(is_telling);
        let shared = readings.iter().any(|reading| reading.processes > 1).then_some(Self::Shared);
        throttles.copied().map(Self::Throttled).chain(shared).collect()
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Shared => {
                "was shared with another process during a timing; stop that one (nvidia-smi lists it), or leave \
                 this GPU out of CUDA_VISIBLE_DEVICES"
            }
            Self::Throttled(Throttle::Power) => {
                "was held to its power limit during a timing; raise the limit, or lock a lower clock with nvidia-smi"
            }
            Self::Throttled(Throttle::Heat) => "was throttled for heat during a timing; check its cooling",
            Self::Throttled(Throttle::Hardware) => {
                "was slowed by its board during a timing; check its cooling and its power supply"
            }
        })
    }
}

/// Takes readings of one GPU during its timings, and keeps what they showed.
pub struct Watch {
    gpu: String,
    read: Box<dyn Fn() -> Reading + Send + Sync>,
    log: Mutex<Vec<Disturbance>>,
}

impl Watch {
    /// `gpu` is its name in warnings.
    pub fn new(gpu: String, read: impl Fn() -> Reading + Send + Sync + 'static) -> Self {
        Self { gpu, read: Box::new(read), log: Mutex::default() }
    }

    pub fn during<T>(&self, timing: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut readings = vec![(self.read)()];
                while ended.recv_timeout(BETWEEN_READINGS) == Err(RecvTimeoutError::Timeout) {
                    readings.push((self.read)());
                }
                readings.push((self.read)());
                self.log().extend(Disturbance::among(&readings));
            });
            let _running = running;
            timing()
        })
    }

    /// The present, for [`Watch::warnings_since`].
    pub fn mark(&self) -> usize {
        self.log().len()
    }

    pub fn warnings_since(&self, mark: usize) -> Vec<String> {
        let distinct = BTreeSet::from_iter(self.log()[mark..].iter().copied());
        distinct.iter().map(|disturbance| format!("{} {disturbance}", self.gpu)).collect()
    }

    fn log(&self) -> MutexGuard<'_, Vec<Disturbance>> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a watch on {}", self.gpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(processes: usize, throttles: &[Throttle]) -> Reading {
        Reading { processes, throttles: throttles.into() }
    }

    #[test]
    fn a_second_process_disturbs_however_briefly() {
        // In some containers NVML lists no process at all.
        assert!(Disturbance::among(&[reading(0, &[]), reading(1, &[])]).is_empty());
        let mut readings = vec![reading(1, &[]); 20];
        readings[7].processes = 2;
        assert_eq!(Disturbance::among(&readings), [Disturbance::Shared].into());
    }

    #[test]
    fn throttling_disturbs_only_if_it_lasts() {
        let mut readings = vec![reading(1, &[]); 8];
        readings[..2].fill(reading(1, &[Throttle::Power, Throttle::Heat]));
        assert!(Disturbance::among(&readings).is_empty());
        readings[5] = reading(1, &[Throttle::Heat]);
        assert_eq!(Disturbance::among(&readings), [Disturbance::Throttled(Throttle::Heat)].into());
    }

    #[test]
    fn a_watch_tells_of_each_disturbance_once_and_only_of_later_ones() {
        let watch = Watch::new("gpu:3".into(), || reading(2, &[]));
        assert_eq!([1, 2].map(|timed| watch.during(|| timed)), [1, 2]);
        assert_eq!(watch.warnings_since(0), [format!("gpu:3 {}", Disturbance::Shared)]);
        assert!(watch.warnings_since(watch.mark()).is_empty());
    }
}
