//! Tells from a name whether its value is a secret.

use heck::ToSnakeCase;
use regex::regex;

/// What a name belongs to. A word such as `key` means a secret in one place and a column in another.
#[derive(Clone, Copy)]
pub enum NameKind {
    /// A parameter, an environment variable, an option of a connection, or a setting that no schema describes.
    Parameter,
    /// A setting of another product, such as `conf.awsKey`. Only the part after the last dot counts.
    ImportedSetting,
    /// The path of a field of a record.
    Field,
}

pub fn is_secret_name(name: &str, kind: NameKind) -> bool {
    match kind {
        NameKind::Parameter => {
            let name = name.to_snake_case();
            let says_where_it_is_kept = name.ends_with("_env") || name.ends_with("_file");
            !says_where_it_is_kept
                && (has_secret_word(&name) || (has_login_word(&name) && !is_harmless(&name)))
        }
        NameKind::ImportedSetting => {
            let name = name.rsplit('.').next().unwrap_or(name).to_snake_case();
            (has_secret_word(&name) || has_login_word(&name) || has_ambiguous_word(&name))
                && !is_harmless(&name)
        }
        NameKind::Field => {
            regex!(r"(?i)(?:pass(?:word|wd|phrase)|secret|token|api[_-]?key|authorization)'?$").is_match(name)
        }
    }
}

/// The short words count only as whole words, so that `passenger` is no match.
fn has_secret_word(snake_case: &str) -> bool {
    let anywhere = regex!(
        r"pass(word|wd|phrase)|secret|credential|authorization|(api|access|private|mask|signing|encryption)key"
    );
    anywhere.is_match(&snake_case.replace('_', ""))
        || snake_case.split('_').any(|word| matches!(word, "pass" | "pw" | "pwd" | "token" | "salt"))
}

/// The words of ways to log in. As a whole word, `auth` does not match `author`.
fn has_login_word(snake_case: &str) -> bool {
    regex!(r"jaas|keytab|account_?key|token$|(^|_)(auth|cookie|user_info)(_|$)").is_match(snake_case)
}

/// Words that mean a secret among a connector's settings, but that parameters often use for data, as in `CUSTOMER_KEY`.
fn has_ambiguous_word(snake_case: &str) -> bool {
    regex!(r"token|(^|_)session_id(_|$)|key(_id|_md5|_content|_pem)?(_?\d+)?$").is_match(snake_case)
}

/// Whether the name only says something about a secret, or speaks of another kind of key.
fn is_harmless(snake_case: &str) -> bool {
    regex!(
        r"(?x) _(mode|type|provider|url|algorithm|path|file|source|selection|method|field|column)$ | ^use_
    | (partition|primary|foreign|business|message|routing|row|sort|cache|group|object|lookup|join)_?key$"
    )
    .is_match(snake_case)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_names(kind: NameKind, secret: &str, ordinary: &str) {
        secret.split(' ').for_each(|name| assert!(is_secret_name(name, kind), "{name}"));
        ordinary.split(' ').for_each(|name| assert!(!is_secret_name(name, kind), "{name}"));
    }

    #[test]
    fn every_caller_shares_the_plain_words() {
        for kind in [NameKind::Parameter, NameKind::ImportedSetting] {
            assert_names(
                kind,
                "DB_PASSWORD PGPASSWORD dbPass db_pw MYSQL_PWD X-Api-Key apikey PIPELINE_MASK_KEY SALT COOKIE \
                 JAAS_CONFIG basicAuthUserInfo AUTHTOKEN accountKey privateKeyPassphrase credentialsFileContent",
                "author AUTHORITY passenger PASSENGERS bypass PRIMARY_KEY partitionKey authType password_file DB",
            );
        }
    }

    #[test]
    fn a_key_is_secret_only_among_imported_settings() {
        assert_names(
            NameKind::ImportedSetting,
            "AWS_KEY conf.awsAccessKeyId sessionId",
            "keyExpr password.length",
        );
        assert_names(NameKind::Parameter, "conf.awsAccessKeyId", "KEY CUSTOMER_KEY SESSION_ID tokenizer");
        assert_names(NameKind::Field, "/user/password /'api-key'", "/key /password_length");
    }

    #[test]
    fn an_import_keeps_the_settings_that_only_describe_a_secret() {
        assert_names(NameKind::ImportedSetting, "hikari.password", "useCredentials credentialMode tokenUrl");
        assert_names(NameKind::Parameter, "TOKEN_URL", "AUTH_MODE PASSWORD_ENV");
    }
}
