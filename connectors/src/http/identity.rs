//! Names a request in a way that outlasts a run: without its secrets, and whatever the time.

use std::sync::Arc;

use pipeline_api::Location;
use pipeline_expression::{Piece, Scope, Template, pieces};
use regex::regex;

/// Hides the credentials, and each step of the path that looks like a token, as in the address of a chat's hook.
pub(super) fn without_secrets(url: &str) -> String {
    let shown = |step: &regex::Captures<'_>| {
        let kinds = [char::is_ascii_digit, char::is_ascii_uppercase, char::is_ascii_lowercase];
        let is_token = kinds.iter().all(|is_kind| step[0].chars().any(|own| is_kind(&own)));
        if is_token { "/***".to_owned() } else { step[0].to_owned() }
    };
    regex!(r"/[\w:-]{24,}").replace_all(&Location::parse(url.to_owned()).to_string(), shown).into_owned()
}

/// A setting's text with its parameters filled in. What depends on the time, on chance or on a record is the same in every run.
pub(crate) fn steady_text(source: &str, scope: &Scope) -> String {
    let started = jiff::civil::datetime(2000, 1, 1, 0, 0, 0, 0);
    let still =
        Arc::new(Scope { started, run_id: 0, user: String::new(), host: String::new(), ..scope.clone() });
    let text = |piece: Piece<'_>| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Expression(source) => {
            let value =
                || Template::evaluate_once(source, &still).ok().map(|value| value.into_text().into_owned());
            value().filter(|first| value().as_ref() == Some(first)).unwrap_or(source.to_owned())
        }
    };
    pieces(source).map_or(source.to_owned(), |pieces| pieces.into_iter().map(text).collect())
}
