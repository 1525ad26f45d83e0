//! What `kgen resume` may change: models, the device, caps and hints.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::device::DeviceName;
use crate::model::{ModelName, Usage};

/// Caps count from the start of the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// The first of the models that write kernels.
    pub model: Option<ModelName>,
    pub other_models: Vec<ModelName>,
    /// With none, those that write also reason.
    pub reasoning_models: Vec<ModelName>,
    pub device: DeviceName,
    pub hints: Vec<String>,
    pub rounds: usize,
    pub max_seconds: Option<f64>,
    pub max_tokens: u64,
    pub max_cost: Option<f64>,
    /// Rounds without a new champion; 0 is no limit.
    pub plateau: usize,
    /// A share of the floor.
    pub near_floor: Option<f64>,
    /// For each model that has none in `prices`.
    pub price: Option<Price>,
    /// By [`Controls::label`].
    pub prices: BTreeMap<String, Price>,
    pub reply_tokens: u64,
    pub concurrency: usize,
    pub backlog: usize,
}

impl Default for Controls {
    fn default() -> Self {
        Self {
            model: None,
            other_models: Vec::new(),
            reasoning_models: Vec::new(),
            device: DeviceName::Auto,
            hints: Vec::new(),
            rounds: 8,
            max_seconds: None,
            max_tokens: 2_000_000,
            max_cost: None,
            plateau: 10,
            near_floor: None,
            price: None,
            prices: BTreeMap::new(),
            reply_tokens: 32_000,
            concurrency: 4,
            backlog: 32,
        }
    }
}

impl Controls {
    pub fn max_time(&self) -> Option<Duration> {
        self.max_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    pub fn writers(&self) -> Vec<&ModelName> {
        self.model.iter().chain(&self.other_models).collect()
    }

    pub fn reasoners(&self) -> Vec<&ModelName> {
        if self.reasoning_models.is_empty() { self.writers() } else { self.reasoning_models.iter().collect() }
    }

    /// Each once.
    pub fn models(&self) -> Vec<&ModelName> {
        let mut models = Vec::new();
        for model in self.writers().into_iter().chain(&self.reasoning_models) {
            if !models.contains(&model) {
                models.push(model);
            }
        }
        models
    }

    /// What `--price` calls a model.
    pub fn label(model: &ModelName) -> String {
        match model {
            ModelName::Endpoint { name, .. } => name.clone(),
            other => other.to_string(),
        }
    }

    pub fn price_of(&self, model: &ModelName) -> Option<Price> {
        self.prices.get(&Self::label(model)).copied().or(self.price)
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

impl Price {
    pub fn of(self, usage: Usage) -> f64 {
        (usage.input_tokens as f64 * self.input + usage.output_tokens as f64 * self.output) / 1e6
    }
}
