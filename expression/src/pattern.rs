//! Regular expressions, with the look-around and back-references that Java's have.

use std::ops::Range;

use fancy_regex::Regex;
use pipeline_data::Fault;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

fn backtracking_fault(_: fancy_regex::Error) -> Fault {
    Fault::expression("the regular expression backtracks too much on this value; simplify it")
}

impl Pattern {
    /// A pattern that matches anywhere in a text.
    pub fn anywhere(source: &str) -> Result<Self, String> {
        Regex::new(source).map(Self).map_err(|error| format!("invalid regular expression: {error}"))
    }

    /// A pattern that must match a text from end to end.
    pub fn whole(source: &str) -> Result<Self, String> {
        // The source is compiled alone first, because an unbalanced one such as `a)|(b` would escape the anchors.
        Self::anywhere(source)?;
        Self::anywhere(&format!(r"\A(?:{source})\z"))
    }

    pub fn literal(text: &str) -> Result<Self, String> {
        Self::anywhere(&fancy_regex::escape(text))
    }

    pub fn group_count(&self) -> usize {
        self.0.captures_len() - 1
    }

    #[inline]
    pub fn matches(&self, text: &str) -> Result<bool, Fault> {
        self.0.is_match(text).map_err(backtracking_fault)
    }

    /// The byte range of each group in the first match. Group 0 is the whole match.
    pub fn groups(&self, text: &str) -> Result<Option<Vec<Option<Range<usize>>>>, Fault> {
        let captures = self.0.captures(text).map_err(backtracking_fault)?;
        Ok(captures.map(|groups| groups.iter().map(|group| group.map(|found| found.range())).collect()))
    }

    /// The pieces between matches; the last of `limit` pieces holds the rest.
    pub fn split<'t>(&self, text: &'t str, limit: usize) -> Result<Vec<&'t str>, Fault> {
        self.0.splitn(text, limit).map(|piece| piece.map_err(backtracking_fault)).collect()
    }

    /// Replaces every match. In `replacement`, `$1` and `${name}` are groups and `\$` is a dollar sign.
    pub fn replace_all(&self, text: &str, replacement: &str) -> Result<String, Fault> {
        let no_group =
            || Fault::expression("the replacement names a group that the pattern lacks; write \\$ for $");
        let (mut out, mut copied) = (String::new(), 0);
        for captures in self.0.captures_iter(text) {
            let captures = captures.map_err(backtracking_fault)?;
            let matched = captures.get(0).map_or(copied..copied, |found| found.range());
            out.push_str(text.get(copied..matched.start).unwrap_or_default());
            copied = matched.end;
            let mut rest = replacement.chars();
            while let Some(character) = rest.next() {
                match character {
                    '\\' => out.extend(rest.next()),
                    '$' => {
                        let (group, after) = self.group_reference(rest.as_str()).ok_or_else(no_group)?;
                        out.push_str(captures.get(group).map_or("", |found| found.as_str()));
                        rest = after.chars();
                    }
                    _ => out.push(character),
                }
                check_growth(text, out.len())?;
            }
        }
        Ok(out + &text[copied..])
    }

    /// Reads what follows a `$`: a name in braces, or the longest number that is a group.
    fn group_reference<'r>(&self, text: &'r str) -> Option<(usize, &'r str)> {
        if let Some((name, after)) = text.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            return Some((self.0.capture_names().position(|known| known == Some(name))?, after));
        }
        (1..=text.bytes().take_while(u8::is_ascii_digit).count()).rev().find_map(|digits| {
            let group = text[..digits].parse().ok().filter(|group| *group <= self.group_count())?;
            Some((group, &text[digits..]))
        })
    }
}

/// A replacement may not make a text longer than this.
pub const MAX_TEXT_BYTES: usize = 64 << 20;

fn check_growth(text: &str, result_bytes: usize) -> Result<(), Fault> {
    match result_bytes > MAX_TEXT_BYTES.max(text.len()) {
        true => Err(Fault::expression(format!("the result would be over {} MiB", MAX_TEXT_BYTES >> 20))),
        false => Ok(()),
    }
}

/// The text with every `old` replaced.
pub fn replace_text(text: &str, old: &str, new: &str) -> Result<String, Fault> {
    if new.len() > old.len() {
        check_growth(
            text,
            text.matches(old).count().saturating_mul(new.len() - old.len()).saturating_add(text.len()),
        )?;
    }
    Ok(text.replace(old, new))
}
