//! The storages: a local disk, the standard streams, and one for each scheme in [`SCHEMES`].
//! No other crate knows which storage a path is in.

mod local;
#[cfg(feature = "remote")]
mod runtime;
#[cfg(feature = "s3")]
mod s3;
mod stdio;

use std::sync::Arc;

use pipeline_api::{Location, Network, Storage};

pub use self::local::disk::{absolute, create_folder, version_of};

/// The one list of remote storages.
const SCHEMES: &[Scheme] = &[Scheme {
    name: "s3",
    title: "S3",
    example: "s3://bucket/key",
    open: cfg_select! { feature = "s3" => Some(s3::open), _ => None },
}];

struct Scheme {
    /// What stands before `://`. The storage's cargo feature has the same name.
    name: &'static str,
    /// The storage as messages name it.
    title: &'static str,
    example: &'static str,
    /// `None` in a build without the feature.
    open: Option<OpenScheme>,
}

/// Makes the storage of a location that has an authority, without connecting. The error is for the user.
type OpenScheme = fn(&Location, &Network) -> Result<Arc<dyn Storage>, String>;

fn scheme_of(location: &Location) -> Option<&'static Scheme> {
    SCHEMES.iter().find(|scheme| location.scheme() == Some(scheme.name))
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
            _ => Ok(Arc::new(local::Local)),
        };
    }
    let (authority, _) = location.authority_and_path();
    match scheme_of(&location) {
        Some(Scheme { open: Some(open), .. }) if !authority.is_empty() => open(&location, network),
        Some(Scheme { open: None, name, title, .. }) => {
            Err(format!("this build cannot use {title}; build it with the cargo feature `{name}`"))
        }
        _ => {
            let examples: Vec<&str> = SCHEMES.iter().map(|scheme| scheme.example).collect();
            Err(format!("a path is on a local disk, or looks like {}", examples.join(" or ")))
        }
    }
}

/// Says, for a message, that something must lie in the same storage as the path in `setting`.
pub fn same_storage_as(setting: &str) -> String {
    let remote: String =
        SCHEMES.iter().map(|scheme| format!("on {} if `{setting}` is, ", scheme.title)).collect();
    format!("{remote}and else on a local disk")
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
