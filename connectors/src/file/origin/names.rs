//! What the names of files say about their order. Each function takes a path, with or without folders.

use regex::regex;

/// Numbers are padded to this many digits, so that they sort as text.
const NUMBER_WIDTH: usize = 20;

/// Whether a word is an id or a stamp in hex or base 32, whose characters sort as they stand.
fn is_code(word: &str) -> bool {
    regex!(r"^([0-9a-fA-F]{8,}|[0-9][0-9a-zA-Z]{15,})$").is_match(word)
}

/// Sorts names as text, but their numbers by value, so that `d9` comes before `d10`.
pub(super) fn sort_key(path: &str) -> String {
    let pad = |text: &str| format!("{text:0>NUMBER_WIDTH$}");
    let padded = regex!(r"[0-9a-zA-Z]+").replace_all(path, |word: &regex::Captures<'_>| {
        if is_code(&word[0]) {
            return pad(&word[0]);
        }
        regex!(r"[0-9]+").replace_all(&word[0], |number: &regex::Captures<'_>| pad(&number[0])).into_owned()
    });
    padded.into_owned()
}

fn without_extensions(path: &str) -> &str {
    regex!(r"(\.[a-zA-Z][a-zA-Z0-9]{1,7})?(\.(?i:gz|zst))?$")
        .find(path)
        .map_or(path, |found| &path[..found.start()])
}

/// Whether the name has a date or a number, and so stands for one delivery and not for each in turn.
pub(super) fn is_numbered(path: &str) -> bool {
    // A lone digit inside a word, as in `b2b`, is no number.
    regex!(r"(^|\P{Alphabetic})[0-9]|[0-9](\P{Alphabetic}|$)").is_match(without_extensions(path))
}

/// Whether the name holds a date that starts with its year.
pub(super) fn is_dated(path: &str) -> bool {
    regex!(r"(^|\D)(19|20)\d\d[-_./]?(0[1-9]|1[0-2])").is_match(path)
}

/// What the files of one feed have in common: the words of their names, without numbers, ids and single letters.
pub(super) fn series(path: &str) -> String {
    let words = regex!(r"[\p{Alphabetic}0-9]+").find_iter(without_extensions(path)).map(|word| word.as_str());
    let is_hex = |word: &str| regex!(r"^[0-9a-fA-F]{4}$").is_match(word);
    let letters =
        words.filter(|word| !is_code(word) && !is_hex(word)).flat_map(|word| word.split(char::is_numeric));
    letters.filter(|letters| letters.chars().nth(1).is_some()).collect::<Vec<_>>().join(" ")
}

/// Runs of digits, runs of letters, and single other characters.
fn tokens(path: &str) -> Vec<&str> {
    regex!(r"(?s)[0-9]+|\p{Alphabetic}+|.")
        .find_iter(without_extensions(path))
        .map(|found| found.as_str())
        .collect()
}

fn is_number(token: &str) -> bool {
    token.starts_with(|character: char| character.is_ascii_digit())
}

/// Whether the number at `index` is a part of a date that starts with its year.
fn is_in_date(tokens: &[&str], index: usize) -> bool {
    let (before, after) = (tokens[..index].concat(), tokens[index..].concat());
    let starts_date = regex!(r"^(19|20)\d\d((0[1-9]|1[0-2])(\d\d)*(\D|$)|[-_./](month=|[WQ])?\d\d?(\D|$))");
    let continues_date = regex!(
        r"(^|\D)(19|20)\d\d((0[1-9]|1[0-2])(\d\d)*)?([-_./: T](month=|day=|hour=|[WQ])?\d\d?)*[-_./: T](month=|day=|hour=|[WQ])?$"
    );
    // A year that follows a day and a month ends its date.
    let year_is_last = regex!(r"(^|\D)\d\d?[-_./]\d\d?[-_./]((19|20)\d\d\D*)?$");
    let is_short = tokens[index].len() <= 6;
    let follows_year = regex!(r"(19|20)\d\d[-_./]\d\d?[-_./]\d\d?[-_./]$").is_match(&before);
    (starts_date.is_match(&after) || (is_short && continues_date.is_match(&before)))
        && (follows_year || !year_is_last.is_match(&before))
}

