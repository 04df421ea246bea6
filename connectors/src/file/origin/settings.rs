//! The settings that say what a file means which is not simply new.

use schemars::JsonSchema;
use serde::Deserialize;

use super::names::is_numbered;

/// The remedy for a correction that the destinations cannot take.
pub(super) const START_OVER: &str = "empty the targets, and load every file with --restart --full";

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnChange {
    Reload,
    Skip,
    Stop,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnDuplicate {
    Skip,
    Load,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Name,
    Arrival,
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub is_incremental: bool,
    /// Files are archived or deleted.
    pub retires: bool,
    pub on_change: Option<OnChange>,
    pub on_duplicate: Option<OnDuplicate>,
    pub order: Option<Order>,
}

impl Rules {
    /// Whether new content under this name is the next delivery, and not a correction of the last.
    pub(super) fn reuses(&self, name: &str) -> bool {
        self.order == Some(Order::Arrival) || !is_numbered(name)
    }
}
