//! Parses a settings file as JSON, notes the line of every value, and collects the faults found in the file.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
};

use jsonc_parser::{ast, common::Ranged, parse_to_ast};
use serde_json::Value as Json;

/// A fault in a settings file. The message never quotes the line, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// Line and column, from 1; `None` for a fault that is not in the file.
    pub place: Option<(usize, usize)>,
    pub is_error: bool,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    pub file: PathBuf,
    pub all: Vec<Diagnostic>,
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Diagnostic { place, is_error, message } in &self.all {
            let place = place.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
            writeln!(
                f,
                "{}{place}: {}: {message}",
                self.file.display(),
                if *is_error { "error" } else { "warning" }
            )?;
        }
        Ok(())
    }
}

/// The keys and indices that lead to a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pointer(Vec<String>);

impl Pointer {
    pub fn join(&self, step: impl ToString) -> Self {
        Self([&self.0[..], &[step.to_string()]].concat())
    }

    /// The nearest key, for naming a setting in a message.
    pub fn key(&self) -> &str {
        self.0.iter().rev().find(|step| step.parse::<usize>().is_err()).map_or("the pipeline", String::as_str)
    }
}

/// Collects diagnostics, so that the user gets them all at once.
#[derive(Clone, Default)]
pub struct Findings {
    places: HashMap<Pointer, (usize, usize)>,
    /// The other files that lie below a pointer, outermost first. Only their names and their places are used.
    mounted: Vec<(Pointer, Findings)>,
    found: Diagnostics,
}

impl Findings {
    pub fn error(&mut self, at: &Pointer, message: impl Into<String>) {
        self.add(at, true, message.into());
    }

    pub fn warning(&mut self, at: &Pointer, message: impl Into<String>) {
        self.add(at, false, message.into());
    }

    fn add(&mut self, at: &Pointer, is_error: bool, message: String) {
        let place_in_file = |(root, inner): &(Pointer, Self)| {
            let (line, column) = inner.place_of(at.0.strip_prefix(&root.0[..])?)?;
            Some(format!("{}:{line}:{column}: ", inner.found.file.display()))
        };
        let message = self.mounted.iter().filter_map(place_in_file).chain([message]).collect();
        self.found.all.push(Diagnostic { place: self.place_of(&at.0), is_error, message });
    }

    /// The place of the value, or of the nearest one around it.
    fn place_of(&self, steps: &[String]) -> Option<(usize, usize)> {
        (0..=steps.len())
            .rev()
            .find_map(|length| self.places.get(&Pointer(steps[..length].to_vec())))
            .copied()
    }

    /// Lets the pointers below `root` lead into another file. A fault there is reported at the setting that holds
    /// `root`, with that file's name and line before its message.
    pub fn mount(&mut self, root: &Pointer, other: Self) {
        self.include(root, &other.found);
        self.mounted.push((root.clone(), other));
    }

    /// Reports the faults of another file at the setting that names that file.
    pub fn include(&mut self, at: &Pointer, other: &Diagnostics) {
        other.to_string().lines().for_each(|line| self.error(at, line.replacen(": error: ", ": ", 1)));
    }

    /// Adds what another check of the same file has found, and returns whether that has an error which this one lacked.
    pub fn absorb(&mut self, other: Self) -> bool {
        let before = self.error_count();
        let new: Vec<Diagnostic> =
            other.found.all.into_iter().filter(|it| !self.found.all.contains(it)).collect();
        self.found.all.extend(new);
        self.error_count() > before
    }

    pub fn error_count(&self) -> usize {
        self.found.all.iter().filter(|diagnostic| diagnostic.is_error).count()
    }

    pub fn finish(mut self) -> Diagnostics {
        self.found.all.sort();
        self.found.all.dedup();
        self.found
    }
}

/// The diagnostics of a file whose one error prevents any further check.
pub fn fatal(file: &Path, place: Option<(usize, usize)>, message: String) -> Diagnostics {
    Diagnostics { file: file.into(), all: vec![Diagnostic { place, is_error: true, message }] }
}

/// `kind` names the sort of file in the error, such as `pipeline`.
pub fn read(kind: &str, file: &Path, files: &crate::PipelineFiles) -> Result<String, Diagnostics> {
    files.read(file).map_err(|error| fatal(file, None, format!("cannot read the {kind} file: {error}")))
}

pub fn parse(file: &Path, text: &str) -> Result<(Json, Findings), Diagnostics> {
    let text = text.trim_start_matches('\u{feff}');
    let json = serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
        let hint = if cause == "invalid escape" {
            r"; write each backslash twice, as in \\d"
        } else if rest.starts_with(['/', '#']) {
            "; JSON has no comments, so put remarks in a `description`"
        } else if rest.starts_with('\'') {
            "; text goes in double quotes"
        } else {
            ""
        };
        fatal(
            file,
            Some((error.line(), error.column().max(1))),
            format!("this is not valid JSON: {cause}{hint}"),
        )
    })?;
    let mut locator = Locator {
        text,
        line_starts: [0].into_iter().chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect(),
        findings: Findings {
            found: Diagnostics { file: file.into(), all: Vec::new() },
            ..Findings::default()
        },
    };
    if let Some(tree) =
        parse_to_ast(text, &Default::default(), &Default::default()).ok().and_then(|parsed| parsed.value)
    {
        locator.visit(&tree, Pointer::default(), tree.start());
    }
    Ok((json, locator.findings))
}

/// Notes the line and column of each value, and reports repeated keys, which serde_json accepts.
struct Locator<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    findings: Findings,
}

impl Locator<'_> {
    fn visit(&mut self, value: &ast::Value<'_>, at: Pointer, offset: usize) {
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let column =
            self.text.get(self.line_starts[line - 1]..offset).map_or(0, |before| before.chars().count()) + 1;
        if self.findings.places.insert(at.clone(), (line, column)).is_some() {
            return self.findings.error(&at, format!("`{}` is given twice; remove one", at.key()));
        }
        match value {
            ast::Value::Object(object) => {
                for property in &object.properties {
                    self.visit(&property.value, at.join(property.name.as_str()), property.start());
                }
            }
            ast::Value::Array(array) => {
                for (index, element) in array.elements.iter().enumerate() {
                    self.visit(element, at.join(index), element.start());
                }
            }
            _ => {}
        }
    }
}
