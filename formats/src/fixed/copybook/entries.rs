//! Parses the entries of a copybook. A clause that could move a field, and is not understood, is an error.

use regex::regex;

use crate::fixed::{
    layout::{Align, MAX_WIDTH},
    numbers::Usage,
};

#[derive(Clone, Copy)]
pub(super) enum Picture {
    Text(usize),
    /// A number as it is printed, which is read as text.
    Edited(usize),
    Number {
        digits: usize,
        scale: usize,
        is_signed: bool,
    },
}

impl Picture {
    fn parse(text: &str) -> Result<Self, String> {
        let mut symbols = String::new();
        for found in regex!(r"(.)(?:\((\d+)\))?").captures_iter(text) {
            let count = found.get(2).map_or(Ok(1), |count| count.as_str().parse::<usize>()).ok();
            let count = count.filter(|count| (1..=MAX_WIDTH.saturating_sub(symbols.len())).contains(count));
            symbols += &found[1].repeat(count.ok_or(format!("the PICTURE {text} is too long, or empty"))?);
        }
        let nines = |part: &str| part.matches('9').count();
        if regex!(r"^S?9*V?9*$").is_match(&symbols) {
            let scale = symbols.split_once('V').map_or(0, |(_, fraction)| nines(fraction));
            Ok(Self::Number { digits: nines(&symbols), scale, is_signed: symbols.starts_with('S') })
        } else if regex!(r"^[XA9]+$").is_match(&symbols) {
            Ok(Self::Text(symbols.len()))
        } else if regex!(r"^[XA9ZB0/,.*$+-]+(CR|DB)?$").is_match(&symbols) {
            Ok(Self::Edited(symbols.len()))
        } else {
            Err(format!("the PICTURE {text} cannot be read"))
        }
    }

    pub(super) fn length(self) -> usize {
        let (Self::Text(length) | Self::Edited(length) | Self::Number { digits: length, .. }) = self;
        length
    }

    pub(super) fn alignment(self) -> Option<Align> {
        matches!(self, Self::Text(_)).then_some(Align::Left)
    }
}

#[derive(Default)]
pub(super) struct Entry {
    pub line: usize,
    pub level: u8,
    /// `None` for filler.
    pub name: Option<String>,
    pub picture: Option<Picture>,
    pub usage: Option<Usage>,
    /// Whether the sign is leading, and whether it is separate.
    pub sign: Option<(bool, bool)>,
    /// The most that there can be.
    pub occurs: Option<usize>,
    /// The item that says how many occurrences a record has.
    pub counter: Option<String>,
    pub redefines: bool,
    pub is_justified: bool,
}

/// The text of each line. In the reference format that is columns 8 to 72, and column 7 marks a comment.
fn code_lines(text: &str) -> Vec<String> {
    let lines = || text.trim_start_matches('\u{feff}').trim_end_matches('\x1a').lines();
    let has_columns =
        lines().all(|line| regex!(r"^(?:(?: {6}|\w{6})(?:[ */-]|$)|\s*$|\s*\*)").is_match(line));
    let code = |line: &str| {
        let line: String = if has_columns && !line.trim_start().starts_with('*') {
            line.chars().take(72).skip(6).collect()
        } else {
            line.into()
        };
        if regex!(r"^/|^\s*\*").is_match(&line) {
            String::new()
        } else {
            line.trim_start_matches('-').to_ascii_uppercase()
        }
    };
    lines().map(code).collect()
}

