//! The secret behind every keyed mask.

use std::{collections::BTreeSet, env, sync::LazyLock};

use hmac::{Hmac, KeyInit, Mac};
use pipeline_data::Value;
use pipeline_platform::SecretCommand;
use sha2::Sha256;

const MIN_CHARACTERS: usize = 32;
const MIN_DISTINCT_CHARACTERS: usize = 8;
const ADVICE: &str = "make one with `openssl rand -hex 32`, and keep it as you would a production password";

#[derive(Clone)]
pub struct MaskKey(Hmac<Sha256>);

impl MaskKey {
    /// What `PIPELINE_MASK_KEY_COMMAND` prints, or `None` if that is not set. The command runs once in a process.
    pub fn text_from_command() -> Result<Option<String>, String> {
        const NAME: &str = "PIPELINE_MASK_KEY_COMMAND";
        static TEXT: LazyLock<Result<Option<String>, String>> = LazyLock::new(|| {
            let list = env::var(NAME).ok().filter(|list| !list.is_empty());
            list.map(|list| SecretCommand::parse(NAME, &list)?.run()).transpose()
        });
        TEXT.clone()
    }

    pub fn from_environment() -> Result<Self, String> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        match (variable("PIPELINE_MASK_KEY"), variable("PIPELINE_MASK_KEY_FILE"), Self::text_from_command()?) {
            (Some(key), None, None) => Self::parse(&key.to_string_lossy()),
            // The message does not quote the path, in case the variable was given the key itself by mistake.
            (None, Some(path), None) => Self::parse(&std::fs::read_to_string(path).map_err(|error| {
                format!("cannot read the file that PIPELINE_MASK_KEY_FILE names: {error}")
            })?),
            (None, None, Some(key)) => Self::parse(&key),
            (None, None, None) => Err(format!(
                "there is no mask key: set PIPELINE_MASK_KEY, PIPELINE_MASK_KEY_FILE or PIPELINE_MASK_KEY_COMMAND; {ADVICE}"
            )),
            _ => Err("more than one of PIPELINE_MASK_KEY, PIPELINE_MASK_KEY_FILE and PIPELINE_MASK_KEY_COMMAND is set; keep one".into()),
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let distinct = text.chars().collect::<BTreeSet<_>>().len();
        if text.chars().count() < MIN_CHARACTERS || distinct < MIN_DISTINCT_CHARACTERS {
            return Err(format!(
                "the mask key in PIPELINE_MASK_KEY, or from its file or command, is weak: it needs at least {MIN_CHARACTERS} random characters; {ADVICE}"
            ));
        }
        // Hex digits mean the same in either case.
        let bytes = hex::decode(text).unwrap_or_else(|_| text.into());
        Hmac::new_from_slice(&bytes).map(Self).map_err(|error| error.to_string())
    }

    /// Identifies the key in saved state, without revealing it.
    pub fn id(&self) -> String {
        hex::encode(&self.digest("id", &[])[..8])
    }

    /// Identifies the key in places that readers of masked data can see. The fingerprint has only 16 bits, so that it
    /// cannot confirm a guess at the key: one wrong key in 65,536 has the same fingerprint.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.digest("fingerprint", &[])[..2])
    }

    /// Turns an unkeyed hash into a keyed hash, so that nobody without the key can test a guess against it.
    pub fn conceal(&self, hash: &[u8; 16]) -> [u8; 16] {
        self.digest("conceal", &[&Value::Bytes(hash[..].into())]).as_chunks().0[0]
    }

    /// An HMAC of the values, which is independent for each `purpose`. A value counts as its text, so 42 and "42" give
    /// the same digest.
    pub(crate) fn digest(&self, purpose: &str, values: &[&Value<'_>]) -> [u8; 32] {
        let (mut mac, mut text) = (self.0.clone().chain_update(purpose).chain_update([0]), Vec::new());
        for value in values {
            text.clear();
            match value {
                Value::Bytes(bytes) => text.extend_from_slice(bytes),
                Value::Decimal(number) => number.trimmed().write(&mut text),
                Value::Double(number) => text.extend(number.to_string().bytes()),
                Value::Null => {}
                other => other.write_text(&mut text),
            }
            mac.update(&(text.len() as u64).to_be_bytes());
            mac.update(&text);
        }
        mac.finalize().into_bytes().into()
    }

    /// The first half of [`Self::digest`], as a number.
    pub(crate) fn number(&self, purpose: &str, values: &[&Value<'_>]) -> u128 {
        u128::from_be_bytes(self.digest(purpose, values).as_chunks().0[0])
    }
}
