//! Helpers for a format's settings.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Builder;

/// The settings of a format that has none.
#[derive(Deserialize, JsonSchema)]
pub struct NoSettings {}

/// The mistakes found in formats' settings, each with the key that it is about.
#[derive(Debug, Default, PartialEq)]
pub struct SettingFaults(Vec<(String, String)>);

impl SettingFaults {
    /// Formats that share a setting find the same fault, which is kept once.
    pub fn add(&mut self, key: &str, message: impl Into<String>) {
        let fault = (key.to_owned(), message.into());
        if !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }

    /// Makes each fault an error of the stage that is being built.
    pub fn report(self, builder: &mut Builder<'_>) {
        for (key, message) in self.0 {
            builder.report_error(&[&key], message);
        }
    }
}
