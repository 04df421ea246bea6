//! Finds the files on a server that match a pattern.

use pipeline_api::{FileInfo, Glob, Location, Result, RunError};

use super::{
    normalised,
    session::{Entry, Session},
    version_of,
};

/// What programs such as WinSCP add to a file's name until they have uploaded all of it.
const UNFINISHED_ENDINGS: [&str; 5] = [".filepart", ".part", ".partial", ".tmp", ".uploading"];
/// Folders lie deeper than this only where a link leads in a circle.
const MAX_DEPTH: usize = 32;

fn describe(location: Location, entry: Entry) -> Option<FileInfo> {
    let Entry::File { size, modified } = entry else { return None };
    let identity = normalised(&location);
    Some(FileInfo { identity, ..FileInfo::new(location, version_of(Some(entry))?, size, Some(modified)) })
}

pub(super) fn matching_files(session: &mut dyn Session, glob: &Glob) -> Result<Vec<FileInfo>> {
    let missing = || {
        RunError::new("there is no such file or folder")
            .advise("check the path; it starts at the server's root, or with /~/ at the login's folder")
    };
    if !glob.has_wildcards() {
        return match session.stat(&glob.start())?.ok_or_else(missing)? {
            Entry::Folder => matching_files(session, &Glob::new(&glob.start().as_folder())?),
            entry => Ok(Vec::from_iter(describe(glob.start(), entry))),
        };
    }
    session.stat(&glob.folder)?.ok_or_else(missing)?;
    let is_unfinished = |name: &str| {
        UNFINISHED_ENDINGS.iter().any(|ending| name.ends_with(ending) && !glob.ends_with(ending))
    };
    let (mut files, mut folders) = (Vec::new(), vec![(String::new(), 1)]);
    while let Some((folder, depth)) = folders.pop() {
        if depth > MAX_DEPTH {
            return Err(RunError::new(format!("its folders lie more than {MAX_DEPTH} deep"))
                .advise("remove the link that leads in a circle, or narrow `path`"));
        }
        for (name, listed) in session.list(&glob.folder.join(&folder))? {
            let relative = format!("{folder}{name}");
            let is_match = glob.matches(&relative) && !is_unfinished(&name);
            let may_hold_matches = depth < glob.depth && (depth > 1 || name.starts_with(&glob.literal_start));
            // A server must not lead the walk out of its folder.
            if matches!(&*name, "" | "." | "..")
                || name.contains('/')
                || glob.hides(&name)
                || !(is_match || may_hold_matches)
            {
                continue;
            }
            let location = glob.folder.join(&relative);
            if is_match {
                glob.check_name(&relative)?;
            }
            match listed.map_or_else(|| session.stat(&location), |entry| Ok(Some(entry)))? {
                Some(Entry::Folder) if may_hold_matches => folders.push((format!("{relative}/"), depth + 1)),
                Some(entry) if is_match => files.extend(describe(location, entry)),
                // A file that is no longer listed has just been moved away.
                None if is_match
                    && session.list(&glob.folder.join(&folder))?.iter().any(|(other, _)| *other == name) =>
                {
                    return Err(RunError::new(format!(
                        "the server lists {relative}, and will not tell of it"
                    ))
                    .advise(
                        "allow the login to read it, or remove it if it is a broken link; or narrow `path`",
                    ));
                }
                _ => {}
            }
        }
    }
    files.sort_by(|left, right| left.location.cmp(&right.location));
    Ok(files)
}
