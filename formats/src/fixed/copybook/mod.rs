//! Lays a COBOL copybook's items out as fields.

mod entries;

use std::collections::HashMap;

use pipeline_api::MAX_FIELDS;
use pipeline_data::Type;

use self::entries::{Entry, Picture, parse_entries};
use super::{
    layout::{Align, Field, MAX_WIDTH, RecordType, Storage},
    numbers::{Number, Usage},
    occurrences::Occurrence,
};

struct Item {
    entry: Entry,
    children: Vec<Item>,
    /// The items that redefine this one.
    alternatives: Vec<Item>,
    /// For an elementary item.
    storage: Option<Storage>,
    /// The bytes of one occurrence.
    width: usize,
}

impl Item {
    fn choices(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(&self.alternatives)
    }

    /// The bytes of all its occurrences, or of its largest alternative's.
    fn extent(&self) -> usize {
        self.choices().map(|own| own.width.saturating_mul(own.entry.occurs.unwrap_or(1))).max().unwrap_or(0)
    }

    fn holds(&self, name: &str) -> bool {
        self.entry.name.as_deref().is_some_and(|own| own.eq_ignore_ascii_case(name))
            || self.children.iter().flat_map(Self::choices).any(|child| child.holds(name))
    }
}

fn storage_of(entry: &Entry, picture: Picture) -> Result<(Storage, usize), String> {
    let Picture::Number { digits, scale, is_signed } = picture else {
        let align = if entry.is_justified { Some(Align::Right) } else { picture.alignment() };
        return Ok((Storage::Text(align), picture.length()));
    };
    let (usage, width) = match entry.usage {
        Some(Usage::Packed) => (Usage::Packed, digits / 2 + 1),
        Some(Usage::Binary) if digits > 18 => return Err("a binary number has at most 18 digits".into()),
        Some(Usage::Binary) => (
            Usage::Binary,
            if digits <= 4 {
                2
            } else if digits <= 9 {
                4
            } else {
                8
            },
        ),
        _ => {
            let (is_leading, is_separate) = entry.sign.filter(|_| is_signed).unwrap_or_default();
            (Usage::Zoned { is_leading, is_separate }, digits + usize::from(is_separate))
        }
    };
    let mut number = Number::new(usage, width, u8::try_from(scale).unwrap_or(u8::MAX), is_signed)?;
    if usage == Usage::Packed {
        number.written_digits = number.digits.min(digits as u8);
    }
    Ok((Storage::Number(number), width))
}

type Entries = std::iter::Peekable<std::vec::IntoIter<Entry>>;

/// Takes the items below `parent`, or all that are left. A group passes its usage and its sign on.
fn items_below(parent: Option<&Entry>, entries: &mut Entries) -> Result<Vec<Item>, String> {
    let mut items: Vec<Item> = Vec::new();
    while let Some(mut entry) = entries.next_if(|next| parent.is_none_or(|parent| next.level > parent.level))
    {
        entry.usage = entry.usage.or(parent.and_then(|parent| parent.usage));
        entry.sign = entry.sign.or(parent.and_then(|parent| parent.sign));
        let children = items_below(Some(&entry), entries)?;
        let line = entry.line;
        let blame = |cause: String| format!("line {line}: {cause}");
        let (storage, width) = match (entry.picture, children.is_empty()) {
            (Some(picture), true) => {
                storage_of(&entry, picture).map(|(storage, width)| (Some(storage), width)).map_err(blame)?
            }
            (None, false) => (None, children.iter().map(Item::extent).fold(0, usize::saturating_add)),
            _ => return Err(blame("an item has either a PICTURE or items below it".into())),
        };
        let item = Item { entry, children, alternatives: Vec::new(), storage, width };
        match items.last_mut() {
            _ if item.extent() > MAX_WIDTH => {
                return Err(blame(format!("the item has more than {MAX_WIDTH} bytes")));
            }
            // Each record of level 1 starts at the same byte.
            Some(last) if item.entry.redefines || item.entry.level == 1 => last.alternatives.push(item),
            _ => items.push(item),
        }
    }
    Ok(items)
}

