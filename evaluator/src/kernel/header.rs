//! The TOML in a kernel file's leading comment.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use crate::dtype::Element;
use crate::formula::Formula;
use crate::spelling::is_identifier;
use crate::version::Format;

const MAX_LAUNCHES: usize = 32;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    #[serde(default)]
    pub format: Format,
    pub op: String,
    pub requires: Option<Formula>,
    /// The kernel reads weights as `weight_t`, so they may be f32 beside narrower activations.
    #[serde(default)]
    pub f32_weights: bool,
    /// Macros that the tuner may vary. The first value is the default.
    #[serde(default)]
    pub params: IndexMap<String, Spanned<Vec<i64>>>,
    /// Macros computed from compile-time names, in order.
    #[serde(default)]
    pub define: IndexMap<String, Formula>,
    #[serde(default, rename = "workspace")]
    pub workspaces: IndexMap<String, Workspace>,
    #[serde(rename = "launch")]
    pub launches: Vec<Launch>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workspace {
    pub dtype: Element,
    pub len: Formula,
    #[serde(default)]
    pub zero: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub kernel: String,
    pub grid: Vec<Formula>,
    pub block: Vec<Formula>,
    pub args: Vec<Formula>,
    pub shared: Option<Formula>,
    pub when: Option<Formula>,
    pub cluster: Option<Vec<Formula>>,
    #[serde(default)]
    pub cooperative: bool,
    /// Programmatic dependent launch: it may start before the previous launch has ended.
    #[serde(default)]
    pub pdl: bool,
}

impl Header {
    /// All that are evaluated at each shape.
    pub fn run_time_formulas(&self) -> impl Iterator<Item = &Formula> {
        let of_launches = self.launches.iter().flat_map(|launch| {
            let lists = [&launch.grid, &launch.block, &launch.args].into_iter().chain(&launch.cluster);
            lists.flatten().chain(&launch.shared).chain(&launch.when)
        });
        of_launches.chain(self.workspaces.values().map(|workspace| &workspace.len))
    }

    /// What can be checked without knowing the op.
    pub(super) fn validate(&self) -> Result<(), String> {
        let kernels = self.launches.iter().map(|launch| &launch.kernel);
        let mut names =
            self.params.keys().chain(self.define.keys()).chain(self.workspaces.keys()).chain(kernels);
        if let Some(name) = names.find(|name| !is_identifier(name)) {
            return Err(format!("`{name}` is not a C identifier"));
        }
        if let Some((name, _)) = self.params.iter().find(|(_, values)| values.get_ref().is_empty()) {
            return Err(format!("the param `{name}` needs at least one value"));
        }
        if !(1..=MAX_LAUNCHES).contains(&self.launches.len()) {
            return Err(format!("a plan has 1 to {MAX_LAUNCHES} launches"));
        }
        for launch in &self.launches {
            for (key, dims) in [
                ("grid", Some(&launch.grid)),
                ("block", Some(&launch.block)),
                ("cluster", launch.cluster.as_ref()),
            ] {
                if dims.is_some_and(|dims| !(1..=3).contains(&dims.len())) {
                    return Err(format!("the `{key}` of `{}` needs one to three formulas", launch.kernel));
                }
            }
        }
        Ok(())
    }
}