/// The words of each entry, with the line on which it starts.
fn sentences(text: &str) -> Result<Vec<(usize, Vec<String>)>, String> {
    let (mut sentences, mut open) = (Vec::new(), None::<(usize, Vec<String>)>);
    for (index, line) in code_lines(text).iter().enumerate() {
        let words = regex!(r#"(?:"[^"]*"?|'[^']*'?|[^\s"'])+"#).find_iter(line).map(|word| word.as_str());
        for word in words.take_while(|word| !word.starts_with("*>")) {
            let own = word.strip_suffix(['.', ',', ';']).unwrap_or(word);
            if !regex!(r"^(|EJECT|SKIP[123])$").is_match(own) {
                open.get_or_insert((index + 1, Vec::new())).1.push(own.into());
            }
            sentences.extend(open.take_if(|_| word.ends_with('.')));
        }
    }
    open.map_or(Ok(sentences), |(line, _)| Err(format!("line {line}: the entry does not end in a full stop")))
}

fn is_clause(word: &str) -> bool {
    regex!(r"^(PIC(TURE)?|USAGE|DISPLAY(-1)?|COMP(UTATIONAL)?(-\w)?|BINARY(-\w+)?|PACKED-DECIMAL|POINTER|INDEX|NATIONAL|OCCURS|DEPENDING|REDEFINES|VALUES?|SIGN|LEADING|TRAILING|JUST(IFIED)?|SYNC(HRONIZED)?|BLANK)$").is_match(word)
}

/// `None` for an entry that takes no bytes: a condition, or another name for some fields.
fn parse_entry(line: usize, words: &[String]) -> Result<Option<Entry>, String> {
    let is_noise = |word: &&str| {
        matches!(*word, "IS" | "USAGE" | "SIGN" | "TIMES" | "CHARACTER" | "GLOBAL" | "EXTERNAL")
    };
    let mut words = words.iter().map(String::as_str).filter(|word| !is_noise(word)).peekable();
    let level = match words.next().and_then(|word| word.parse().ok()) {
        Some(66 | 88) => return Ok(None),
        Some(level @ 1..=49) => level,
        _ => return Err("an entry starts with a level from 1 to 49".into()),
    };
    let name = words.next_if(|word| !is_clause(word)).filter(|name| *name != "FILLER");
    let mut entry = Entry { line, level, name: name.map(|name| name.replace(':', "")), ..Entry::default() };
    while let Some(word) = words.next() {
        match word.replace("COMPUTATIONAL", "COMP").as_str() {
            "PIC" | "PICTURE" => {
                entry.picture = Some(Picture::parse(words.next().ok_or("a PICTURE is empty")?)?)
            }
            "DISPLAY" => entry.usage = Some(Usage::Zoned { is_leading: false, is_separate: false }),
            "COMP-3" | "PACKED-DECIMAL" => entry.usage = Some(Usage::Packed),
            "COMP" | "COMP-4" | "COMP-5" | "BINARY" => entry.usage = Some(Usage::Binary),
            "LEADING" | "TRAILING" => {
                entry.sign = Some((word == "LEADING", words.next_if_eq(&"SEPARATE").is_some()))
            }
            "REDEFINES" => entry.redefines = words.next().is_some(),
            "JUST" | "JUSTIFIED" => {
                entry.is_justified = true;
                words.next_if_eq(&"RIGHT");
            }
            "OCCURS" => {
                let mut count = words.next();
                if words.next_if_eq(&"TO").is_some() {
                    count = words.next();
                }
                let count = count.and_then(|count| count.parse().ok());
                entry.occurs = Some(count.filter(|count| *count > 0).ok_or("OCCURS needs a count")?);
            }
            "VALUE" | "VALUES" | "INDEXED" | "ASCENDING" | "DESCENDING" => {
                while words.next_if(|word| !is_clause(word)).is_some() {}
            }
            "DEPENDING" => {
                words.next_if_eq(&"ON");
                entry.counter =
                    words.next().filter(|_| entry.occurs.is_some()).map(|name| name.replace(':', ""));
                entry.counter.as_ref().ok_or("DEPENDING ON needs an OCCURS and a name")?;
            }
            _ if word.parse::<u8>().is_ok() => {
                return Err("the entry has no full stop up to column 72, after which nothing is read".into());
            }
            _ => return Err(format!("{word} cannot be read")),
        }
    }
    Ok(Some(entry))
}

pub(super) fn parse_entries(text: &str) -> Result<Vec<Entry>, String> {
    let entry = |(line, words): (usize, Vec<String>)| {
        parse_entry(line, &words).map_err(|cause| format!("line {line}: {cause}")).transpose()
    };
    sentences(text)?.into_iter().filter_map(entry).collect()
}
