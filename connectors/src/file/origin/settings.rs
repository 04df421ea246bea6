//! The settings that say what a file means which is not simply new.

use pipeline_api::Location;
use schemars::JsonSchema;
use serde::Deserialize;

use super::names::{is_dated, is_numbered};
use crate::file::members::containers_of;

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
        // A member's number, as in `daily.zip/part1.csv`, only tells it from the others of its delivery.
        let is_one_delivery = match containers_of(&Location::parse(name)).next() {
            Some((container, member)) => is_numbered(container.as_str()) || is_dated(member),
            None => is_numbered(name),
        };
        self.order == Some(Order::Arrival) || !is_one_delivery
    }
}
