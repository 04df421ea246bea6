//! `scramble`: a mask for any value, which keeps its form. It is for values of which little is known.

use std::{collections::HashSet, ops::Range};

use pipeline_data::{Notation, Value};

use crate::{
    DateShift, DateText, FakeKind, FakeLocale, FakeValues, FormatPreserving, FpeOptions, Mask, MaskKey,
    Masked, Noise, NoiseRange, PersonalDataKind, is_plain_name,
};

pub struct Scramble {
    fpe: FormatPreserving,
    dates: DateShift,
    noise: Noise,
    addresses: FakeValues,
    /// The paths, such as `/tags[*]`, of the plain values within JSON that stay as they are.
    except_paths: HashSet<String>,
    /// The keys within JSON that stay. With `None`, those stay that look like names in a program.
    keys: Option<HashSet<String>>,
}

fn write_array(value: &Value<'_>, out: &mut String) {
    match value {
        Value::Null => out.push_str("NULL"),
        Value::List(items) => {
            out.push('{');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(','));
                write_array(item, out);
            }
            out.push('}');
        }
        other => {
            out.extend(["\"", &other.borrowed().into_text().replace('\\', "\\\\").replace('"', "\\\""), "\""])
        }
    }
}

impl Scramble {
    pub fn new(
        key: MaskKey,
        except: Vec<String>,
        except_paths: HashSet<String>,
        keys: Option<HashSet<String>>,
    ) -> Self {
        let (kind, locale) = (FakeKind::Email, FakeLocale::En);
        Self {
            fpe: FormatPreserving::new(
                &key,
                FpeOptions { except, any_script: true, ..FpeOptions::default() },
            ),
            dates: DateShift { key: key.clone(), days: 365, text: DateText(None) },
            noise: Noise { key: key.clone(), range: NoiseRange::Percent(10.0), min: None, max: None },
            addresses: FakeValues { key, kind, locale, is_unique: true, max_length: 60 },
            except_paths,
            keys,
        }
    }

    fn text(&self, text: &str) -> String {
        let (value, nobody) = (Value::from(text), Value::Null);
        let is_dated = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..]);
        let shifted = is_dated.then(|| self.dates.mask(&value, &nobody).ok()).flatten();
        // With `any_script`, no text is refused.
        shifted.or_else(|| self.fpe.mask(&value, &nobody).ok()).unwrap_or_default().into_text().into_owned()
    }

    fn scalar(&self, value: &Value<'_>) -> Masked {
        match value {
            Value::String(text) => Ok(self.text(text).into()),
            Value::Boolean(_) => Ok(false.into()),
            Value::Time(_) => Ok(Value::Time(jiff::civil::Time::midnight())),
            Value::Date(_) | Value::DateTime(_) | Value::Zoned(_) => self.dates.mask(value, &Value::Null),
            Value::Double(_) => Ok(self.noise.mask(value, &Value::Null).unwrap_or(Value::Double(0.0))),
            other => self.fpe.mask(other, &Value::Null),
        }
    }

    /// A key that is not kept may be data, and is `*` in a path.
    fn nested(&self, value: &Value<'_>, path: &str) -> Masked {
        let entry = |(key, inner): &(String, Value<'_>)| {
            let is_kept = self.keys.as_ref().map_or_else(|| is_plain_name(key), |keys| keys.contains(key));
            let inner = self.nested(inner, &format!("{path}/{}", if is_kept { key } else { "*" }))?;
            Ok((if is_kept { key.clone() } else { self.text(key) }, inner))
        };
        match value {
            Value::List(items) => {
                let path = format!("{path}[*]");
                items.iter().map(|item| self.nested(item, &path)).collect::<Result<_, _>>().map(Value::List)
            }
            Value::Map(entries) => entries.iter().map(entry).collect::<Result<_, _>>().map(Value::Map),
            _ if value.is_null() || self.except_paths.contains(path) => Ok(value.clone().into_owned()),
            // An application may send mail to an address, so that must be nobody's.
            Value::String(text)
                if text.contains('@')
                    && PersonalDataKind::Email.find(text) == [Range { start: 0, end: text.len() }] =>
            {
                self.addresses.mask(value, &Value::Null)
            }
            _ => self.scalar(value),
        }
    }

    /// Text stays valid in its notation.
    pub fn mask_in(&self, value: &Value<'_>, notation: Notation) -> Masked {
        let Value::String(text) = value else {
            return if value.scalar_type().is_some() { self.scalar(value) } else { self.nested(value, "") };
        };
        if let Some(array) = Value::parse_array(text).filter(|_| notation.is_array()) {
            let mut masked = String::new();
            write_array(&self.elements(&array, notation)?, &mut masked);
            return Ok(masked.into());
        }
        let may_be_json = notation == Notation::JsonText || text.trim_start().starts_with(['{', '[']);
        let Some(json) = may_be_json.then(|| Value::parse_json(text.as_bytes()).ok()).flatten() else {
            return self.scalar(value);
        };
        let mut masked = Vec::new();
        self.nested(&json, "")?.write_json(&mut masked);
        Ok(String::from_utf8_lossy(&masked).into_owned().into())
    }

    fn elements(&self, value: &Value<'_>, notation: Notation) -> Masked {
        match (value, notation) {
            (Value::List(items), _) => items
                .iter()
                .map(|item| self.elements(item, notation))
                .collect::<Result<_, _>>()
                .map(Value::List),
            (Value::Null, _) => Ok(Value::Null),
            (_, Notation::BooleanArray) => Ok("f".into()),
            (_, Notation::JsonArray) => self.mask_in(value, Notation::JsonText),
            _ => self.nested(value, "[*]"),
        }
    }
}
