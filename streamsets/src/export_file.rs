//! The pipelines in an exported file, which is one JSON document or a zip of several.

use std::io::{Cursor, Read};

use serde_json::Value as Json;
use zip::ZipArchive;

use crate::{Export, names};

/// Far above the one MiB or so of an export that includes all its library definitions.
const MAX_MEMBER_BYTES: u64 = 64 << 20;

pub struct ExportFile {
    /// At least one pipeline. Their names are unique.
    pub exports: Vec<Export>,
    /// A sentence for each member of a zip that is not a pipeline.
    pub skipped: Vec<String>,
}

impl ExportFile {
    /// An error says what is wrong and what to do, and quotes nothing of the file.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        if !bytes.starts_with(b"PK") {
            return Ok(Self { exports: vec![parse(bytes)?], skipped: Vec::new() });
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            format!("the zip cannot be read ({cause}); export it again, or unpack it and name one file")
        };
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
        let (mut exports, mut skipped) = (Vec::<Export>::new(), Vec::new());
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(|error| damaged(&error))?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            if member.is_dir() || name.starts_with("__MACOSX/") {
                continue;
            }
            let mut bytes = Vec::new();
            member.take(MAX_MEMBER_BYTES + 1).read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
            let is_whole = bytes.len() as u64 <= MAX_MEMBER_BYTES;
            let parsed = if is_whole { parse(&bytes) } else { Err("it is too large to be an export".into()) };
            match parsed {
                Ok(mut export) => {
                    export.name =
                        names::unique(&export.name, |name| exports.iter().any(|other| other.name == name));
                    exports.push(export);
                }
                Err(cause) => skipped.push(format!("Passed over {name}: {cause}")),
            }
        }
        if exports.is_empty() {
            let fault = "the zip holds no Data Collector pipeline; name a zip of exported pipelines";
            return Err([vec![fault.to_owned()], skipped].concat().join("\n"));
        }
        Ok(Self { exports, skipped })
    }
}

fn parse(bytes: &[u8]) -> Result<Export, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("it is not UTF-8 text; name the file as Data Collector exported it".into());
    }
    let file: Json = serde_json::from_str(&text)
        .map_err(|error| format!("it is not JSON ({error}); name the file as Data Collector exported it"))?;
    Export::parse(&file)
}
