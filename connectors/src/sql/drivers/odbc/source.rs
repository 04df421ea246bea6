//! An ODBC connection string, less the keys that are ours.

use std::sync::Arc;

use pipeline_api::Secret;
use pipeline_data::did_you_mean;

use super::{Odbc, profile::Profile};
use crate::sql::core::{
    Address, ConnectionText, Database, DriverProperties, ParsedAddress, Password, Purpose, ScriptSyntax,
    SqlResult, Timeouts, keywords,
};

/// The keys by which drivers say where a database is.
const PLACES: [&str; 9] =
    ["dsn", "filedsn", "server", "servername", "host", "dbcname", "dbq", "port", "database"];

#[derive(Clone, Default)]
pub(super) struct DataSource {
    /// Any of the values may be a password.
    pairs: Vec<(String, Secret)>,
    /// The password that is kept elsewhere, which is read into `given` for each connection.
    password: Password,
    visible_only: bool,
    pub dialect: Option<&'static Profile>,
}

pub(in crate::sql::drivers) fn parse(text: &ConnectionText<'_>) -> ParsedAddress {
    Ok(Arc::new(DataSource::parse(text.rest)?))
}

impl Address for DataSource {
    fn properties(&self) -> DriverProperties {
        let script_syntax = ScriptSyntax { batch_lines: &["go", "/"], ..ScriptSyntax::PLAIN };
        DriverProperties { script_syntax, ..DriverProperties::PLAIN }
    }

    /// Shows only the keys that are known to hold no secret.
    fn identity(&self) -> String {
        let places = PLACES.iter().filter_map(|key| Some(format!("{key}={}", self.value(key)?)));
        format!("odbc:{}", places.collect::<Vec<_>>().join(";"))
    }

    fn connect(&self, _purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>> {
        let password = Password { given: self.password.read()?, source: None };
        Ok(Box::new(Odbc::connect(&Self { password, ..self.clone() }, timeouts)?))
    }

    /// Each driver has its own names for its keys.
    fn may_hold_password(&self) -> bool {
        true
    }

    fn is_visible_only(&self) -> bool {
        self.visible_only
    }
}

impl DataSource {
    fn parse(text: &str) -> Result<Self, String> {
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
                key if source.password.take_option(key, &value)? => {}
                "ssh" => return Err("an ODBC driver makes its own connection, which cannot go through `ssh`; open a tunnel with `ssh -L`".into()),
                _ => source.pairs.push((key, value.into())),
            }
        }
        let is_named = |key| source.value(key).is_some_and(|name| !name.is_empty() && !name.contains('@'));
        if !["dsn", "filedsn", "driver"].into_iter().any(is_named) {
            return Err(
                "an ODBC connection string has `DSN=` or `Driver=`, as in odbc:DSN=warehouse;UID=etl".into(),
            );
        }
        Ok(source)
    }

    pub(super) fn value(&self, wanted: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.expose())
    }

    /// Each value that a message must not show.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_secret = |key: &str| {
            ["pwd", "pass", "secret", "token"].iter().any(|part| key.to_ascii_lowercase().contains(part))
        };
        let given = self.pairs.iter().filter(move |(key, _)| is_secret(key)).map(|(_, value)| value.expose());
        given.chain(self.password.given.as_ref().map(Secret::expose)).filter(|secret| !secret.is_empty())
    }

    /// Whether the driver is Oracle's own, as far as can be told before connecting.
    fn is_oracle(&self) -> bool {
        let of_source = |name: &str| {
            let sources = odbc_api::environment().ok()?.data_sources().ok()?;
            sources
                .into_iter()
                .find(|source| source.server_name.eq_ignore_ascii_case(name))
                .map(|source| source.driver)
        };
        let driver = self.value("driver").map(str::to_owned).or_else(|| of_source(self.value("dsn")?));
        let is_named = driver.is_some_and(|driver| regex::regex!("(?i)oracle|sqora").is_match(&driver));
        is_named || self.dialect.is_some_and(|profile| profile.name == "oracle")
    }

    /// `defaults` apply where the user has not set their keys.
    pub(super) fn connection_string(&self, defaults: &[(&str, &str)]) -> Secret {
        let own = self.pairs.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let defaults = defaults.iter().copied().filter(|(key, _)| self.value(key).is_none());
        let is_oracle = self.is_oracle();
        let pair = |(key, value): (&str, &str)| {
            // Oracle's driver would take braces for a part of the password.
            if is_oracle && ["pwd", "password"].contains(&key.to_ascii_lowercase().as_str()) {
                let quote = if value.contains([';', '{', '}']) || value.trim() != value { "\"" } else { "" };
                format!("{key}={quote}{value}{quote};")
            } else if value.contains([';', '{', '}', '+']) || value.trim() != value {
                format!("{key}={{{}}};", value.replace('}', "}}"))
            } else {
                format!("{key}={value};")
            }
        };
        own.chain(self.password.given.as_ref().map(|password| ("PWD", password.expose())))
            .chain(defaults)
            .map(pair)
            .collect::<String>()
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_quoted_as_its_driver_expects() {
        for (driver, given, sent) in
            [("Oracle 21", "a+b", "a+b"), ("Oracle 21", "{a;b}", "\"a;b\""), ("PostgreSQL", "a+b", "{a+b}")]
        {
            let source = DataSource::parse(&format!("Driver={driver};PWD={given}")).unwrap();
            assert_eq!(source.connection_string(&[]).expose(), format!("Driver={driver};PWD={sent};"));
        }
    }
}
