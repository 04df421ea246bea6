//! The name of a file or a folder, in any storage.

use std::fmt;

use pipeline_config::secrets::{NameKind, is_secret_name};
use regex::regex;

const AFTER_SCHEME: &str = "://";

/// A path, or `scheme://authority/path`, spelt exactly as it was given. Names are separated by `/`, and a folder's
/// location ends in `/`. The empty location is the working directory.
///
/// No character is escaped or normalised, since `?`, `#` and `..` are ordinary in an object's key. Locations are logged
/// and stored, so a password and the secret options of a web address are left out. Only a storage is given those.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    text: String,
    scheme_length: Option<usize>,
}

impl Location {
    pub fn parse(text: impl Into<String>) -> Self {
        let text = text.into();
        let mut location = Self { scheme_length: text.find(AFTER_SCHEME), text };
        if location.scheme_length.is_some() {
            location.text = regex!(r"^(\w+://[^/:]*):[^/]*@").replace(&location.text, "$1@").into_owned();
        }
        if let Some((address, query)) = location.text.split_once('?').filter(|_| location.is_web()) {
            location.text = format!("{address}{}", public_query(query));
        }
        location
    }

    /// Whether this is a web address. It names one file, and a `?` starts its query.
    pub fn is_web(&self) -> bool {
        matches!(self.scheme(), Some("http" | "https"))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn scheme(&self) -> Option<&str> {
        self.scheme_length.map(|length| &self.text[..length])
    }

    /// The bucket or the host, and the path below it without a leading `/`. A location with no scheme is all path.
    pub fn authority_and_path(&self) -> (&str, &str) {
        let Some(length) = self.scheme_length else { return ("", &self.text) };
        let rest = &self.text[length + AFTER_SCHEME.len()..];
        rest.split_once('/').unwrap_or((rest, ""))
    }

    pub fn ends_in_slash(&self) -> bool {
        self.text.ends_with('/')
    }

    /// This location with a `/` at its end.
    pub fn as_folder(&self) -> Self {
        if self.ends_in_slash() { self.clone() } else { self.join("/") }
    }

    /// What follows the last `/`.
    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or(&self.text)
    }

    /// [`Self::name`] without the query of a web address, so that it ends in the file's extension.
    pub fn file_name(&self) -> &str {
        let name = self.name();
        name.split_once('?').filter(|_| self.is_web()).map_or(name, |(before, _)| before)
    }

    /// The folder that holds [`Self::name`].
    pub fn folder(&self) -> Self {
        Self::parse(&self.text[..self.text.len() - self.name().len()])
    }

    /// Every folder that this location spells out, outermost first.
    pub fn folders(&self) -> impl Iterator<Item = Self> {
        let start = self.scheme_length.map_or(0, |length| length + AFTER_SCHEME.len());
        let slashes = self.text[start..].match_indices('/');
        slashes.map(move |(slash, _)| Self::parse(&self.text[..=start + slash]))
    }

    /// Appends `rest` as it is, with no `/` before it.
    pub fn join(&self, rest: &str) -> Self {
        Self::parse(format!("{}{rest}", self.text))
    }

    /// The opposite of [`Self::join`]. It compares text, so pass identities to learn where a file really lies.
    pub fn relative_to(&self, start: &Self) -> Option<&str> {
        self.text.strip_prefix(&start.text)
    }
}

/// The options that say which file is meant, with their `?`. Those of a signed address are all about its signature, and
/// differ each time that it is signed.
fn public_query(query: &str) -> String {
    let name_of = |option: &str| option.split('=').next().unwrap_or_default().to_ascii_lowercase();
    let is_signed = query.split('&').map(name_of).any(|name| name == "sig" || name.ends_with("signature"));
    let is_public =
        |option: &&str| !is_signed && !is_secret_name(&name_of(option), NameKind::ImportedSetting);
    // A value this long may be a secret under any name. Its digest tells files apart as well as it does.
    let shown = |option: &str| match option.split_once('=') {
        Some((name, value)) if value.len() >= 20 && !value.contains('/') => {
            format!("{name}=~{}", &crate::digest(value)[..8])
        }
        _ => option.to_owned(),
    };
    let options: Vec<String> = query.split('&').filter(is_public).map(shown).collect();
    if options.is_empty() { String::new() } else { format!("?{}", options.join("&")) }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_a_url_and_leaves_a_path_whole() {
        let object = Location::parse("gs://bucket/in/a?b.csv");
        assert_eq!((object.scheme(), object.authority_and_path()), (Some("gs"), ("bucket", "in/a?b.csv")));
        assert_eq!((object.folder().as_str(), object.name()), ("gs://bucket/in/", "a?b.csv"));
        let file = Location::parse("a.csv");
        assert_eq!((file.scheme(), file.authority_and_path()), (None, ("", "a.csv")));
        assert_eq!((file.folder().as_str(), file.name()), ("", "a.csv"));
    }

    #[test]
    fn no_secret_is_kept() {
        for (given, kept) in [
            ("sftp://me@corp.example:p@ss:w@host:22/a@b", "sftp://me@corp.example@host:22/a@b"),
            ("ftp://host:21/a:b@c", "ftp://host:21/a:b@c"),
            ("https://host/a.csv?day=2&api_key=k&token=t", "https://host/a.csv?day=2"),
            ("https://host/a.csv?X-Amz-Date=1&X-Amz-Signature=s", "https://host/a.csv"),
            (
                "https://host/a.csv?code=0123456789abcdefghij",
                &format!("https://host/a.csv?code=~{}", &crate::digest("0123456789abcdefghij")[..8]),
            ),
            ("s3://bucket/a?token=t", "s3://bucket/a?token=t"),
        ] {
            assert_eq!(Location::parse(given).as_str(), kept);
        }
    }

    #[test]
    fn the_slashes_of_a_scheme_end_no_folder() {
        let folders = |text| Location::parse(text).folders().map(|folder| folder.text).collect::<Vec<_>>();
        assert_eq!(folders("gs://bucket/in/a.csv"), ["gs://bucket/", "gs://bucket/in/"]);
        assert_eq!(folders("/in/a.csv"), ["/", "/in/"]);
    }
}
