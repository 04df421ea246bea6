//! DEV, TEST or PROD. Only PROD may receive sensitive values.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Environment {
    #[default]
    Dev,
    Test,
    Prod,
}

impl Environment {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "DEV",
            Self::Test => "TEST",
            Self::Prod => "PROD",
        }
    }

    pub fn is_production(self) -> bool {
        self == Self::Prod
    }
}

impl FromStr for Environment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Self::Dev, Self::Test, Self::Prod]
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| format!("unknown environment `{text}`; it must be DEV, TEST or PROD"))
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
