//! Compares a file's first row with the setting `columns`, which names the fields by position.

use std::collections::HashMap;

use pipeline_data::folded;

/// Whether the first row, with these trimmed `cells`, is a header. Fails if it is one that contradicts `names`, since
/// values would then go into the wrong fields. `header` is the setting.
pub(super) fn is_header(
    cells: &[String],
    line: u64,
    names: &[String],
    header: Option<bool>,
) -> Result<bool, String> {
    if header == Some(false) {
        return Ok(false);
    }
    let places: HashMap<String, usize> = names.iter().map(|name| folded(name)).zip(0..).collect();
    // Each cell that is one of the names, with the place of that name.
    let named: Vec<(usize, usize)> =
        (0..).zip(cells).filter_map(|(cell, text)| Some((cell, *places.get(&folded(text))?))).collect();
    // A record may hold one word that is also a name.
    if header.is_none() && named.len() < 2 && named.len() * 2 < names.len() {
        return Ok(false);
    }
    let is_in_place =
        |place: usize| cells.get(place).is_some_and(|cell| folded(cell) == folded(&names[place]));
    let width = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let contradiction = if let Some((cell, place)) = named.iter().find(|(_, place)| !is_in_place(*place)) {
        format!("it has `{}` in cell {}, and not in cell {}", names[*place], cell + 1, place + 1)
    } else if width > names.len() || cells.len() < names.len() {
        format!("it has {width} names, and not {}", names.len())
    } else if let (None, Some(place)) = (header, (0..names.len()).find(|place| !is_in_place(*place))) {
        return Err(format!(
            "line {line} looks like a header that contradicts `columns`: its cell {} is not `{}`; set `header` to true to \
             rename its columns by position, or to false if it is a record",
            place + 1,
            names[place]
        ));
    } else {
        return Ok(true);
    };
    Err(format!(
        "the header on line {line} contradicts `columns`: {contradiction}; leave `columns` out to go by the header, or set \
         \"header\": false and \"skip_lines\": {line} to go by position"
    ))
}
