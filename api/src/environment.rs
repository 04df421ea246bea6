//! DEV, TEST, PROD, or an environment that a file declares. Only PROD may receive sensitive values.

use std::{collections::BTreeSet, fmt, str::FromStr};

use parking_lot::Mutex;
use regex::regex;

/// An environment's name, in capitals. Any well-formed name parses; whoever reads a file checks that it is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Environment(&'static str);

impl Environment {
    const DEV: Self = Self("DEV");
    const PROD: Self = Self("PROD");
    /// The environments that need no declaration.
    pub const BUILT_IN: [Self; 3] = [Self::DEV, Self("TEST"), Self::PROD];

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn is_production(self) -> bool {
        self == Self::PROD
    }

    /// Fails unless the environment is one of these.
    pub fn among(self, known: &[Self]) -> Result<Self, String> {
        if known.contains(&self) {
            return Ok(self);
        }
        let mut names: Vec<&str> = known.iter().map(|known| known.name()).collect();
        let last = names.pop().unwrap_or_default();
        Err(format!("unknown environment `{self}`; it must be {} or {last}", names.join(", ")))
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self::DEV
    }
}

impl FromStr for Environment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Each distinct name is kept until the process ends, which lets the type be `Copy`.
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        // The name becomes part of the name of a state folder.
        if !regex!(r"^[A-Za-z][A-Za-z0-9_-]{0,31}$").is_match(text) {
            return Err(format!(
                "`{text}` cannot name an environment: start with a letter, and use at most 32 of A-Z, 0-9, `_` and `-`"
            ));
        }
        let (name, mut names) = (text.to_ascii_uppercase(), NAMES.lock());
        let kept = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        names.insert(kept);
        Ok(Self(kept))
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
