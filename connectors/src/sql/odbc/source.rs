//! An ODBC connection string, less the keys that are ours.

use pipeline_data::did_you_mean;

use super::profile::Profile;
use crate::sql::{address::PasswordSource, keywords};

/// The keys by which drivers say where a database is.
const PLACES: [&str; 9] =
    ["dsn", "filedsn", "server", "servername", "host", "dbcname", "dbq", "port", "database"];

#[derive(Clone, Default)]
pub(crate) struct DataSource {
    pairs: Vec<(String, String)>,
    pub password: Option<String>,
    pub password_source: Option<PasswordSource>,
    /// Reading only the rows that row-level security shows is meant.
    pub visible_only: bool,
    pub(super) dialect: Option<&'static Profile>,
}

impl DataSource {
    pub(in crate::sql) fn parse(text: &str) -> Result<Self, String> {
        let mut source = Self::default();
        // A name alone is a DSN.
        let pairs =
            if text.contains('=') { keywords::pairs(text)? } else { vec![("DSN".into(), text.into())] };
        for (key, value) in pairs {
            match key.to_ascii_lowercase().as_str() {
                "dialect" => {
                    let hint = || did_you_mean(&value, Profile::ALL.map(|profile| profile.name));
                    source.dialect = Some(
                        Profile::named(&value).ok_or_else(|| format!("`Dialect` is unknown{}", hint()))?,
                    );
                }
                "visible_only" => {
                    source.visible_only =
                        value.to_ascii_lowercase().parse().map_err(|_| "`visible_only` is true or false")?;
                }
                key if let Some(found) = PasswordSource::named(key, &value) => {
                    source.password_source = Some(found)
                }
                _ => source.pairs.push((key, value)),
            }
        }
        match ["dsn", "filedsn", "driver"]
            .iter()
            .any(|key| source.value(key).is_some_and(|name| !name.is_empty() && !name.contains('@')))
        {
            true => Ok(source),
            false => {
                Err("an ODBC connection string has `DSN=` or `Driver=`, as in odbc:DSN=warehouse;UID=etl"
                    .into())
            }
        }
    }

    pub(super) fn value(&self, wanted: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }

    /// Only the keys that are known to hold no secret.
    pub(in crate::sql) fn identity(&self) -> String {
        let places = PLACES.iter().filter_map(|key| Some(format!("{key}={}", self.value(key)?)));
        format!("odbc:{}", places.collect::<Vec<_>>().join(";"))
    }

    /// Each value that a message must not show.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_secret = |key: &str| {
            ["pwd", "pass", "secret", "token"].iter().any(|part| key.to_ascii_lowercase().contains(part))
        };
        let given = self.pairs.iter().filter(move |(key, _)| is_secret(key)).map(|(_, value)| value.as_str());
        given.chain(self.password.as_deref()).filter(|secret| !secret.is_empty())
    }

    /// `defaults` apply where the user has not set their keys.
    pub(super) fn connection_string(&self, defaults: &[(&str, &str)]) -> String {
        let own = self.pairs.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let defaults = defaults.iter().copied().filter(|(key, _)| self.value(key).is_none());
        let pair = |(key, value): (&str, &str)| match value.contains([';', '{', '}', '+'])
            || value.trim() != value
        {
            true => format!("{key}={{{}}};", value.replace('}', "}}")),
            false => format!("{key}={value};"),
        };
        own.chain(self.password.as_deref().map(|password| ("PWD", password)))
            .chain(defaults)
            .map(pair)
            .collect()
    }
}
