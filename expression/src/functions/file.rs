//! `file:` functions: the parts of a path. An empty path gives null.

use pipeline_data::Value;

use super::{Call, CallResult, Function, ParameterKind, any};

const PATH: (&str, ParameterKind) = any("path");

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("file:fileName", &[PATH], "The last name in it.", |call| part(call, name)),
    Function::new("file:parentPath", &[PATH], "All before that name.", |call| {
        part(call, |path| match path.rsplit_once('/') {
            Some(("", _)) => "/",
            other => other.map_or("", |(parent, _)| parent),
        })
    }),
    Function::new(
        "file:fileExtension",
        &[PATH],
        "What follows the name's last dot; empty if there is none.",
        |call| part(call, |path| name(path).rsplit_once('.').map_or("", |(_, extension)| extension)),
    ),
    Function::new("file:removeExtension", &[PATH], "The path without that.", |call| {
        part(call, |path| match path.rsplit_once('.') {
            Some((stem, _)) if name(path).contains('.') => stem,
            _ => path,
        })
    }),
    Function::new(
        "file:pathElement",
        &[PATH, any("index")],
        "One name, from 0, or from the end if negative; or null.",
        |call| {
            let (path, index) = (call.text(0), call.long(1)?);
            let mut names = path.split('/').filter(|name| !name.is_empty());
            let found =
                if index < 0 { names.nth_back((-1 - index) as usize) } else { names.nth(index as usize) };
            Ok(found.map(str::to_owned).into())
        },
    ),
];

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn part<'a>(call: &Call<'_, 'a>, pick: fn(&str) -> &str) -> CallResult<'a> {
    let path = call.text(0);
    Ok(if path.is_empty() { Value::Null } else { pick(path.trim_end_matches('/')).to_owned().into() })
}
