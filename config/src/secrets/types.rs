//! Settings that may hold a password. Their types say so, in the code and in the JSON Schema.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

// Text that no message, log or stored fingerprint may show. It has no `Display`, and `Debug` hides it.
// These comments are not doc comments, which would become the setting's description in the manual.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(#[schemars(extend("format" = "secret"))] String);

impl Secret {
    /// The text itself, to hand to a driver.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

// A name under the file's `connections`, or else a URL or a connection string. `Builder::connection` resolves it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ConnectionRef(#[schemars(with = "String", extend("format" = "connection"))] pub Secret);
