//! libpq's variables. Where a URL is silent they say which server, user and protection are meant, as they do for
//! `psql`.

use crate::sql::core::{Server, Tls};

/// The variables that choose a server, or demand a protection, in a way that we do not support. Each comes with the
/// values that are harmless.
const UNSUPPORTED: [(&str, &[&str]); 8] = [
    ("PGHOSTADDR", &[]),
    ("PGSERVICE", &[]),
    ("PGREQUIRESSL", &["0"]),
    ("PGREQUIREAUTH", &[]),
    ("PGGSSENCMODE", &["disable", "prefer"]),
    ("PGSSLCRL", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
];

/// The variables that stand for an option of a URL.
const OPTIONS: [(&str, &str); 5] = [
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGPASSFILE", "passfile"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
];

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

pub(super) fn defaults() -> Result<Server, String> {
    for (name, harmless) in UNSUPPORTED {
        if variable(name).is_some_and(|value| !harmless.contains(&value.as_str())) {
            return Err(format!(
                "the variable {name} is set, and this connection could not honour it; unset it, and let the URL say how to connect"
            ));
        }
    }
    let authority = variable("PGSSLROOTCERT");
    let trusts_system = authority.as_deref() == Some("system");
    let tls = match variable("PGSSLMODE") {
        Some(mode) => {
            Tls::named(&mode).map_err(|cause| format!("the variable PGSSLMODE is wrong: {cause}"))?
        }
        None if trusts_system => Tls::VerifyHost,
        None => Tls::Prefer,
    };
    let port = variable("PGPORT").map_or(Ok(5432), |port| port.parse());
    Ok(Server {
        host: variable("PGHOST").unwrap_or_default(),
        port: port.map_err(|_| "the variable PGPORT is not the number of a port")?,
        user: variable("PGUSER"),
        database: variable("PGDATABASE"),
        tls,
        authority: if trusts_system { None } else { authority.map(Into::into) },
        certificate: variable("PGSSLCERT").map(Into::into),
        private_key: variable("PGSSLKEY").map(Into::into),
        extra: OPTIONS
            .into_iter()
            .filter_map(|(name, option)| Some((option.into(), variable(name)?)))
            .collect(),
        ..Server::default()
    })
}