/// The fields of one record type, as they are gathered.
struct Gathered<'a> {
    /// The group that is taken wherever there is a choice.
    wanted: Option<&'a str>,
    /// Each with the name of its group.
    fields: Vec<(Field, String)>,
    /// The name of each elementary item so far, with the index of its latest field.
    latest: HashMap<String, usize>,
    occurrences: Vec<Occurrence>,
    steps: usize,
}

impl Gathered<'_> {
    fn choose<'a>(&self, item: &'a Item) -> Result<&'a Item, String> {
        if let Some(chosen) = item.choices().find(|own| self.wanted.is_some_and(|name| own.holds(name))) {
            return Ok(chosen);
        }
        let groups: Vec<_> = item
            .choices()
            .filter(|own| !own.children.is_empty())
            .filter_map(|own| own.entry.name.as_deref())
            .collect();
        if groups.len() > 1 && self.wanted.is_none() {
            return Err(format!(
                "{} lie over the same bytes; say under `record_types` which records have which",
                groups.join(" and ")
            ));
        }
        Ok(item)
    }

    /// `suffix` has the numbers of the occurrences that the items are in. Returns where the items end.
    fn add(&mut self, items: &[Item], mut start: usize, group: &str, suffix: &str) -> Result<usize, String> {
        for item in items {
            let own = self.choose(item)?;
            let name = own.entry.name.as_ref().map(|name| name.replace('-', "_"));
            let counter =
                own.entry.counter.as_ref().map(|counter| {
                    let is_number = |field: &&usize| self.fields[**field].0.kind() == Type::Long;
                    let line = own.entry.line;
                    self.latest.get(&counter.replace('-', "_")).filter(is_number).copied().ok_or(format!(
                        "line {line}: {counter} is no whole number that comes before this item"
                    ))
                });
            let (counter, most) = (counter.transpose()?, own.entry.occurs.unwrap_or(1));
            for index in 0..most {
                self.steps += 1;
                if self.fields.len() > MAX_FIELDS || self.steps > MAX_WIDTH {
                    return Err(format!("the record has more than {MAX_FIELDS} fields"));
                }
                let suffix = own.entry.occurs.map_or(suffix.into(), |_| format!("{suffix}_{}", index + 1));
                let start = start + index * own.width;
                self.occurrences.extend(counter.map(|counter| Occurrence {
                    bytes: start..start + own.width,
                    counter,
                    index,
                    most,
                }));
                self.latest.extend(name.clone().zip(own.storage.map(|_| self.fields.len())));
                match (own.storage, &name) {
                    (None, _) => {
                        _ = self.add(&own.children, start, name.as_deref().unwrap_or(group), &suffix)?
                    }
                    (Some(storage), Some(name)) => self.fields.push((
                        Field { name: format!("{name}{suffix}"), start, width: own.width, storage },
                        group.into(),
                    )),
                    (Some(_), None) => {}
                }
            }
            start += if own.entry.level == 1 { own.width } else { item.extent() };
        }
        Ok(start)
    }
}

pub(super) struct Copybook(Vec<Item>);

impl Copybook {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        items_below(None, &mut parse_entries(text)?.into_iter().peekable()).map(Self)
    }

    /// The record in which the group `wanted` is used. Any other item that is redefined keeps its first definition.
    pub(super) fn record_type(&self, wanted: Option<&str>) -> Result<RecordType, String> {
        if let Some(name) =
            wanted.filter(|name| !self.0.iter().flat_map(Item::choices).any(|item| item.holds(name)))
        {
            return Err(format!("the copybook has no group `{name}`"));
        }
        let mut gathered = Gathered {
            wanted,
            fields: Vec::new(),
            latest: HashMap::new(),
            occurrences: Vec::new(),
            steps: 0,
        };
        let width = gathered.add(&self.0, 0, "", "")?;
        let mut counts = HashMap::<String, usize>::new();
        gathered.fields.iter().for_each(|(field, _)| *counts.entry(field.name.clone()).or_default() += 1);
        let qualified = |(field, group): (Field, String)| match counts[&field.name] {
            1 => field,
            _ => Field { name: format!("{group}_{}", field.name), ..field },
        };
        Ok(RecordType {
            fields: gathered.fields.into_iter().map(qualified).collect(),
            width,
            occurrences: gathered.occurrences,
            ..RecordType::default()
        })
    }
}
