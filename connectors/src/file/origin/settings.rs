//! The settings that say what a file means which is not simply new.

use schemars::JsonSchema;
use serde::Deserialize;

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
