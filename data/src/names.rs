//! How names of fields and tables are matched, and how a name is suggested for a mistyped one.

/// Whether two names match when letter case and surrounding spaces are ignored.
pub fn same_name(left: &str, right: &str) -> bool {
    let (left, right) = (left.trim(), right.trim());
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// The name in lower case and trimmed. Names that are the [`same_name`] give the same text, so it can be a map's key.
pub fn folded(name: &str) -> String {
    name.trim().chars().flat_map(char::to_lowercase).collect()
}

/// The position of the exact name, or else of the only name that is the [`same_name`]. `None` if several are.
pub fn resolve<'a>(name: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|known| known == name).or_else(|| {
        let mut alike = names.enumerate().filter(|(_, known)| same_name(known, name));
        let (index, _) = alike.next()?;
        alike.next().is_none().then_some(index)
    })
}

/// Like [`same_name`], where a `*` in `pattern` stands for any run of characters.
pub fn wildcard_match(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.trim().to_lowercase(), name.trim().to_lowercase());
    let parts: Vec<&str> = pattern.split('*').collect();
    let [first, middle @ .., last] = &parts[..] else { return pattern == name };
    let rest = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// The known name that `name` is most likely a typo for, or a part of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let distance = strsim::osa_distance(&name, &lower);
        let part = name.len().min(lower.len()) >= 3 && (lower.contains(&name) || name.contains(&lower));
        (distance <= name.len().max(lower.len()).div_ceil(3) || part).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// The known name that differs from `name` by a typo or two. Unlike [`nearest`], the result reveals almost nothing
/// beyond `name` itself. Use this where the known names may really be values, as in a file that has lost its header.
pub fn nearest_typo<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_distance = if name.len() < 6 { 1 } else { 2 };
    let name = name.to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    scored.filter(|(distance, _)| *distance <= max_distance).min().map(|(_, known)| known)
}

/// The end of a message about an unknown name: the nearest known name, or else the list of choices.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 48;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        Some(near) => format!("; did you mean `{near}`?"),
        None if known.is_empty() || known.len() > MAX_LISTED => String::new(),
        None => format!("; the choices are {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_and_an_ambiguous_one_is_not_found() {
        let names = ["Order", "order", " ÉTÉ "];
        let find = |name| resolve(name, names.into_iter());
        assert_eq!([find("order"), find("ORDER"), find("été")], [Some(1), None, Some(2)]);
    }

    #[test]
    fn suggests_only_what_is_near() {
        assert_eq!(nearest("emial", ["name", "email"]), Some("email"));
        assert_eq!(nearest("zip", ["name", "email"]), None);
    }
}
