//! Doubles that hold a number's text exactly.

/// Parses a plain number. `None` if a double would lose any of its digits.
pub(crate) fn exact_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok().filter(|number: &f64| number.is_finite())?;
    let significant = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
    };
    if text.len() <= 15 && number.is_normal() {
        return Some(number);
    }
    let digits = significant(text);
    let printed = format!("{number:.*e}", digits.len().clamp(1, 800) - 1);
    (digits == significant(&printed) || digits == significant(&format!("{number:e}"))).then_some(number)
}
