//! The storages: a local disk, the standard streams, and one for each scheme in [`SCHEMES`].
//! No other crate knows which storage a path is in.

// A build with only some of the remote storages leaves unused a part of what they share.
#![cfg_attr(
    not(all(feature = "azure", feature = "ftp", feature = "gcs", feature = "s3", feature = "sftp")),
    allow(dead_code)
)]

mod download;
#[cfg(feature = "file-server")]
mod file_server;
pub mod http;
mod local;
#[cfg(feature = "objects")]
mod objects;
mod runtime;
#[cfg(feature = "s3")]
mod s3;
pub mod ssh;
mod stdio;
mod web;

use std::{sync::Arc, time::Duration};

use pipeline_api::{Location, Network, OpenStorage, Storage};
use regex::regex;

pub use self::local::disk::{absolute, create_folder, version_of};

/// An upload that has paused for this long counts as complete, unless the pipeline says otherwise.
const UPLOAD_PAUSE: Duration = Duration::from_secs(10);

/// The one list of remote storages.
const SCHEMES: &[Scheme] = &[
    Scheme {
        names: &["s3"],
        feature: "s3",
        example: "s3://bucket/key",
        open: cfg_select! { feature = "s3" => Some(s3::open), _ => None },
    },
    Scheme {
        names: &["az", "abfss", "abfs"],
        feature: "azure",
        example: "az://container/blob",
        open: cfg_select! { feature = "azure" => Some(objects::azure::open), _ => None },
    },
    Scheme {
        names: &["gs"],
        feature: "gcs",
        example: "gs://bucket/object",
        open: cfg_select! { feature = "gcs" => Some(objects::gcs::open), _ => None },
    },
    Scheme {
        names: &["sftp"],
        feature: "sftp",
        example: "sftp://user@host/file",
        open: cfg_select! { feature = "sftp" => Some(file_server::sftp::open), _ => None },
    },
    Scheme {
        names: &["ftps", "ftp"],
        feature: "ftp",
        example: "ftps://user@host/file",
        open: cfg_select! { feature = "ftp" => Some(file_server::ftp::open), _ => None },
    },
    Scheme { names: &["https", "http"], feature: "", example: "https://host/file", open: Some(web::open) },
];

struct Scheme {
    /// What may stand before `://`.
    names: &'static [&'static str],
    /// The storage's cargo feature, if it has one.
    feature: &'static str,
    example: &'static str,
    /// It is given a path that has an authority. `None` in a build without the feature.
    open: Option<OpenStorage>,
}

fn scheme_of(location: &Location) -> Option<&'static Scheme> {
    SCHEMES.iter().find(|scheme| location.scheme().is_some_and(|name| scheme.names.contains(&name)))
}

/// Whether `path` starts with the scheme of a storage, as opposed to that of a database or to none.
pub fn has_storage_scheme(path: &str) -> bool {
    scheme_of(&Location::parse(path)).is_some()
}

/// Finds the storage that `path` is in, without connecting to it. The error is for the user.
pub fn for_location(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let location = Location::parse(path);
    if location.scheme().is_none() {
        return match path {
            "" => Err("the path is empty".into()),
            stdio::PATH => Ok(Arc::new(stdio::Stdio)),
            // The message does not quote the path, which may hold a password.
            _ if regex!(r"^([A-Za-z][A-Za-z\d]+:+[/\\]|(?i:s?ftps?|https?)//|[^/@]+@[\w.-]+:)")
                .is_match(path) =>
            {
                Err("a path on a server looks like sftp://user@host/folder/; start a local one with ./"
                    .into())
            }
            _ => Ok(Arc::new(local::Local)),
        };
    }
    let (authority, _) = location.authority_and_path();
    match scheme_of(&location) {
        Some(Scheme { open: Some(open), .. }) if !authority.is_empty() => open(path, network),
        Some(Scheme { open: None, names, feature, .. }) => {
            Err(format!("this build cannot use {}://; build it with the cargo feature `{feature}`", names[0]))
        }
        _ => {
            let examples: Vec<&str> = SCHEMES.iter().map(|scheme| scheme.example).collect();
            Err(format!("a path is on a local disk, or looks like {}", examples.join(", or ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(path: &str) -> Result<Arc<dyn Storage>, String> {
        for_location(path, &Network::default())
    }

    #[test]
    fn each_storage_contains_only_its_own_locations() {
        let remote = SCHEMES.iter().filter(|scheme| scheme.open.is_some()).map(|scheme| scheme.example);
        let paths: Vec<&str> = ["in/a.csv", "-"].into_iter().chain(remote).collect();
        for own in &paths {
            let storage = open(own).unwrap();
            for path in paths.iter().chain(&["other://bucket/key"]) {
                assert_eq!(storage.contains(&Location::parse(*path)), path == own, "{own} and {path}");
            }
        }
    }

    #[test]
    fn a_url_is_never_taken_for_a_local_path() {
        assert!(open("other://bucket/key").err().unwrap().contains("looks like s3://bucket/key"));
        assert!(open("s3:///key").is_err());
    }

    #[cfg(not(feature = "s3"))]
    #[test]
    fn a_storage_that_was_left_out_names_its_feature() {
        assert!(open("s3://bucket/key").err().unwrap().contains("feature `s3`"));
    }
}
