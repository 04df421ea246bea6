//! The drivers. Each is a folder whose `parse` makes an [`Address`], through which everything else is reached.
//! No code outside this folder knows which drivers there are.

#[cfg(feature = "mysql")]
pub(super) mod mysql;
#[cfg(feature = "odbc")]
pub(super) mod odbc;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
mod sqlite;
#[cfg(feature = "sqlserver")]
pub(super) mod sqlserver;

use super::core::{ConnectionText, ParsedAddress, keywords};

type Parse = fn(&ConnectionText<'_>) -> ParsedAddress;

struct Driver {
    schemes: &'static [&'static str],
    /// Recognises a connection string that has no scheme.
    recognises: fn(&str) -> bool,
    /// The error is the message for a build that lacks the driver.
    parse: Result<Parse, &'static str>,
}

impl Driver {
    const fn new(schemes: &'static [&'static str], parse: Result<Parse, &'static str>) -> Self {
        Self { schemes, recognises: |_| false, parse }
    }
}

/// A driver's `parse` if its cargo feature is on. The last argument is what a user must install before building it.
macro_rules! feature {
    ($feature:literal, $parse:path, $name:literal $(, $preparation:literal)?) => {{
        #[cfg(feature = $feature)]
        let parse: Result<Parse, &str> = Ok($parse);
        #[cfg(not(feature = $feature))]
        let parse = Err(concat!(
            "this build has no ", $name, "; ", $($preparation, ", then ",)?
            "run `cargo install --path . --features ", $feature, "` in pipeline's source folder"
        ));
        parse
    }};
}

/// The one list of drivers.
const DRIVERS: &[Driver] = &[
    Driver::new(&["sqlite"], Ok(sqlite::parse)),
    Driver::new(&["postgres", "postgresql"], feature!("postgres", postgres::parse, "PostgreSQL driver")),
    Driver::new(&["mysql", "mariadb"], feature!("mysql", mysql::parse, "MySQL driver")),
    Driver {
        recognises: keywords::is_ado,
        ..Driver::new(&["sqlserver", "mssql"], feature!("sqlserver", sqlserver::parse, "SQL Server driver"))
    },
    Driver::new(
        &["odbc"],
        feature!("odbc", odbc::parse, "ODBC", "install unixODBC (on Debian, `apt install unixodbc-dev`)"),
    ),
];

/// The JDBC schemes of databases that have no driver here but ODBC.
const ODBC_ONLY: [&str; 4] = ["oracle", "teradata", "vdb", "denodo"];

pub(super) fn parse_address(connection: &str) -> ParsedAddress {
    let text = ConnectionText::new(connection);
    if ODBC_ONLY.contains(&text.scheme.as_str()) {
        return Err("this database is reached through its ODBC driver, with a URL \
                    such as odbc:DSN=warehouse;UID=etl;password_env=DB_PASSWORD"
            .into());
    }
    let by_scheme = DRIVERS.iter().find(|driver| driver.schemes.contains(&text.scheme.as_str()));
    let driver = by_scheme
        .or_else(|| DRIVERS.iter().find(|driver| (driver.recognises)(connection)))
        .ok_or("a connection URL starts with sqlite:, postgres://, mysql://, sqlserver:// or odbc:")?;
    (driver.parse?)(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_finds_its_driver_or_names_the_missing_feature() {
        for (url, feature, is_built, identity) in [
            ("JDBC:postgresql://u:CANARY@h:1/d", "postgres", cfg!(feature = "postgres"), "postgres://h:1/d"),
            ("mariadb://u:CANARY@h/d", "mysql", cfg!(feature = "mysql"), "mysql://h:3306/d"),
            ("Server=h;Password=a:CANARY", "sqlserver", cfg!(feature = "sqlserver"), "sqlserver://h:1433/"),
            ("odbc:DSN=w;PWD=CANARY", "odbc", cfg!(feature = "odbc"), "odbc:dsn=w"),
        ] {
            let parsed = parse_address(url).map(|address| address.identity());
            if is_built {
                assert_eq!(parsed.unwrap(), identity);
            } else {
                let message = parsed.unwrap_err();
                assert!(message.contains(&format!("--features {feature}`")) && !message.contains("CANARY"));
            }
        }
    }
}
