//! The settings of a conversion, which `type_converter` and `field_mapper` share.

use pipeline_api::{Builder, OneOrMany};
use pipeline_data::{Conversion, DatePattern, DaylightRule, Locale, Rounding, Type, find_zone};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConversionSettings {
    /// `string`, `boolean`, `integer`, `long`, `double`, `decimal(p,s)`, `date`, `time`, `datetime`,
    /// `zoned_datetime` or `bytes`.
    pub to: Option<String>,
    /// A date pattern such as `MM/dd/yyyy HH:mm:ss`, or a list to try in order. It describes the text that is
    /// read, or for `string` the text to write. Without it, any unambiguous spelling is read.
    format: Option<OneOrMany<String>>,
    /// Settles the decimal and grouping marks: `en` reads 1,234.5 and `de` reads 1.234,5.
    locale: Option<String>,
    /// The time zone of times written without an offset, such as `Europe/Paris`. The default is UTC.
    zone: Option<String>,
    /// Which instant is meant by a time that daylight saving skips or repeats. The default is `reject`.
    daylight_saving: Option<DaylightSetting>,
    /// Allows digits to be lost: `half_up`, `half_even`, `half_down`, `up`, `down`, `ceiling` or `floor`.
    /// With `down`, a datetime may also become a date or a time.
    rounding: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DaylightSetting {
    Reject,
    Earlier,
    Later,
}

impl ConversionSettings {
    pub(super) fn to(name: String) -> Self {
        Self { to: Some(name), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(
            self,
            Self { to: None, format: None, locale: None, zone: None, daylight_saving: None, rounding: None }
        )
    }

    pub(super) fn build(&self, at: &[&str], builder: &mut Builder<'_>) -> Option<Conversion> {
        let under = |key| [at, &[key]].concat();
        let Some(to) = &self.to else { return builder.error(at, "`to` is missing") };
        let to: Type = builder.check(&under("to"), to.parse::<Type>())?;
        if !to.is_temporal() && to != Type::String && self.format.is_some() {
            builder.report_error(
                &under("format"),
                "`format` is for dates and times; a number's marks are set by `locale`",
            );
        }
        let compile = if to == Type::String { DatePattern::for_printing } else { DatePattern::for_reading };
        let formats = self.format.iter().flat_map(OneOrMany::items);
        let formats =
            crate::collect_all(formats.map(|format| builder.check(&under("format"), compile(format))));
        let locale = builder.check(&under("locale"), self.locale.as_deref().map(Locale::named).transpose());
        let zone = builder.check(&under("zone"), self.zone.as_deref().map(find_zone).transpose());
        let rounding =
            builder.check(&under("rounding"), self.rounding.as_deref().map(Rounding::named).transpose());
        let daylight = match self.daylight_saving {
            None | Some(DaylightSetting::Reject) => DaylightRule::Reject,
            Some(DaylightSetting::Earlier) => DaylightRule::Earlier,
            Some(DaylightSetting::Later) => DaylightRule::Later,
        };
        Some(Conversion {
            to,
            formats: formats?,
            locale: locale?,
            zone: zone?,
            daylight,
            rounding: rounding?,
        })
    }
}
