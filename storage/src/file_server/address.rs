//! The server that a path names, and how to log in to it.

use percent_encoding::percent_decode_str;
use pipeline_api::{Location, Network, Secret};
use regex::regex;

use crate::runtime::variable;

pub(crate) struct Address {
    /// The scheme and the authority, with no password, and a `/` at the end.
    pub root: Location,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// An IPv6 address is without its brackets.
    pub host: String,
    pub port: Option<u16>,
    pub network: Network,
}

impl Address {
    /// The password is the one in `path`, or else the one in `password_variable`. No error quotes the path.
    pub(super) fn parse(path: &str, password_variable: &str, network: &Network) -> Result<Self, String> {
        let form =
            regex!(r"^\w+://(?:([^/:]+)(?::([^/]*))?@)?(?:(\w[\w.-]*)|\[([\da-fA-F:]+)\])(?::(\d+))?(?:/|$)");
        let misspelt = || {
            format!(
                "a path on a server looks like sftp://user@host:22/folder/file; \
                 percent-encode a password in it, or give that in {password_variable}"
            )
        };
        // What follows a `/` that is not encoded would pass for a folder, and be shown.
        let may_be_cut = regex!(r"^\w+://[^/]*:[^/]*/[^/]*@").is_match(path);
        let parts = form.captures(path).filter(|_| !may_be_cut).ok_or_else(misspelt)?;
        let decoded = |group| {
            parts.get(group).map(|part| percent_decode_str(part.as_str()).decode_utf8_lossy().into_owned())
        };
        let location = Location::parse(path);
        Ok(Self {
            root: location.folders().next().unwrap_or_else(|| location.as_folder()),
            user: decoded(1),
            password: decoded(2).or_else(|| variable(password_variable)).map(Secret::from),
            host: decoded(3).or(decoded(4)).unwrap_or_default(),
            port: parts.get(5).map(|port| port.as_str().parse()).transpose().map_err(|_| misspelt())?,
            network: network.clone(),
        })
    }

    /// The path on the server. One that starts with `~/` lies below `home`, the folder of the login.
    pub(super) fn path_of(location: &Location, home: &str) -> String {
        let path = location.authority_and_path().1.trim_end_matches('/');
        match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some("") => home.into(),
            Some(rest) => format!("{}{rest}", home.trim_end_matches('/')),
            None => format!("/{path}"),
        }
    }
}