/// Whether a number could be a date that does not start with a whole year, such as 3101, 013124 or 31012024.
fn may_be_other_date(number: &str) -> bool {
    let day_and_month = regex!(
        r"^((0[1-9]|[12]\d|3[01])(0[1-9]|1[0-2])|(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]))(\d\d|(19|20)\d\d(\d\d)*)?$"
    );
    day_and_month.is_match(number) || regex!(r"^(0[1-9]|1[0-2])(19|20)\d\d$").is_match(number)
}

/// Whether two names leave no doubt about their order: they first differ in a date that starts with its year, or they
/// differ only in one serial number or one letter.
pub(super) fn is_order_evident(left: &str, right: &str) -> bool {
    let (left, right) = (tokens(left), tokens(right));
    let Some(index) = left.iter().zip(&right).position(|(left, right)| left != right) else { return false };
    let differs_only_there = left[index + 1..] == right[index + 1..];
    let pair = [left[index], right[index]];
    if pair.into_iter().all(is_number) {
        return (is_in_date(&left, index) && is_in_date(&right, index))
            || (differs_only_there && !pair.into_iter().all(may_be_other_date));
    }
    let is_letter = |token: &str| matches!(token.as_bytes(), [letter] if letter.is_ascii_alphabetic());
    differs_only_there && pair.into_iter().all(is_letter)
}

/// Whether `left`, which sorts first, may have the later date if the day or the month comes before the year.
pub(super) fn may_be_misordered(left: &str, right: &str) -> bool {
    let readings = |path: &str| {
        let date = regex!(r"(?:^|\D)(?:(\d\d?)[-_.](\d\d?)[-_.]|(\d\d)(\d\d))((?:19|20)\d\d)(?:\D|$)");
        let found = date.captures(path)?;
        let numbers: Vec<u16> =
            found.iter().skip(1).flatten().filter_map(|part| part.as_str().parse().ok()).collect();
        let [first, second, year] = numbers[..] else { return None };
        Some(
            [(first, second), (second, first)]
                .map(|(month, day)| (month <= 12 && day <= 31).then_some((year, month, day))),
        )
    };
    let is_later =
        |(left, right): (Option<_>, Option<_>)| left.zip(right).is_some_and(|(left, right)| left > right);
    let conflict = readings(left)
        .zip(readings(right))
        .is_some_and(|(left, right)| left.into_iter().zip(right).any(is_later));
    conflict
        && sort_key(left) < sort_key(right)
        && series(left) == series(right)
        && !is_order_evident(left, right)
}

/// The path with each other compression, or with none.
pub(super) fn other_compressions(path: &str) -> Vec<String> {
    let plain = regex!(r"\.(gz|zst)$").replace(path, "");
    ["", ".gz", ".zst"]
        .iter()
        .map(|ending| format!("{plain}{ending}"))
        .filter(|other| other != path)
        .collect()
}

pub(super) fn is_evidently_before(left: &str, right: &str) -> bool {
    sort_key(left) < sort_key(right) && is_order_evident(left, right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_names_tell_their_order() {
        for (left, right, is_evident) in [
            ("d9.csv", "d10.csv.gz", true),
            ("in/a.csv", "in/b.csv", true),
            ("o_2023-12-31_f3a9.csv", "o_2024-01-01_07bc.csv", true),
            ("o_2024-01-31T23.csv", "o_2024-02-01T00.csv", true),
            ("o_20240131_2300.csv", "o_20240201_0100.csv", true),
            ("year=2024/month=9/day=30/p1.csv", "year=2024/month=10/day=1/p0.csv", true),
            ("mon.csv", "tue.csv", false),
            ("01-02-2024.csv", "31-01-2024.csv", false),
            ("01022024.csv", "31012024.csv", false),
            ("o_0101.csv", "o_1231.csv", false),
            ("store1_0102.csv", "store2_0101.csv", false),
            ("1b9d6bcd-bbfd-4b2d.csv", "6ec0bd7f-11c0-43da.csv", false),
            ("0000000100000009", "000000010000000A", false),
        ] {
            assert!(sort_key(left) < sort_key(right), "{left}");
            assert_eq!(is_order_evident(left, right), is_evident, "{left}");
        }
    }
}
